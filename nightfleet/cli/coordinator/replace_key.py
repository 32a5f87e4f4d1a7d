"""`nightfleet coordinator replace-key`"""

import shlex
from pathlib import Path

import click

from coordinator.home.folder import Home
from coordinator.members import key_replacement
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import show


@click.command("replace-key")
@click.option("--anyway", is_flag=True, help="Even if some agents must be upgraded to follow.")
@coordinator_options
def replace_key(anyway: bool, home: Path, as_json: bool) -> None:
    """Give the fleet's authority and the coordinator new keys. Devices need not join again."""
    opened = Home.open(home)
    fingerprint = key_replacement.replace_key(opened, anyway=anyway)
    words = (
        "Replaced the keys. Each device follows when it next reaches the coordinator. Open invites "
        f"are void, and whatever trusts {opened.credentials.authority} needs that file anew.\n"
        "A device that has followed refuses the keys in earlier backups, so make a new one, and "
        "start the coordinator:\n"
        f"  nightfleet coordinator backup FILE --home {shlex.quote(str(home))}\n"
        f"  nightfleet coordinator run --home {shlex.quote(str(home))}"
    )
    show({"authority": fingerprint}, words, as_json)
