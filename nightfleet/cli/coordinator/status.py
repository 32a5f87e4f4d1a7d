"""`nightfleet coordinator status`"""

import time
from collections.abc import Iterator
from pathlib import Path

import click

from coordinator.home.database import Store
from coordinator.home.folder import Home
from coordinator.members.confirmation import Unconfirmed
from coordinator.watching.attention import alike, matters
from coordinator.watching.concerns import concerns
from coordinator.watching.views import DeviceView, StatusView, newest_in_words
from nightfleet.cli.coordinator._removals import waiting_in_words
from nightfleet.cli.job import last_night_in_words
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import show, table
from nightfleet_core.storage.faults import FULL_BELOW_BYTES, free_bytes
from nightfleet_core.storage.lock import is_running

MAX_STEPS = 10


@click.command()
@coordinator_options
def status(home: Path, as_json: bool) -> None:
    """Show the devices, the jobs and the open night."""
    opened = Home.open(home)
    store = opened.store()
    view = StatusView.of(store, is_running(home), time.time())
    found = concerns(store, opened.watching(), time.time())
    state = f"running at {opened.settings.dashboard}" if view.running else "stopped"
    lines = [f"The coordinator is {state}."]
    if free_bytes(home) < FULL_BELOW_BYTES:
        lines.append("Its disk is full. Nothing is lost, and nights go on once there is room.")
    if waiting := Unconfirmed.of(opened):
        lines.append(waiting_in_words(waiting, home))
    lines += ["", _devices_in_words(view.devices)]
    lines += [each.text for each in found if each.kind in ("silent", "stale")]
    lines += ["", *map(last_night_in_words, view.jobs)]
    lines += [each.text for each in found if each.kind == "left"]
    if not view.jobs:
        lines.append("No job yet: nightfleet job add NAME --task TASK")
    lines += [
        f"Now: {each.job.name}, {each.name}. {each.in_words()}" for each in store.open_nights()
    ]
    if view.night and view.night.waiting_for:
        lines.append(f"Waiting for: {', '.join(view.night.waiting_for)}")
    lines += _next_steps(opened, store)
    document = view.model_dump(mode="json") | {"concerns": [each.model_dump() for each in found]}
    show(document | {"unconfirmed": vars(waiting)}, "\n".join(lines), as_json)


def _next_steps(home: Home, store: Store) -> Iterator[str]:
    for first, *others in alike(matters(home, store, time.time()))[:MAX_STEPS]:
        who = first.device.name if first.device else first.job
        more = f" and {len(others):,} more" if others else ""
        yield f"Next step for {who}{more} ({first.kind}): {first.step.words}"
        if first.step.command:
            yield f"  {first.step.command}"


def _devices_in_words(devices: list[DeviceView]) -> str:
    if not devices:
        return "No device yet: nightfleet coordinator invite NAME"
    rows = [
        (
            device.name,
            device.state,
            device.profile,
            device.version,
            [
                f"{task} to {newest}" if (newest := newest_in_words(held)) else task
                for task, held in device.records.items()
            ],
            [device.serving_in_words(job) for job in device.serving],
        )
        for device in devices
    ]
    notices = [f"{each.name}: {notice}" for each in devices for notice in each.notices]
    header = ("device", "state", "profile", "version", "records", "serves")
    return "\n".join([table(header, rows), *notices])
