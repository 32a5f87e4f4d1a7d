"""`nightfleet agent join`"""

from pathlib import Path

import click

from firmware_profiles.profile import find_profile
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import show
from nightfleet.cli.secret_input import broker_login, broker_user_option


@click.command()
@click.argument("invite")
@home_option("agent")
@click.option("--profile", metavar="NAME_OR_FILE", help="Default: measure this machine.")
@broker_user_option
@click.option("--again", is_flag=True, help="Give a home that has joined before a new key.")
@json_option
def join(
    invite: str,
    home: Path,
    profile: str | None,
    broker_user: str | None,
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
    identity = join(home, shown, chosen, broker_login(broker_user), again=again).identity
    warn_of_misfits(chosen)
    words = (
        f"Joined as {identity.name}, with the profile {chosen.name}. Next:\n"
        f"  nightfleet agent ingest TASK FILE --home {home}\n"
        f"  nightfleet agent run --home {home}"
    )
    show(identity.model_dump(), words, as_json)
