"""`nightfleet download`"""

import shlex
from pathlib import Path

import click

from nightfleet.cli.output import note, say
from nightfleet_tasks.vision.records import download as public


@click.command()
@click.argument("name", type=click.Choice(list(public.SETS)))
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="A folder for this set alone.",
)
@click.option("--mirror", metavar="URL", help="A folder with the same files. Default: the makers'.")
def download(name: str, out: Path, mirror: str | None) -> None:
    """Fetch a public set of images and check it. A broken download goes on where it ended."""
    public.download(public.SETS[name], out, mirror, note)
    say(f"{public.SETS[name].credit} Next:")
    say(f"  nightfleet simulate vision --data {shlex.quote(str(out))} --out results")
