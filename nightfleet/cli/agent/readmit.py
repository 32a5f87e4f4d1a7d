"""`nightfleet agent readmit`"""

from datetime import date, datetime
from pathlib import Path

import click

from edge_agent.home.folder import Home
from edge_agent.records import forgetting
from edge_agent.records.safekeeping import leave_with_coordinator
from nightfleet.cli.agent._records import DAY
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import note, show


@click.command()
@click.option("--household", required=True, metavar="ID")
@click.option("--village", help="Whose household it is, where several have that id.")
@click.option("--from", "since", type=DAY, metavar="DATE", help="Its first day. Default: today.")
@agent_options
def readmit(
    household: str, village: str | None, since: datetime | None, home: Path, as_json: bool
) -> None:
    """Let a forgotten household's later records in again, as for a new tenant."""
    day = since.date() if since else date.today()
    forgetting.readmit(opened := Home.open(home), household.strip(), village, day)
    owed = leave_with_coordinator(opened)
    words = (
        f"Imports take this household's records from {day} on. Earlier ones stay out.\nFor its "
        "entry of the register, import a new file that has only the new tenants' entries."
    )
    show({"from": day, "pending": owed}, "\n".join([words, *owed]), as_json)
    if (ahead := (day - date.today()).days) > 1:  # tomorrow is today in some zone
        note(
            f"{day} is {ahead:,} days ahead, and until then all of its records stay out. If that "
            "is mistyped, run this again with the right day."
        )
