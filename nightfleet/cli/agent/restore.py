"""`nightfleet agent restore`"""

from pathlib import Path

import click

from edge_agent import backup
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import show


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@home_option("agent")
@json_option
def restore(file: Path, home: Path, as_json: bool) -> None:
    """Make a device's folder from its backup, as on a gateway that replaces a dead one."""
    name = backup.restore(file, home).identity.name
    words = (
        f"Restored {name} into {home}. Forget again any household that was forgotten since, and "
        f"keep the old machine off. Then:\n  nightfleet agent run --home {home}"
    )
    show({"name": name, "home": home}, words, as_json)
