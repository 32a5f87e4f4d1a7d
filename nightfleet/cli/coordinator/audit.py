"""`nightfleet coordinator audit`"""

from dataclasses import asdict
from pathlib import Path

import click

from coordinator.home.audit import MAX_ENTRIES, entries
from coordinator.home.folder import Home
from coordinator.watching.views import moment
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import show, table


@click.command()
@click.option("--limit", type=click.IntRange(1, MAX_ENTRIES), default=50, show_default=True)
@coordinator_options
def audit(limit: int, home: Path, as_json: bool) -> None:
    """Show who enrolled, revoked, changed a job or rolled back, newest first."""
    found = entries(Home.open(home).folder, limit)
    rows = [(moment(each.at), each.who, each.action, each.subject) for each in found]
    words = table(("when", "who", "did", "what"), rows) if rows else "Nothing is recorded yet."
    show([asdict(each) | {"at": moment(each.at)} for each in found], words, as_json)
