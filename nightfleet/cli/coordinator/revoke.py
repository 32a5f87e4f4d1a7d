"""`nightfleet coordinator revoke`"""

import shlex
from pathlib import Path

import click

from coordinator.actions import Actions
from coordinator.home.folder import Home
from coordinator.members.members import revoked_addresses
from nightfleet.cli.coordinator._removals import hand_out
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import show


@click.command()
@click.argument("name")
@click.option(
    "--keep-invite",
    is_flag=True,
    help="Leave open the batch invite that it joined with. Whoever has its disk can then rejoin.",
)
@coordinator_options
def revoke(name: str, keep_invite: bool, home: Path, as_json: bool) -> None:
    """Shut a device out at once, or withdraw an invite."""
    opened = Home.open(home)
    before = revoked_addresses(opened.store())
    withdrawn = Actions(opened).revoke(name, keep_invite=keep_invite)
    if revoked_addresses(opened.store()) != before:
        hand_out(opened)
    lines = [f"Revoked {name}. A device keeps the releases that it has."]
    lines += [
        f"It could join again with the invite {batch}, so that is withdrawn. For devices that "
        f"have yet to join:\n  nightfleet coordinator invite {shlex.quote(batch)} --count N"
        for batch in withdrawn
    ]
    show({"revoked": name, "withdrawn_invites": withdrawn}, "\n".join(lines), as_json)
