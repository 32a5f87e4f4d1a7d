"""`nightfleet release`"""

from pathlib import Path

import click

from coordinator.actions import Actions
from coordinator.home.folder import Home
from coordinator.records import Release
from coordinator.rules.releases import serve_order
from coordinator.watching.views import releases_of
from edge_agent.serving.releases import open_release
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import note, show, table
from nightfleet_core.errors import Refusal
from nightfleet_core.models.private import PrivateState
from nightfleet_core.protocol.names import file_name_of
from nightfleet_core.storage.blobs import Blobs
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
    show(releases, words if releases else f"No release yet: nightfleet job run {job}", as_json)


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
@coordinator_options
def export(job: str, out: Path, home: Path, as_json: bool) -> None:
    """Write the current release as ONNX, and its weights as safetensors; each group's too."""
    opened = Home.open(home)
    store, blobs = opened.store(), opened.blobs()
    if (current := store.current_release(store.job(job).name)) is None:
        raise Refusal(f"{job} has no release yet. Make one: nightfleet job run {job} --wait")
    lineup = current.lineup
    sharing = {k: v for k, v in lineup.groups.items() if k in lineup.own and k not in lineup.home}
    if not sharing and (lineup.shared is None or not current.metrics):
        raise Refusal(
            f"Each device has its own model for {job}, which stays there. `nightfleet agent "
            "status` on a device names its file."
        )
    out.mkdir(parents=True, exist_ok=True)
    stem = f"{file_name_of(job)}-{current.number}"
    one_of_each = {group: device for device, group in sharing.items()}
    groups = [
        {"group": group, **_write(current, device, blobs, out / f"{stem}-group-{group}")}
        for group, device in sorted(one_of_each.items())
    ]
    shared = _write(current, None, blobs, out / stem) if current.lineup.shared else {}
    paths = [str(each[kind]) for each in (shared, *groups) if each for kind in ("model", "weights")]
    show({"release": current.number, **shared, "groups": groups}, "\n".join(paths), as_json)


def _loss(metrics: Json) -> str:
    return f"{metrics['loss']:.4g}" if "loss" in metrics else "known only at home"


def _write(current: Release, device: str | None, blobs: Blobs, stem: Path) -> Json:
    """The whole model that this device prunes its own from; without one, a newcomer's."""
    order = serve_order(current, device)
    assert order is not None
    served = open_release(order.model_copy(update={"ratio": 0.0}), blobs, PrivateState()).served
    if served.layout.private and device is None:
        note("Private weights stay on devices, so this file is for one station that it never saw.")
    model, weights = stem.with_suffix(".onnx"), stem.with_suffix(".safetensors")
    model.write_bytes(served.file())
    weights.write_bytes(blobs.get(order.weights))
    return {"model": model, "weights": weights}
