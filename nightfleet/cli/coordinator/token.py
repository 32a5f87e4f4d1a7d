"""`nightfleet coordinator token`"""

from pathlib import Path

import click

from coordinator.home.folder import Home
from coordinator.members.accounts import Role
from nightfleet.cli.coordinator._accounts import (
    ROLES,
    access_in,
    list_accounts,
    remove_account,
    role_to_set,
)
from nightfleet.cli.coordinator._removals import hand_out
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import show


@click.group()
def token() -> None:
    """Add, list and remove the tokens with which programs use the API and the metrics."""


@token.command()
@click.argument("name")
@click.option("--role", type=ROLES, default="read-only", show_default=True)
@click.option(
    "--replace",
    is_flag=True,
    help="In place of the token of that name. The role stays, unless --role is given.",
)
@coordinator_options
def add(name: str, role: Role, replace: bool, home: Path, as_json: bool) -> None:
    """Print a new token. It is shown only now, and goes in `Authorization: Bearer TOKEN`."""
    access = access_in(home)
    made = access.add_token(name, role_to_set(role, replace), replace=replace)
    if replace:
        hand_out(Home.open(home))
    role = access.account("token", name).role
    show({"name": name, "role": role, "token": made}, made, as_json)


@token.command("list")
@coordinator_options
def list_tokens(home: Path, as_json: bool) -> None:
    """Show the names and roles of the tokens."""
    list_accounts("token", home, as_json)


@token.command()
@click.argument("name")
@coordinator_options
def remove(name: str, home: Path, as_json: bool) -> None:
    """Remove a token."""
    remove_account("token", name, home, as_json)
