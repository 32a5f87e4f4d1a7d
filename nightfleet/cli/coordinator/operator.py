"""`nightfleet coordinator operator`"""

import sys
from pathlib import Path

import click

from coordinator.home.folder import Home
from coordinator.members.accounts import Access, Role, random_password
from nightfleet.cli.coordinator._accounts import ROLES, list_accounts, remove_account, role_to_set
from nightfleet.cli.coordinator._removals import hand_out
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import show
from nightfleet.cli.secret_input import piped_secret


@click.group()
def operator() -> None:
    """Add, list and remove the people who may log in to the dashboard."""


@operator.command()
@click.argument("name")
@click.option("--role", type=ROLES, default="admin", show_default=True)
@click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")
@click.option(
    "--replace",
    is_flag=True,
    help="Set a new password, and end all sessions. The role stays, unless --role is given.",
)
@coordinator_options
def add(
    name: str, role: Role, password_stdin: bool, replace: bool, home: Path, as_json: bool
) -> None:
    """Add an operator. Asks for a password; without a terminal, makes one and prints it once."""
    opened = Home.open(home)
    chosen = piped_secret("password") if password_stdin else _ask_for_password()
    password = chosen or random_password()
    access = Access(opened.folder)
    access.add_operator(name, role_to_set(role, replace), password, replace=replace)
    if replace:
        hand_out(opened)
    role, address = access.account("operator", name).role, opened.settings.dashboard
    words = f"{name} ({role}) can now log in at {address}"
    if not chosen:
        words += f"\nThe password, which is shown only now: {password}"
    made = None if chosen else password
    show({"name": name, "role": role, "dashboard": address, "password": made}, words, as_json)


@operator.command("list")
@coordinator_options
def list_operators(home: Path, as_json: bool) -> None:
    """Show the operators and their roles."""
    list_accounts("operator", home, as_json)


@operator.command()
@click.argument("name")
@coordinator_options
def remove(name: str, home: Path, as_json: bool) -> None:
    """Remove an operator, and end their sessions."""
    remove_account("operator", name, home, as_json)


def _ask_for_password() -> str:
    if not sys.stdin.isatty():
        return ""
    question = "Password (leave it empty to have one made)"
    typed = click.prompt(
        question, "", hide_input=True, confirmation_prompt=True, show_default=False, err=True
    )
    return str(typed)
