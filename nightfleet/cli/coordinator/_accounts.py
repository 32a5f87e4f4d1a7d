"""What `coordinator operator` and `coordinator token` share."""

from dataclasses import asdict
from pathlib import Path
from typing import get_args

import click
from click.core import ParameterSource

from coordinator.home.folder import Home
from coordinator.members.accounts import Access, Kind, Role
from coordinator.watching.views import moment
from nightfleet.cli.coordinator._removals import hand_out
from nightfleet.cli.output import show, table

ROLES = click.Choice(get_args(Role))


def access_in(home: Path) -> Access:
    return Access(Home.open(home).folder)


def role_to_set(role: Role, replace: bool) -> Role | None:
    """A default, even one from a file or a variable, must not change a role with its secret."""
    source = click.get_current_context().get_parameter_source("role")
    return None if replace and source != ParameterSource.COMMANDLINE else role


def list_accounts(kind: Kind, home: Path, as_json: bool) -> None:
    accounts = [
        asdict(each) | {"added_at": moment(each.added_at)}
        for each in access_in(home).accounts(kind)
    ]
    rows = [
        (
            each["name"],
            each["role"] if each["is_confirmed"] else f"{each['role']} (unconfirmed)",
            each["added_at"],
        )
        for each in accounts
    ]
    empty = f"No {kind} yet: nightfleet coordinator {kind} add NAME"
    show(accounts, table((kind, "role", "added"), rows) if rows else empty, as_json)


def remove_account(kind: Kind, name: str, home: Path, as_json: bool) -> None:
    access_in(home).remove(kind, name)
    hand_out(Home.open(home))
    show({"removed": name}, f"Removed the {kind} {name}, with effect from now.", as_json)
