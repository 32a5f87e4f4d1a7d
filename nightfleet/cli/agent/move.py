"""`nightfleet agent move`"""

from pathlib import Path

import click

from edge_agent.home.folder import Home
from edge_agent.uplink.https import TurnedAway
from edge_agent.uplink.renewal import renew
from edge_agent.uplink.rerouting import move_to
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import show
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.addresses import HostPort


@click.command()
@click.argument("address", metavar="HOST:PORT")
@agent_options
def move(address: str, home: Path, as_json: bool) -> None:
    """Follow the coordinator to its new host and HTTP port, if this device missed the news.

    Only the fleet's own coordinator is accepted there. A running agent follows at once.
    """
    opened = Home.open(home)
    move_to(opened, HostPort.from_text(address))
    try:
        renew(opened)
    except TurnedAway as cause:
        raise Refusal(f"The coordinator is there, but turns this device away: {cause}.") from cause
    identity = opened.reread().identity
    words = f"The coordinator is at {identity.coordinator}, and the broker at {identity.broker}."
    show({"coordinator": str(identity.coordinator), "broker": str(identity.broker)}, words, as_json)
