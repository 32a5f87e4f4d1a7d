"""`nightfleet agent proxy`"""

from pathlib import Path

import click

from edge_agent.home.folder import Home
from edge_agent.uplink.rerouting import set_proxy
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import show
from nightfleet.cli.secret_input import proxy_named


@click.command()
@click.argument("url", required=False)
@click.option("--off", is_flag=True, help="Dial out without a proxy.")
@click.option("--anyway", is_flag=True, help="Also if the coordinator does not answer that way.")
@agent_options
def proxy(url: str | None, off: bool, anyway: bool, home: Path, as_json: bool) -> None:
    """Show or set the proxy through which this device reaches its fleet.

    URL is http://HOST:PORT or socks5://HOST:PORT. With - in its place, it is read from standard
    input, which keeps a USER:PASSWORD@ in it secret. A running agent follows at once.
    """
    if url and off:
        raise click.UsageError("Give a URL or --off, and not both.")
    opened = Home.open(home)
    if url or off:
        set_proxy(opened, proxy_named(url), anyway=anyway)
    used = opened.credentials.proxy()
    words = f"It dials out through {used}." if used else "It dials out without a proxy."
    show({"proxy": used and str(used)}, words, as_json)
