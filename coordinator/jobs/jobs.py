"""What an operator does to jobs. Each is checked now, so that no mistake waits for 02:00."""

import shlex
import time
from collections.abc import Collection

from pydantic import ValidationError

from coordinator.home.database import Store
from coordinator.records import Job, Night, Release
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.methods.combiner import combiner_type
from nightfleet_core.methods.method import Method
from nightfleet_core.methods.tuning import Tuning
from nightfleet_core.plugins import AnyTask, find_method, make_method, make_task
from nightfleet_core.privacy.floor import FEWEST_IN_A_SUM
from nightfleet_core.protocol.names import check_name
from nightfleet_core.storage.database import transaction
from nightfleet_core.values import Json
from nightfleet_core.workdays import check_country, check_timezone


def make_job(
    name: str,
    task_name: str,
    method: str | None,
    settings: Json,
    rounds: int | None,
    method_settings: Json | None = None,
    *,
    tuning: Json | None = None,
    will_run: bool = True,
    **schedule: object,
) -> Job:
    """Make and check a job. `schedule` holds its other fields; None stands for the default."""
    task = make_task(task_name, settings)
    method = method or task.default_method
    chosen = make_method(method, method_settings or {})
    if chosen.exchanges and task.round_cost() is None:
        raise Refusal(
            f"The method {method} exchanges summaries, and the task {task_name} has none. "
            f"Use --method {task.default_method}."
        )
    if task.settings.country is not None:
        check_country(task.settings.country)
    if task.settings.timezone is not None:
        check_timezone(task.settings.timezone)
    kept = task.checked_settings() if will_run else task.settings
    fields = {
        "name": check_name(name, "job"),
        "task": task_name,
        "settings": kept.model_dump(mode="json", exclude_unset=True),
        "method": method,
        "method_settings": chosen.settings.model_dump(mode="json"),
        "tuning": _checked_tuning(tuning or {}, task),
        "rounds": task.default_rounds if rounds is None else rounds,
    }
    if chosen.stays_home:  # whatever the aggregation, nothing leaves
        schedule["aggregation"] = "secure"
    try:
        job = Job.model_validate(fields | {k: v for k, v in schedule.items() if v is not None})
    except ValidationError as error:
        raise Refusal(f"An option is out of range. {explain(error)}") from error
    check_timezone(job.timezone)
    _check_combination(job, task, chosen)
    if will_run:  # a device only sizes jobs, and may lack what their combiners import
        combiner_type(chosen, job.aggregation)
    return job


def _checked_tuning(given: Json, task: AnyTask) -> Json:
    if unknown := sorted(given.keys() - Tuning.model_fields.keys()):
        known = ", ".join(Tuning.model_fields)
        raise Refusal(f'"{unknown[0]}" is not a setting of the optimiser, which has: {known}.')
    try:
        tuning = Tuning.model_validate(given)
    except ValidationError as error:
        raise Refusal(f"An option is out of range. {explain(error)}") from error
    if tuning.momentum is not None and tuning.applied_to(task.recipe()).optimiser != "sgd":
        raise Refusal("Only SGD has a --momentum. Add --optimiser sgd, or leave it out.")
    return tuning.model_dump(exclude_none=True)


def _check_combination(job: Job, task: AnyTask, method: Method) -> None:
    if job.is_secure and method.reads_updates:
        raise Refusal(
            f"The method {job.method} reads single updates, which secure aggregation hides. "
            "To let the coordinator see them, add --aggregation mean."
        )
    if job.is_secure and (job.sample or FEWEST_IN_A_SUM) < FEWEST_IN_A_SUM:
        raise Refusal(f"A secure sum needs {FEWEST_IN_A_SUM} devices. Give a larger --sample.")
    if job.start is not None and not method.allows_checkpoint:
        raise Refusal(
            f"{job.method} draws its own first weights, so the checkpoint would be lost. Choose "
            "another method, or go without --start-from."
        )
    if task.has_pretrained_start() and not method.allows_checkpoint:
        raise Refusal(
            f"{job.method} draws its own first weights, so the pretrained ones that train would "
            "be lost. Choose another method, or keep them all frozen."
        )
    if job.privacy is not None and task.protects is None:
        raise Refusal(f"The task {job.task} has no private training. Leave out --epsilon.")
    if job.privacy is not None and job.tuning:
        raise Refusal(
            "A private job takes noisy steps of its own, so it has no use for "
            f"--{min(job.tuning).replace('_', '-')}. Leave out that, or --epsilon."
        )
    if job.privacy is not None and not method.allows_privacy:
        raise Refusal(
            f"No noise covers what {job.method} sends: a private job would replace its training, "
            "and the method does not declare `allows_privacy`. Use fedavg, or leave out --epsilon."
        )


