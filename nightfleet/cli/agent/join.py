"""`nightfleet agent join`"""

import shlex
from pathlib import Path

import click

from firmware_profiles.profile import find_profile
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import show
from nightfleet.cli.secret_input import broker_login, broker_user_option, proxy_named


@click.command()
@click.argument("invite")
@home_option("agent")
@click.option("--profile", metavar="NAME_OR_FILE", help="Default: measure this machine.")
@broker_user_option
@click.option(
    "--proxy",
    metavar="URL",
    help="http://HOST:PORT or socks5://HOST:PORT, or - to read it from standard input. "
    "Default: $https_proxy or $all_proxy, if the coordinator does not answer without.",
)
@click.option("--again", is_flag=True, help="Give a home that has joined before a new key.")
@json_option
def join(
    invite: str,
    home: Path,
    profile: str | None,
    broker_user: str | None,
    proxy: str | None,
    again: bool,
    as_json: bool,
) -> None:
    """Join the fleet that an invite is for."""
    from edge_agent.uplink.joining import join
    from firmware_profiles.probe import probe
    from nightfleet.cli.profile import warn_of_misfits
    from nightfleet_core.protocol.enrolment import Invite

    chosen = probe() if profile is None else find_profile(profile)
    shown = Invite.from_text(invite)
    way, login = proxy_named(proxy), broker_login(broker_user)
    joined = join(home, shown, chosen, login, again=again, proxy=way)
    identity, way = joined.identity, joined.credentials.proxy()
    through = f" It dials out through {way}." if way else ""
    warn_of_misfits(chosen)
    words = (
        f"Joined as {identity.name}, with the profile {chosen.name}.{through} Next:\n"
        f"  nightfleet agent ingest TASK FILE --home {shlex.quote(str(home))}\n"
        f"  nightfleet agent run --home {shlex.quote(str(home))}"
    )
    show(identity.model_dump() | {"proxy": way and str(way)}, words, as_json)
