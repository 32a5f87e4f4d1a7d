"""`nightfleet job`"""

import time
from pathlib import Path
from typing import Any

import click

from coordinator.actions import Actions
from coordinator.home.database import Store
from coordinator.home.folder import Home
from coordinator.jobs import jobs
from coordinator.jobs.cautions import cautions_for
from coordinator.jobs.checkpoints import Checkpoint
from coordinator.jobs.waiting import wait_for_night, wait_until_running
from coordinator.records import Job
from coordinator.watching.views import JobView, NightView
from nightfleet.cli import options
from nightfleet.cli.light_options import coordinator_options, stacked
from nightfleet.cli.output import note, show, table
from nightfleet.progress import Progress
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import make_task
from nightfleet_core.storage.lock import is_running
from nightfleet_core.values import Json


def _default(field: str) -> str:
    return f"Default: {Job.model_fields[field].default:g}."


def _number(flag: str, field: str, kind: type, meaning: str) -> Any:
    return click.option(flag, field, type=kind, help=f"{meaning} {_default(field)}")


@click.group()
def job() -> None:
    """Add jobs, and run their nights."""


# Each is None unless it is given.
_job_options = stacked(
    options.method_option,
    click.option("--at", type=click.DateTime(["%H:%M"]), metavar="HH:MM", help="Default: 02:00."),
    click.option(
        "--timezone", metavar="ZONE", help="Of --at and the sites. Default: this machine's."
    ),
    options.rounds_option,
    click.option("--seed", type=int, help=_default("seed")),
    options.country_option,
    options.set_option,
    options.method_set_option,
    options.tuning_options,
    options.start_options,
    _number("--window", "window_minutes", int, "Minutes a night may train."),
    _number("--quorum", "quorum", float, "Share of devices that must answer."),
    _number("--deadline", "deadline_seconds", float, "Seconds for a round."),
    _number(
        "--exchange-wait",
        "exchange_wait_seconds",
        float,
        "Seconds an exchange waits for a device.",
    ),
    click.option("--sample", type=int, help="Devices that a round needs. Default: all."),
    _number("--spare", "spare", float, "Share that it asks beyond those."),
    click.option("--tag", "tags", multiple=True, help="Only devices that have this tag take part."),
    options.protection_options,
    options.compress_option,
    options.fleet_only_option("each chooses"),
)


def _changes(typed: Json, old: Job | None) -> Json:
    """The fields of a job that the options set."""
    protection = options.take_protection(typed, old.privacy if old else None)
    of_task = {"country": typed.pop("country"), "timezone": typed["timezone"]}
    settings = options.settings_from(typed.pop("assignments"), **of_task)
    of_method = options.settings_from(typed.pop("method_assignments"))
    typed["at"] = typed["at"] and typed["at"].time()
    flags = {name: typed[name] for name in ("compress", "fleet_only") if typed[name] is not None}
    tuning = options.take_tuning(typed)
    nested = {"settings": settings, "method_settings": of_method, "tuning": tuning}
    return options.given(typed) | protection | flags | nested


def _take_checkpoint(typed: Json) -> Checkpoint | None:
    checkpoint = Checkpoint.read(typed.pop("start_from"), typed.pop("start_without"))
    typed["start"] = checkpoint and checkpoint.start
    return checkpoint


def _save(home: Path, made: Job, checkpoint: Checkpoint | None, **how: bool) -> None:
    opened = Home.open(home)
    if checkpoint is not None:
        if not checkpoint.check_against(made):
            note("The model depends on the devices' records, so the first night checks the file.")
        checkpoint.keep_in(opened.blobs())
    Actions(opened).save_job(made, **how)
    if checkpoint is not None:  # a running coordinator may have tidied it away meanwhile
        checkpoint.keep_in(opened.blobs())


def _announce(verb: str, store: Store, saved: Job, as_json: bool) -> None:
    cautions = cautions_for(saved, store.devices())
    for caution in cautions:
        note(caution)
    summary = job_summary(store, saved) | {"cautions": cautions}
    start = (
        "It is paused." if saved.paused else f"Its next night starts at {summary['next_night']}."
    )
    show(summary, f"{verb} {saved.name}. {start}", as_json)


@job.command()
@click.argument("name")
@click.option("--task", required=True, help="What is learned, such as travel or traffic.")
@_job_options
@click.option(
    "--replace", is_flag=True, help="In place of the job of that name, with its releases."
)
@coordinator_options
def add(name: str, task: str, replace: bool, home: Path, as_json: bool, **typed: Any) -> None:
    """Add a job, which then runs every night."""
    store, checkpoint = Home.open(home).store(), _take_checkpoint(typed)
    fields: Json = {"method": None, "rounds": None, "compress": True} | _changes(typed, None)
    fields["timezone"] = fields.get("timezone") or jobs.local_timezone()
    added = jobs.make_job(name, task, **fields, scheduled_since=time.time())
    _save(home, added, checkpoint, replace=replace)
    _announce("Added", store, added, as_json)


