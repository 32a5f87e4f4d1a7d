"""`nightfleet agent report`"""

from pathlib import Path

import click

from edge_agent.home.folder import Home
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import show


@click.command()
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Default: report.html in the agent's folder.",
)
@click.option("--job", help="Whose release to show, where a task has several.")
@agent_options
def report(out: Path | None, job: str | None, home: Path, as_json: bool) -> None:
    """Draw this device's records and predictions on a page that stays here."""
    from edge_agent.serving.report import write_report
    from edge_agent.serving.scorecard import alarms_of
    from nightfleet.cli.agent._day import up_to_date

    opened = Home.open(home)
    up_to_date(opened, "/alarms", lambda keeper: alarms_of(opened, keeper))
    path = write_report(opened, out or opened.report_file, job)
    show({"report": path}, str(path), as_json)
