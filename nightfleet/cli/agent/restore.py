"""`nightfleet agent restore`"""

from pathlib import Path

import click

from edge_agent.records import backup
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import show


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--old-home",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that it stands in for, to read the forgotten households from.",
)
@home_option("agent")
@json_option
def restore(file: Path, old_home: Path | None, home: Path, as_json: bool) -> None:
    """Make a device's folder from its backup, as on a gateway that replaces a dead one."""
    name = backup.restore(file, home, old_home).identity.name
    words = (
        f"Restored {name} into {home}. A household that was forgotten since is erased again when "
        "the agent reaches its coordinator. Until then the device may answer about it, but does "
        f"not train on it. Keep the old machine off. Then:\n  nightfleet agent run --home {home}"
    )
    show({"name": name, "home": home}, words, as_json)
