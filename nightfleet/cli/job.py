"""`nightfleet job`"""

import time
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from coordinator import jobs
from coordinator.cautions import cautions_for
from coordinator.home import Home
from coordinator.records import Job
from coordinator.schedule import next_start
from coordinator.store import Store
from coordinator.waiting import wait_for_night, wait_until_running
from nightfleet.cli import options
from nightfleet.cli.options import json_option
from nightfleet.cli.output import note, show, table
from nightfleet.progress import Progress
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import make_task
from nightfleet_core.storage.lock import is_running
from nightfleet_core.values import Json

home = options.home_option("coordinator")


def _default(field: str) -> str:
    return f"Default: {Job.model_fields[field].default:g}."


@click.group()
def job() -> None:
    """Add jobs, and run their nights."""


@job.command()
@click.argument("name")
@click.option("--task", required=True, help="What is learned, such as travel or traffic.")
@options.method_option
@click.option(
    "--at", type=click.DateTime(["%H:%M"]), metavar="HH:MM", default="02:00", show_default=True
)
@click.option("--timezone", metavar="ZONE", help="Of --at and the sites. Default: this machine's.")
@options.rounds_option
@options.seed_option
@options.country_option
@options.set_option
@options.method_set_option
@click.option("--window", type=int, help=f"Minutes a night may train. {_default('window_minutes')}")
@click.option(
    "--quorum", type=float, help=f"Share of devices that must answer. {_default('quorum')}"
)
@click.option("--deadline", type=float, help=f"Seconds for a round. {_default('deadline_seconds')}")
@click.option(
    "--exchange-wait",
    type=float,
    help=f"Seconds an exchange waits for a device. {_default('exchange_wait_seconds')}",
)
@click.option("--sample", type=int, help="Devices that a round needs. Default: all.")
@click.option("--spare", type=float, help=f"Share that it asks beyond those. {_default('spare')}")
@click.option("--tag", "tags", multiple=True, help="Only devices that have this tag take part.")
@click.option("--replace", is_flag=True, help="Change the job of that name, and keep its releases.")
@home
@json_option
def add(
    name: str,
    task: str,
    method: str | None,
    at: datetime,
    timezone: str | None,
    rounds: int | None,
    seed: int,
    country: str | None,
    assignments: tuple[str, ...],
    method_assignments: tuple[str, ...],
    window: int | None,
    quorum: float | None,
    deadline: float | None,
    exchange_wait: float | None,
    sample: int | None,
    spare: float | None,
    tags: tuple[str, ...],
    replace: bool,
    home: Path,
    as_json: bool,
) -> None:
    """Add a job, which then runs every night."""
    store = Home.open(home).store()
    added = jobs.make_job(
        name,
        task,
        method,
        options.settings_from(assignments, country=country, timezone=timezone),
        rounds,
        options.settings_from(method_assignments),
        seed=seed,
        at=at.time(),
        timezone=timezone or jobs.local_timezone(),
        window_minutes=window,
        quorum=quorum,
        deadline_seconds=deadline,
        exchange_wait_seconds=exchange_wait,
        sample=sample,
        spare=spare,
        tags=tags,
        scheduled_since=time.time(),
    )
    jobs.add(store, added, replace=replace)
    cautions = cautions_for(added, store.devices())
    for caution in cautions:
        note(caution)
    summary = job_summary(store, added) | {"cautions": cautions}
    show(summary, f"Added {added.name}. Its next night starts at {summary['next_night']}.", as_json)


@job.command()
@click.argument("name")
@click.option("--wait", is_flag=True, help="Return when the devices serve the outcome.")
@home
@json_option
def run(name: str, wait: bool, home: Path, as_json: bool) -> None:
    """Start an extra night now."""
    opened = Home.open(home)
    store = opened.store()
    chosen = store.job(name)
    wait_until_running(opened)
    night = store.add_night(chosen)
    assert night is not None
    if not wait:
        verb = "Started" if len(store.open_nights()) <= 1 else "Queued behind an open night:"
        show(night.summary(), f"{verb} {name}, {night.name}.", as_json)
        return
    night, lagging = wait_for_night(opened, night.number, Progress(note, with_outcome=False))
    if lagging:
        note(f"Not serving it yet: {', '.join(lagging)}")
    if as_json or night.state != "failed":
        show(night.summary() | {"lagging": lagging}, night.in_words(), as_json)
    if night.state == "failed":
        raise Refusal(night.in_words())


