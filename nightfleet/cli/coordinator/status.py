"""`nightfleet coordinator status`"""

from pathlib import Path

import click

from coordinator.home import Home
from coordinator.records import Device, Release
from nightfleet.cli.job import job_summary, last_night_in_words
from nightfleet.cli.options import home_option, json_option
from nightfleet.cli.output import moment, say, show, table
from nightfleet_core.storage.faults import FULL_BELOW_BYTES, free_bytes
from nightfleet_core.storage.lock import is_running
from nightfleet_core.values import Json


@click.command()
@home_option("coordinator")
@json_option
def status(home: Path, as_json: bool) -> None:
    """Show the devices, the jobs and the open night."""
    opened, running = Home.open(home), is_running(home)
    store = opened.store()
    current = [each for job in store.jobs() if (each := store.current_release(job.name))]
    devices = [_device_summary(device, running, current) for device in store.devices()]
    jobs = [job_summary(store, job) for job in store.jobs()]
    nights = store.open_nights()
    awaited = store.awaited() if nights else []
    if as_json:
        tonight = nights[0].summary() | {"waiting_for": awaited} if nights else None
        show({"running": running, "devices": devices, "jobs": jobs, "night": tonight}, "", True)
        return

    say(f"The coordinator is {f'running at {opened.settings.http}' if running else 'stopped'}.\n")
    if free_bytes(home) < FULL_BELOW_BYTES:
        say("Its disk is full. Nothing is lost, and nights go on once there is room.\n")
    say(_devices_in_words(devices) + "\n")
    say(
        "\n".join(map(last_night_in_words, jobs))
        or "No job yet: nightfleet job add NAME --task TASK"
    )
    for night in nights:
        say(f"Now: {night.job.name}, {night.name}. {night.in_words()}")
    if awaited:
        say(f"Waiting for: {', '.join(awaited)}")


def _device_summary(device: Device, running: bool, current: list[Release]) -> Json:
    hello = device.hello.model_dump(mode="json") if device.hello else {}
    return {
        "name": device.name,
        "connected": running and device.connected,
        "since": moment(device.heard_at),
        "version": hello.get("version"),
        "profile": hello.get("profile", {}).get("name"),
        "records": hello.get("holdings", {}),
        "serving": hello.get("serving", {}),
        "ratios": {each.job: each.ratios.get(device.name, 0.0) for each in current},
        "groups": {each.job: each.lineup.groups.get(device.name) for each in current},
        "trouble": hello.get("trouble", {}),
        "notices": device.all_notices(),
    }


def _devices_in_words(devices: list[Json]) -> str:
    if not devices:
        return "No device yet: nightfleet coordinator invite NAME"
    rows = [
        (
            device["name"],
            "connected" if device["connected"] else "away" if device["since"] else "never ran",
            device["profile"],
            ", ".join(f"{task} to {held['newest']}" for task, held in device["records"].items())
            or None,
            [_release_in_words(device, job) for job in device["serving"]],
        )
        for device in devices
    ]
    troubles = [f"{each['name']}: {notice}" for each in devices for notice in each["notices"]]
    return "\n".join([table(("device", "state", "profile", "records", "serves"), rows), *troubles])


def _release_in_words(device: Json, job: str) -> str:
    ratio, group = device["ratios"].get(job), device["groups"].get(job)
    details = [f"ratio {ratio:g}"] if ratio else []
    details += [] if group is None else [f"group {group}"]
    return f"{job} {device['serving'][job]}" + (f" ({', '.join(details)})" if details else "")
