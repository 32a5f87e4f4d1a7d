"""`nightfleet agent scorecard`"""

from pathlib import Path
from urllib.parse import quote

import click

from edge_agent.home.folder import Home
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import show, table

_DAYS_IN_WORDS = 14


@click.command()
@click.argument("task")
@click.option(
    "--days",
    type=click.IntRange(1, 36_500),
    help=f"How many of the newest days. Default: {_DAYS_IN_WORDS}, and all with --json.",
)
@agent_options
def scorecard(task: str, days: int | None, home: Path, as_json: bool) -> None:
    """Show how this device's forecasts turned out, day by day, beside the simple rule."""
    from edge_agent.serving import scorecard as cards
    from nightfleet.cli.agent._day import up_to_date

    opened, most = Home.open(home), days or (cards.ALL_DAYS if as_json else _DAYS_IN_WORDS)
    path = f"/scorecard/{quote(task, safe='')}?days={most}"
    card = up_to_date(opened, path, lambda keeper: cards.scorecard_of(opened, keeper, task, most))
    lines = [cards.NO_SCORES]
    if card["days"]:
        shown = cards.scorecard_table(card, most)
        lines = [table(shown.header, shown.rows), *cards.scorecard_remarks(card)]
    show(card, "\n".join([*lines, *card["notices"]]), as_json)
