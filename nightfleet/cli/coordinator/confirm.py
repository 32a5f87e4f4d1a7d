"""`nightfleet coordinator confirm`"""

from pathlib import Path

import click

from coordinator.home.folder import Home
from coordinator.members import confirmation
from coordinator.members.confirmation import Unconfirmed
from nightfleet.cli.coordinator._removals import waiting_in_words
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import show


@click.command()
@click.option(
    "--device", "devices", metavar="NAME", multiple=True, help="One that was not revoked."
)
@click.option("--operator", "operators", metavar="NAME", multiple=True, help="One to let log in.")
@click.option("--token", "tokens", metavar="NAME", multiple=True, help="One to let work again.")
@click.option("--all", "everyone", is_flag=True, help="All that wait: none has been removed since.")
@coordinator_options
def confirm(
    devices: tuple[str, ...],
    operators: tuple[str, ...],
    tokens: tuple[str, ...],
    everyone: bool,
    home: Path,
    as_json: bool,
) -> None:
    """Switch on devices and accounts that are off since a restore. Without any, list them."""
    opened, chosen = Home.open(home), Unconfirmed([*devices], [*operators], [*tokens])
    if everyone and chosen:
        raise click.UsageError("Give either --all or names.")
    chosen = Unconfirmed.of(opened) if everyone else chosen
    confirmation.confirm(opened, chosen)
    waiting = Unconfirmed.of(opened)
    lines = [f"Confirmed:\n{chosen.in_words()}"] if chosen else []
    lines.append(waiting_in_words(waiting, home, most=1000) or "Nothing waits to be confirmed.")
    show({"confirmed": vars(chosen), "unconfirmed": vars(waiting)}, "\n".join(lines), as_json)
