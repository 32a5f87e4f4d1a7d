"""`nightfleet agent run`"""

from pathlib import Path

import click

from edge_agent.home.folder import Home
from nightfleet.cli.light_options import home_option
from nightfleet.cli.options import log_format_option


@click.command()
@home_option("agent")
@click.option(
    "--api-port",
    type=click.IntRange(0, 65535),
    help="Of the local API. Default: 8472 or, if that is taken, any free port.",
)
@log_format_option
def run(home: Path, api_port: int | None) -> None:
    """Run the agent and its local API, until Ctrl-C."""
    from edge_agent import service

    service.run(Home.open(home), api_port)
