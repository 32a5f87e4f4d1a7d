"""`nightfleet agent forget`"""

from pathlib import Path

import click

from edge_agent.home import Home
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import show


@click.command()
@click.option("--household", required=True, metavar="ID")
@click.option("--village", help="Whose household it is, where several have that id.")
@home_option("agent")
@json_option
def forget(household: str, village: str | None, home: Path, as_json: bool) -> None:
    """Erase a household's records from this device, and keep them out of later imports."""
    from edge_agent.records.forgetting import forget

    erased = forget(Home.open(home), household.strip(), village)
    done = f"Erased {erased:,} records." if erased else "It had no records here; check the id."
    words = (
        f"{done} Imports leave this household out from now on; for a new tenant, see `nightfleet "
        "agent readmit`.\nThe files that you imported, backups and the weights "
        "trained so far are unchanged."
    )
    show({"erased": erased}, words, as_json)
