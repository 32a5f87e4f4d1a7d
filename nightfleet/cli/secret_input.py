"""Reads a secret from a pipe, which keeps it out of the shell's history and the process list."""

import json
import os
import sys
from getpass import getpass

import click

from nightfleet_core.dialling import Proxy
from nightfleet_core.errors import Refusal
from nightfleet_core.trust.login import Login

MAX_BYTES = 8192
PASSWORD_VARIABLE = "NIGHTFLEET_BROKER_PASSWORD"

broker_user_option = click.option(
    "--broker-user",
    help=f"At your own broker. The password is asked for, piped in, or in ${PASSWORD_VARIABLE}.",
)


def broker_login(user: str | None) -> Login | None:
    if user is None:
        return None
    if (password := os.environ.get(PASSWORD_VARIABLE)) is not None:
        return Login(user, password)
    if sys.stdin.isatty():
        return Login(user, getpass(f"The broker's password for {user}: "))
    return Login(user, piped_secret("broker's password"))


def proxy_named(url: str | None) -> Proxy | None:
    return Proxy.from_url(piped_secret("proxy's URL") if url == "-" else url) if url else None


def piped_secret(what: str) -> str:
    """One line, as any editor saves it."""
    data = sys.stdin.buffer.read(MAX_BYTES + 1)
    try:
        lines = data.decode(json.detect_encoding(data)).strip("\r\n").splitlines()
    except UnicodeDecodeError as error:
        raise Refusal(f"The {what} on standard input is not in UTF-8. Nothing changed.") from error
    if len(lines) != 1 or len(data) > MAX_BYTES:
        raise Refusal(
            f"Standard input must hold the {what} alone, on one line of at most {MAX_BYTES} bytes. "
            "Nothing changed."
        )
    return lines[0]
