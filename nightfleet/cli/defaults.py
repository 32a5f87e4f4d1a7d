"""Defaults for any option, from a TOML file with a table for each command, such as [job.add]."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click


def load_defaults(ctx: click.Context, option: click.Parameter, path: Path | None) -> None:
    with suppress(OSError, RuntimeError):  # a service's user may have no home
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "nightfleet")
        if path is None and (folder / "config.toml").is_file():
            path = folder / "config.toml"
    if path is not None:
        from nightfleet_core.toml_file import read_toml

        ctx.default_map = _for_command(ctx, ctx.command, read_toml(path), f"{path} ")


def _for_command(
    ctx: click.Context, command: click.Command, table: dict[str, Any], where: str
) -> dict[str, Any]:
    """A key is an option as it is typed, and its value is read as typed text is."""
    options = {
        flag[2:]: each for each in command.params for flag in each.opts if flag.startswith("--")
    }
    found: dict[str, Any] = {}
    for key, value in table.items():
        is_group = isinstance(command, click.Group) and key in command.list_commands(ctx)
        if is_group and isinstance(value, dict):
            assert isinstance(command, click.Group)
            inner = command.get_command(ctx, key)
            found[key] = _for_command(ctx, inner, value, f"{where}{key}.") if inner else {}
        elif (option := options.get(key.replace("_", "-"))) and not isinstance(value, dict):
            texts = [str(each) for each in (value if isinstance(value, list) else [value])]
            found[str(option.name)] = texts if option.multiple else ",".join(texts)
        else:
            raise click.ClickException(
                f"{where}{key} is neither a command's table nor one of its options. "
                'Write, for example, [job.add] and under it timezone = "Asia/Shanghai".'
            )
    return found
