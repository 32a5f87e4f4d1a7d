"""The options that need nothing but click, so that `agent status` starts quickly."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from nightfleet_core.storage.owner import leaving_nothing_to_root

Command = TypeVar("Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def home_option(program: str) -> Callable[[Command], Command]:
    def default() -> Path:
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        return Path(state) / "nightfleet" / program

    return click.option(
        "--home",
        type=click.Path(file_okay=False, path_type=Path),
        default=default,
        callback=_kept_for_its_owner,
        envvar="NIGHTFLEET_HOME",
        help=f"The {program}'s folder. Default: ~/.local/state/nightfleet/{program}",
    )


def _kept_for_its_owner(ctx: click.Context, _: click.Parameter, home: Path) -> Path:
    if not ctx.resilient_parsing:
        ctx.with_resource(leaving_nothing_to_root(home))
    return home


def stacked(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator for several options, which `--help` lists in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


agent_options = stacked(home_option("agent"), json_option)
coordinator_options = stacked(home_option("coordinator"), json_option)
