"""`nightfleet coordinator invite`"""

import time
from pathlib import Path

import click

from coordinator import invites
from coordinator.home import Home
from nightfleet.cli.options import home_option, json_option
from nightfleet.cli.output import show
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.lock import is_running


@click.command()
@click.argument("name")
@home_option("coordinator")
@json_option
def invite(name: str, home: Path, as_json: bool) -> None:
    """Print an invite for a device. It works once, within a week."""
    opened = Home.open(home)
    store = opened.store()
    for device in store.devices():
        if device.name == name and device.connected and is_running(home):
            raise Refusal(
                f'A device called "{name}" is connected. Choose another name; to replace that '
                "device, stop its agent first."
            )
    text = invites.invite(store, opened.settings, name, time.time()).as_text()
    show({"name": name, "invite": text}, text, as_json)
