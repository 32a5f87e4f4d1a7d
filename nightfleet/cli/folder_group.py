"""A group of commands that has a module for each, and imports only the one that is used."""

import pkgutil
from importlib import import_module

import click

from nightfleet.cli.examples import with_examples


class FolderGroup(click.Group):
    """A group whose commands are the modules of a package, each imported when it is used."""

    def __init__(self, package: str, help: str) -> None:
        super().__init__(package.rpartition(".")[2], help=help)
        self._package = package

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(import_module(self._package).__path__)
        return sorted(
            each.name.replace("_", "-") for each in modules if not each.name.startswith("_")
        )

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        name = cmd_name.replace("-", "_")
        command = pkgutil.resolve_name(f"{self._package}.{name}:{name}")
        return with_examples(command, str(self.name), cmd_name)