@job.command()
@click.argument("name")
@home
@json_option
def cancel(name: str, home: Path, as_json: bool) -> None:
    """End a job's open nights. Devices keep what they serve."""
    opened = Home.open(home)
    nights = jobs.cancel(opened.store(), name)
    words = "It ends when the coordinator next runs."
    if is_running(home):
        words = wait_for_night(opened, nights[-1].number, lambda night: None)[0].in_words()
    show({"cancelled": [night.name for night in nights]}, words, as_json)


@job.command("list")
@home
@json_option
def list_jobs(home: Path, as_json: bool) -> None:
    """Show every job, and how its last night went."""
    store = Home.open(home).store()
    summaries = [job_summary(store, each) for each in store.jobs()]
    columns = ("name", "task", "method", "rounds", "next_night", "release")
    rows = [[summary[column] for column in columns] for summary in summaries]
    lines = [table([column.replace("_", " ") for column in columns], rows), ""]
    lines += map(last_night_in_words, summaries)
    empty = "No job yet: nightfleet job add NAME --task TASK"
    show(summaries, "\n".join(lines) if summaries else empty, as_json)


@job.command("show")
@click.argument("name")
@home
@json_option
def show_job(name: str, home: Path, as_json: bool) -> None:
    """Show a job's settings, and whether its night fits today's fleet."""
    store = Home.open(home).store()
    chosen = store.job(name)
    summary, cautions = job_summary(store, chosen), cautions_for(chosen, store.devices())
    settings = make_task(chosen.task, chosen.settings).settings.model_dump(mode="json")
    fields = {key: value for key, value in summary.items() if key not in ("settings", "last_night")}
    parts = [
        table(("job", ""), fields.items()),
        table(("setting", ""), settings.items()),
        "\n".join([last_night_in_words(summary), *cautions]),
    ]
    show(summary | {"settings": settings, "cautions": cautions}, "\n\n".join(parts), as_json)


@job.command()
@click.argument("name")
@home
@json_option
def pause(name: str, home: Path, as_json: bool) -> None:
    """Skip a job's scheduled nights. Devices go on serving its release."""
    store = Home.open(home).store()
    show(job_summary(store, jobs.set_paused(store, name, True)), f"Paused {name}.", as_json)


@job.command()
@click.argument("name")
@home
@json_option
def resume(name: str, home: Path, as_json: bool) -> None:
    """Let a paused job run again."""
    store = Home.open(home).store()
    summary = job_summary(store, jobs.set_paused(store, name, False))
    show(summary, f"Resumed {name}. Its next night starts at {summary['next_night']}.", as_json)


@job.command()
@click.argument("name")
@home
@json_option
def remove(name: str, home: Path, as_json: bool) -> None:
    """Remove a job. Devices stop serving its release."""
    jobs.remove(Home.open(home).store(), name)
    show({"removed": name}, f"Removed {name}.", as_json)


def job_summary(store: Store, job: Job) -> Json:
    start = next_start(job, time.time())
    release, night = store.current_release(job.name), store.last_night(job.name)
    return job.model_dump(mode="json", exclude={"scheduled_since"}) | {
        "next_night": start and datetime.fromtimestamp(start, ZoneInfo(job.timezone)).isoformat(),
        "release": release and release.number,
        "last_night": night and night.summary(),
    }


def last_night_in_words(job: Json) -> str:
    paused = " (paused)" if job["paused"] else ""
    if (night := job["last_night"]) is None:
        return f"{job['name']}{paused}: no night has ended yet."
    absences = [f"  {device} sat out: {why}" for device, why in night["absences"].items()]
    head = f"{job['name']}{paused}, {night['night']}: {night['state']}. {night['reason']}"
    return "\n".join([head, *absences])
