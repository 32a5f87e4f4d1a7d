"""`nightfleet release`"""

import shlex
from pathlib import Path
from typing import Any

import click

from coordinator.actions import Actions
from coordinator.home.folder import Home
from coordinator.watching.views import releases_of
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import note, show, table
from nightfleet_core.errors import Refusal
from nightfleet_core.values import Json


@click.group()
def release() -> None:
    """List, export and roll back a job's releases."""


@release.command("list")
@click.argument("job")
@coordinator_options
def list_releases(job: str, home: Path, as_json: bool) -> None:
    """Show a job's releases, oldest first."""
    releases = [each.model_dump() for each in releases_of(Home.open(home).store(), job)]
    columns = ("release", "state", "night", "made_at", "devices", "groups")
    rows = [[*map(each.get, columns), _loss(each["metrics"])] for each in releases]
    words = table([*(column.replace("_", " ") for column in columns), "held-out loss"], rows)
    advice = f"No release yet: nightfleet job run {shlex.quote(job)}"
    show(releases, words if releases else advice, as_json)


@release.command()
@click.argument("job")
@coordinator_options
def rollback(job: str, home: Path, as_json: bool) -> None:
    """Go back to the release before the current one."""
    done = Actions(Home.open(home)).roll_back(job)
    show(vars(done), done.in_words(), as_json)


@release.command()
@click.argument("job")
@click.option("--out", type=click.Path(path_type=Path), required=True, help="A folder.")
@click.option("--batch", type=click.IntRange(1), help="Fix the batch. Default: any.")
@click.option("--opset", type=click.IntRange(13, 18), help="ONNX's operator set. Default: 18.")
@click.option("--fold-scaling", is_flag=True, help="Take and give numbers as they are recorded.")
@click.option(
    "--scale-by",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Fold in the scale of these records, for a task whose scales stay on the devices.",
)
@coordinator_options
def export(job: str, out: Path, home: Path, as_json: bool, **wishes: Any) -> None:
    """Write the current release as ONNX, and its weights as safetensors; each group's too."""
    from nightfleet.exporting import Export

    opened = Home.open(home)
    store = opened.store()
    if (current := store.current_release(store.job(job).name)) is None:
        raise Refusal(
            f"{job} has no release yet. Make one: nightfleet job run {shlex.quote(job)} --wait"
        )
    shared, groups = Export(current, opened.blobs(), note, **wishes).write_to(out)
    paths = [str(each[kind]) for each in (shared, *groups) if each for kind in ("model", "weights")]
    show({"release": current.number, **shared, "groups": groups}, "\n".join(paths), as_json)


def _loss(metrics: Json) -> str:
    return f"{metrics['loss']:.4g}" if "loss" in metrics else "known only at home"
