"""`nightfleet release`"""

from pathlib import Path

import click

from coordinator import jobs
from coordinator.home import Home
from coordinator.rules.releases import serve_order
from edge_agent.releases import open_release
from nightfleet.cli.options import home_option, json_option
from nightfleet.cli.output import moment, note, show, table
from nightfleet_core.errors import Refusal
from nightfleet_core.models.private import PrivateState
from nightfleet_core.protocol.names import file_name_of

home = home_option("coordinator")


@click.group()
def release() -> None:
    """List, export and roll back a job's releases."""


@release.command("list")
@click.argument("job")
@home
@json_option
def list_releases(job: str, home: Path, as_json: bool) -> None:
    """Show a job's releases, oldest first."""
    store = Home.open(home).store()
    current = store.current_release(store.job(job).name)
    releases = [
        {
            "release": each.number,
            "state": "current" if each == current else "withdrawn" if each.withdrawn else "old",
            "night": store.night(each.night).name,
            "made_at": moment(each.made_at),
            "devices": each.devices,
            "metrics": each.metrics,
        }
        for each in store.releases(job)
    ]
    rows = [
        [*list(summary.values())[:-1], f"{each.metrics['loss']:.4g}"]
        for summary, each in zip(releases, store.releases(job), strict=True)
    ]
    words = table(("release", "state", "night", "made at", "devices", "held-out loss"), rows)
    show(releases, words if releases else f"No release yet: nightfleet job run {job}", as_json)


@release.command()
@click.argument("job")
@home
@json_option
def rollback(job: str, home: Path, as_json: bool) -> None:
    """Go back to the release before the current one."""
    number = jobs.roll_back(Home.open(home).store(), job).number
    words = f"Devices go back to release {number}, and the next night starts from it."
    show({"release": number}, words, as_json)


@release.command()
@click.argument("job")
@click.option("--out", type=click.Path(path_type=Path), required=True, help="A folder.")
@home
@json_option
def export(job: str, out: Path, home: Path, as_json: bool) -> None:
    """Write the current release as a plain ONNX file, and its weights as safetensors."""
    opened = Home.open(home)
    store, blobs = opened.store(), opened.blobs()
    if (current := store.current_release(store.job(job).name)) is None:
        raise Refusal(f"{job} has no release yet. Make one: nightfleet job run {job} --wait")
    if (order := serve_order(current, device=None)) is None:
        raise Refusal(
            f"Each device has its own model for {job}. `nightfleet agent status` on a device "
            "names its file."
        )
    served = open_release(order, blobs, PrivateState()).served
    if served.layout.private:
        note("Private weights stay on devices, so this file is for one station that it never saw.")
    out.mkdir(parents=True, exist_ok=True)
    model = out / f"{file_name_of(job)}-{current.number}.onnx"
    weights = model.with_suffix(".safetensors")
    model.write_bytes(served.file())
    weights.write_bytes(blobs.get(order.weights))
    document = {"release": current.number, "model": model, "weights": weights}
    show(document, f"{model}\n{weights}", as_json)
