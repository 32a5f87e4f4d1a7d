"""`install-service`, which both programs have."""

import pwd
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path

import click

from nightfleet.cli.light_options import home_option
from nightfleet.cli.output import say
from nightfleet.systemd import unit_of
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import write_atomically

UNITS = Path("/etc/systemd/system")


def service_installer(program: str, open_home: Callable[[Path], object]) -> click.Command:
    @click.command(
        "install-service", help=f"Run the {program} under systemd, now and at each boot."
    )
    @click.option("--user", help="Whom it runs as. Default: the owner of --home.")
    @click.option(
        "--print", "only_print", is_flag=True, help="Print the unit, and install nothing."
    )
    @home_option(program)
    def install(user: str | None, only_print: bool, home: Path) -> None:
        open_home(home)
        unit, name = unit_of(program, home, _owner(home, user)), f"nightfleet-{program}.service"
        if only_print:
            click.echo(unit, nl=False)
            return
        if not Path("/run/systemd/system").is_dir():
            raise Refusal("systemd does not run this machine. --print shows the unit.")
        try:
            write_atomically(UNITS / name, unit.encode(), 0o644)
        except PermissionError as error:
            raise Refusal(
                f"Only root may write to {UNITS}. Run it with sudo and "
                f"--home {shlex.quote(str(home))}"
            ) from error
        for step in (["daemon-reload"], ["enable", name], ["restart", name]):
            if subprocess.run(["systemctl", *step]).returncode:
                raise Refusal(f"The unit is written, but does not start. See: journalctl -u {name}")
        say(f"It runs. Its log: journalctl -u {name}")

    return install


def _owner(home: Path, user: str | None) -> str:
    try:
        entry = pwd.getpwuid(home.stat().st_uid) if user is None else pwd.getpwnam(user)
    except KeyError as error:
        raise Refusal(
            f"There is no such user. Make one: useradd --system {shlex.quote(user or 'nightfleet')}"
        ) from error
    if entry.pw_uid != home.stat().st_uid:
        raise Refusal(
            f"{home} is not {user}'s. First: "
            f"chown -R {shlex.quote(entry.pw_name)}: {shlex.quote(str(home))}"
        )
    return entry.pw_name
