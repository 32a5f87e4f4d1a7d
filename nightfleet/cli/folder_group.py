"""A group of commands that has a module for each, and imports only the one that is used."""

import pkgutil
from importlib import import_module

import click


class FolderGroup(click.Group):
    def __init__(self, package: str, help: str) -> None:
        super().__init__(package.rpartition(".")[2], help=help)
        self._package = package

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(import_module(self._package).__path__)
        return sorted(module.name for module in modules if not module.name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = pkgutil.resolve_name(f"{self._package}.{cmd_name}:{cmd_name}")
        return command
