"""`nightfleet agent forget`"""

import shlex
from pathlib import Path

import click

from edge_agent.home.folder import Home
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import note, show
from nightfleet_core.errors import Refusal
from nightfleet_core.records.wording import counted


@click.command()
@click.option("--household", required=True, metavar="ID")
@click.option("--village", help="Whose household it is, where several have that id.")
@agent_options
def forget(household: str, village: str | None, home: Path, as_json: bool) -> None:
    """Erase a household's records from this device, and keep them out of later imports."""
    from edge_agent.records.forgetting import Unfinished, forget
    from edge_agent.records.safekeeping import leave_with_coordinator
    from edge_agent.serving.live.forgetting import renew_from_a_command

    opened = Home.open(home)
    try:
        gone = forget(opened, household.strip(), village)
    except Unfinished as refusal:
        owed = [*renew_from_a_command(opened), *leave_with_coordinator(opened)]
        raise Refusal("\n".join([str(refusal), *owed])) from refusal
    owed = [*renew_from_a_command(opened), *leave_with_coordinator(opened)]
    done = f"Erased {counted(gone.records)}{gone.whose}."
    if not gone.records:
        done = "It had no records here; check the id."
    words = (
        f"{done} Imports leave this household out from now on; for a new tenant, see `nightfleet "
        "agent readmit`.\nThe files that you imported, backups and the weights "
        "trained so far are unchanged."
    )
    show(
        {"erased": gone.records, "ids": gone.ids, "pending": owed},
        "\n".join([words, *owed]),
        as_json,
    )
    for other in gone.alike:
        command = ["nightfleet", "agent", "forget", "--household", household, "--village", other]
        note(
            f'The village "{other}" is spelled alike, and still has a household of this id. If it '
            f"is the same village, also run:\n  {shlex.join(command)}"
        )