@job.command()
@click.argument("name")
@_job_options
@click.option(
    "--reset",
    multiple=True,
    type=click.Choice(
        ["sample", "tags", "privacy", "settings", "method_settings", "tuning", "start"]
    ),
    help="Put this back to its default.",
)
@coordinator_options
def edit(name: str, reset: tuple[str, ...], home: Path, as_json: bool, **typed: Any) -> None:
    """Change the options that you give, and keep the rest. An open night ends as it began."""
    store = Home.open(home).store()
    old, checkpoint = store.job(name), _take_checkpoint(typed)
    edited = jobs.edited(old, _changes(typed, None if "privacy" in reset else old), reset)
    _save(home, edited, checkpoint, is_edit=True)
    if not edited.learns_as(old) and store.current_release(old.name):
        note("Its next night starts afresh. Devices serve the current release until then.")
    _announce("Edited", store, edited, as_json)


@job.command()
@click.argument("name")
@click.option("--wait", is_flag=True, help="Return when the devices serve the outcome.")
@coordinator_options
def run(name: str, wait: bool, home: Path, as_json: bool) -> None:
    """Start an extra night now."""
    opened = Home.open(home)
    store = opened.store()
    store.job(name)
    wait_until_running(opened)
    night = Actions(opened).run(name)
    if not wait:
        verb = "Started" if len(store.open_nights()) <= 1 else "Queued behind an open night:"
        show(NightView.of(night).model_dump(), f"{verb} {name}, {night.name}.", as_json)
        return
    night, lagging = wait_for_night(opened, night.number, Progress(note, with_outcome=False))
    if lagging:
        note(f"Not serving it yet: {', '.join(lagging)}")
    if as_json or night.state != "failed":
        show(NightView.of(night).model_dump() | {"lagging": lagging}, night.in_words(), as_json)
    if night.state == "failed":
        raise Refusal(night.in_words())


@job.command()
@click.argument("name")
@coordinator_options
def cancel(name: str, home: Path, as_json: bool) -> None:
    """End a job's open nights. Devices keep what they serve."""
    opened = Home.open(home)
    nights = Actions(opened).cancel(name)
    words = "It ends when the coordinator next runs."
    if is_running(home):
        words = wait_for_night(opened, nights[-1].number, lambda night: None)[0].in_words()
    show({"cancelled": [night.name for night in nights]}, words, as_json)


@job.command("list")
@coordinator_options
def list_jobs(home: Path, as_json: bool) -> None:
    """Show every job, and how its last night went."""
    store = Home.open(home).store()
    summaries = [job_summary(store, each) for each in store.jobs()]
    columns = ("name", "task", "method", "rounds", "next_night", "release")
    rows = [[summary[column] for column in columns] for summary in summaries]
    lines = [table([column.replace("_", " ") for column in columns], rows), ""]
    lines += (last_night_in_words(JobView(**each)) for each in summaries)
    empty = "No job yet: nightfleet job add NAME --task TASK"
    show(summaries, "\n".join(lines) if summaries else empty, as_json)


@job.command("show")
@click.argument("name")
@coordinator_options
def show_job(name: str, home: Path, as_json: bool) -> None:
    """Show a job's settings, and whether its night fits today's fleet."""
    store = Home.open(home).store()
    chosen = store.job(name)
    summary, cautions = job_summary(store, chosen), cautions_for(chosen, store.devices())
    settings = make_task(chosen.task, chosen.settings).settings.model_dump(mode="json")
    fields = {key: value for key, value in summary.items() if key not in ("settings", "last_night")}
    fields["start"] = chosen.start and " without ".join([chosen.start.file, *chosen.start.without])
    parts = [
        table(("job", ""), fields.items()),
        table(("setting", ""), settings.items()),
        "\n".join([last_night_in_words(JobView(**summary)), *cautions]),
    ]
    show(summary | {"settings": settings, "cautions": cautions}, "\n\n".join(parts), as_json)


@job.command()
@click.argument("name")
@coordinator_options
def pause(name: str, home: Path, as_json: bool) -> None:
    """Skip a job's scheduled nights. Devices go on serving its release."""
    opened = Home.open(home)
    summary = job_summary(opened.store(), Actions(opened).set_paused(name, True))
    show(summary, f"Paused {name}.", as_json)


@job.command()
@click.argument("name")
@coordinator_options
def resume(name: str, home: Path, as_json: bool) -> None:
    """Let a paused job run again."""
    opened = Home.open(home)
    summary = job_summary(opened.store(), Actions(opened).set_paused(name, False))
    show(summary, f"Resumed {name}. Its next night starts at {summary['next_night']}.", as_json)


@job.command()
@click.argument("name")
@coordinator_options
def remove(name: str, home: Path, as_json: bool) -> None:
    """Remove a job. Devices stop serving its release."""
    Actions(Home.open(home)).remove_job(name)
    show({"removed": name}, f"Removed {name}.", as_json)


def job_summary(store: Store, job: Job) -> Json:
    return JobView.of(job, store, time.time()).model_dump(mode="json", exclude={"scheduled_since"})


def last_night_in_words(job: JobView) -> str:
    paused = " (paused)" if job.paused else ""
    if (night := job.last_night) is None:
        return f"{job.name}{paused}: no night has ended yet."
    absences = [f"  {device} sat out: {why}" for device, why in night.absences.items()]
    outcome = "cancelled." if night.cancelled else f"{night.state}. {night.reason}"
    head = f"{job.name}{paused}, {night.night}: {outcome}"
    return "\n".join([head, *absences])
