"""The `nightfleet` command. Each subcommand is imported only when it is used."""

import os
import pkgutil
import sqlite3
import sys
from pathlib import Path
from typing import NoReturn

import click

from nightfleet.cli.defaults import load_defaults
from nightfleet.cli.examples import with_examples

_COMMANDS = {
    "demo": "nightfleet.cli.demo:demo",
    "inspect": "nightfleet.cli.inspect:inspect",
    "simulate": "nightfleet.cli.simulate:simulate",
    "paper": "nightfleet.cli.paper:paper",
    "download": "nightfleet.cli.download:download",
    "coordinator": "nightfleet.cli.coordinator:coordinator",
    "job": "nightfleet.cli.job:job",
    "release": "nightfleet.cli.release:release",
    "agent": "nightfleet.cli.agent:agent",
    "profile": "nightfleet.cli.profile:profile",
    "model": "nightfleet.cli.model:model",
    "task": "nightfleet.cli.task:task",
    "completion": "nightfleet.cli.completion:completion",
}

# What the plain install, which is the agent, leaves out.
_EXTRAS = {
    "apprise",
    "apscheduler",
    "fastapi",
    "holidays",
    "jinja2",
    "markupsafe",
    "onnx",
    "prometheus_client",
    "scipy",
    "torch",
    "tzlocal",
    "uvicorn",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        try:
            return with_examples(pkgutil.resolve_name(_COMMANDS[cmd_name]), cmd_name)
        except ModuleNotFoundError as error:
            # `--help` lists every command, also where one of them cannot run.
            if error.name not in _EXTRAS or cmd_name in sys.argv[1:2]:
                raise
            return click.Command(cmd_name, help="Needs the coordinator's install.")


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nightfleet", prog_name="nightfleet")
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    is_eager=True,
    expose_value=False,
    callback=load_defaults,
    envvar="NIGHTFLEET_CONFIG",
    help="A TOML file of defaults. Default: ~/.config/nightfleet/config.toml",
)
def nightfleet() -> None:
    """Federated learning for fleets of small devices, one night at a time."""


def main() -> None:
    # Read when NumPy loads. Its threads would only cost memory: onnxruntime does the heavy work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from nightfleet_core.errors import Refusal

    try:
        sys.exit(
            nightfleet(
                prog_name="nightfleet", auto_envvar_prefix="NIGHTFLEET", standalone_mode=False
            )
        )
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        _refuse("Stopped.", 130)
    except Refusal as refusal:
        _refuse(str(refusal))
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        _refuse(
            f"This command needs {error.name}, and this install is the agent alone. "
            'In the source folder, run: pip install ".[coordinator]"'
        )
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        _refuse(f"{error.strerror or error}{where}. Check the path, its permissions and the disk.")
    except sqlite3.DatabaseError as error:
        _refuse(f"The database refused: {error}. Nothing changed. Check the disk, and try again.")


def _refuse(message: str, code: int = 1) -> NoReturn:
    from nightfleet.cli.output import note

    note(message)
    sys.exit(code)