def local_timezone() -> str:
    import tzlocal

    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (KeyError, ValueError) as error:
        raise Refusal("This machine's time zone is unclear. Give --timezone.") from error


def add(store: Store, job: Job, *, replace: bool = False) -> None:
    """Store a job. One that replaces another keeps its releases, and its open night goes on."""
    if find_method(job.method).pools_records:
        raise Refusal(
            f"The method {job.method} needs all records in one place, and they never leave a "
            "device. It is a baseline for `nightfleet simulate`; choose another --method."
        )
    with transaction(store.db):
        for old in (each for each in store.jobs() if each.name == job.name):
            if not replace:
                raise Refusal(
                    f'There is a job called "{job.name}" already, and it is unchanged. '
                    "Choose another name, change it with `nightfleet job edit`, or add --replace."
                )
            if old.task != job.task:
                raise Refusal(f"{job.name} is a job for {old.task}. Choose another name.")
        store.save([job])


def edited(old: Job, changes: Json, reset: Collection[str] = ()) -> Job:
    fields = old.model_dump(exclude={"name", "task", *reset})
    if changes.get("method", old.method) != old.method:
        fields.pop("method_settings", None)
    if changes.get("tuning", {}).get("optimiser", "sgd") != "sgd":
        fields.get("tuning", {}).pop("momentum", None)
    for key in ("settings", "method_settings", "tuning"):
        changes = changes | {key: fields.get(key, {}) | changes.get(key, {})}
    if {"at", "timezone", "window_minutes"} & changes.keys():
        fields["scheduled_since"] = time.time()
    return make_job(old.name, old.task, **fields | changes)


def set_paused(store: Store, name: str, paused: bool) -> Job:
    with transaction(store.db):
        job = store.job(name)
        if job.paused != paused:
            job = job.model_copy(update={"paused": paused, "scheduled_since": time.time()})
            store.save([job])
    return job


def cancel(store: Store, name: str, number: int | None = None) -> list[Night]:
    """Cancel a job's open nights, or just one. A stopped coordinator ends them at its start."""
    job = store.job(name)
    nights = [night for night in store.open_nights() if night.job.name == job.name]
    if number is not None and not (nights := [each for each in nights if each.number == number]):
        raise Refusal("That night has ended already, so nothing was cancelled.")
    if not nights:
        raise Refusal(f"No night of {name} is open.")
    for night in nights:
        store.cancel(night)
    return nights


def remove(store: Store, name: str) -> None:
    """Delete a job. Its releases stay, so that a new job of that name uses no number twice."""
    with transaction(store.db):
        store.delete_job(_between_nights(store, name).name)
        store.save(each.model_copy(update={"withdrawn": True}) for each in store.releases(name))


def roll_back(store: Store, name: str, current: int | None = None) -> Release:
    """Withdraw the newest release and return the one before. `current` guards a second click."""
    with transaction(store.db):
        job = _between_nights(store, name)
        standing = [release for release in store.releases(job.name) if not release.withdrawn]
        if standing and current not in (None, standing[-1].number):
            raise Refusal(f"{name} is at release {standing[-1].number} by now. Nothing changed.")
        if len(standing) < 2:
            raise Refusal(f"{name} has no earlier release to go back to. Nothing changed.")
        store.save([standing[-1].model_copy(update={"withdrawn": True})])
    return standing[-2]


def _between_nights(store: Store, name: str) -> Job:
    job = store.job(name)
    if any(night.job.name == job.name for night in store.open_nights()):
        raise Refusal(
            f"A night of {name} is open, so nothing changed. Try again when it has ended, "
            f"or end it now: nightfleet job cancel {shlex.quote(name)}"
        )
    return job
