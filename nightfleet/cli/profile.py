"""`nightfleet profile`"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import click

from coordinator.jobs.jobs import make_job
from coordinator.records import Job
from coordinator.rules.phases.ratios import workload
from firmware_profiles.fitting import Fit, fit
from firmware_profiles.probe import probe
from firmware_profiles.profile import Profile, as_toml, find_profile, shipped_profiles
from nightfleet.cli import options
from nightfleet.cli.light_options import json_option, stacked
from nightfleet.cli.output import note, say, show, table
from nightfleet.typical_costs import compiled_costs, stored_costs
from nightfleet_core.errors import Refusal
from nightfleet_core.models.costs import Costs
from nightfleet_core.plugins import find_task, installed
from nightfleet_core.terms import MAX_EXAMPLES
from nightfleet_core.values import Json


@click.group()
def profile() -> None:
    """See what kinds of device can afford."""


_job_options = stacked(
    click.option(
        "--task", help="Give the ratio for this task only, compiling its model if need be."
    ),
    options.method_option,
    options.rounds_option,
    options.set_option,
    options.method_set_option,
    click.option(
        "--examples",
        type=click.IntRange(1, MAX_EXAMPLES),
        help="The device's days out, stations, images or rows. Default: a typical number.",
    ),
    click.option("--toml", is_flag=True, help="Print it as a file, to start your own from."),
    json_option,
)


@profile.command("list")
@json_option
def list_profiles(as_json: bool) -> None:
    """Show the profiles that ship with nightfleet."""
    profiles = shipped_profiles()
    rows = [(each.name, each.memory_mb, each.cores, each.description) for each in profiles]
    words = table(("profile", "MB", "cores", ""), rows)
    show([each.model_dump() for each in profiles], words, as_json)


@profile.command("show")
@click.argument("name")
@_job_options
def show_profile(name: str, **chosen: Any) -> None:
    """Show one profile, by its name or its file, and its ratio for each task."""
    _describe(find_profile(name), "estimate", **chosen)


@profile.command("probe")
@_job_options
def probe_machine(**chosen: Any) -> None:
    """Measure this machine, as `agent join` does, and show its ratio for each task."""
    _describe(probe(), "not measured", **chosen)


def warn_of_misfits(profile: Profile) -> None:
    for job in _jobs():
        outlook = _Outlook.of(profile, job, examples=None, may_compile=False)
        if outlook.fit.ratio is None:
            note(outlook.misfit())


@dataclass(frozen=True)
class _Outlook:
    """How one job would fall on the device."""

    job: Job
    basis: str
    fit: Fit
    is_prunable: bool
    unknown: str  # why the model is not counted, if it is not

    @classmethod
    def of(cls, profile: Profile, job: Job, examples: int | None, may_compile: bool) -> "_Outlook":
        work, unknown = replace(workload(job), examples=examples), ""
        costs = Costs() if work.task.footprint(0.0, examples, {}) else stored_costs(job)
        if costs is None:
            try:
                if not may_compile:
                    raise Refusal(f"Give --task {job.task} to have it compiled.")
                costs = compiled_costs(job)
            except Refusal as refusal:
                costs, unknown = Costs(), f"The model of {job.task} is not counted. {refusal}"
        work = replace(work, costs=costs)
        return cls(job, work.footprint(0.0).basis, fit(profile, work), work.is_prunable, unknown)

    def misfit(self) -> str:
        why = self.fit.why_not(is_prunable=self.is_prunable)
        return f"This device cannot train {self.job.task} on {self.basis}. {why}"

    def document(self) -> Json:
        asked = {"method": self.job.method, "rounds": self.job.rounds, "basis": self.basis}
        return asked | asdict(self.fit) | {"counts_model": not self.unknown}

    def column(self) -> Json:
        ratio, needs = self.fit.ratio, self.fit.needs
        of_frozen_part = {
            "features": f"{needs.feature_seconds / 60:.3g} min, once",
            "frozen part": f"adds {needs.frozen_answer_ms:,.0f} ms to the latency",
        }
        return {
            "ratio": "none fits"
            if ratio is None
            else f"{ratio:g}" + " or more" * bool(self.unknown),
            "bound by": self.fit.limit or "nothing",
            "for": self.basis,
            "night": f"{self.job.rounds} rounds of {self.job.method}",
            **{budget.name: str(budget) for budget in self.fit.budgets},
            **(of_frozen_part if needs.feature_seconds else {}),
        }


def _describe(
    profile: Profile, caveat: str, toml: bool, as_json: bool, examples: int | None, **job: Any
) -> None:
    if toml and not as_json:
        say(as_toml(profile))
        return
    if examples is not None and job["task"] is None:
        raise Refusal("Each task counts its examples in its own way. Give --task too.")
    may_compile = bool(job["task"] or job["assignments"])
    outlooks = {
        each.task: _Outlook.of(profile, each, examples, may_compile) for each in _jobs(**job)
    }
    figures = [
        (key, f"{value:g}", field.description + f" ({caveat})" * (key in profile.estimates))
        for key, field in Profile.model_fields.items()
        if field.description and (value := getattr(profile, key)) is not None
    ]
    columns = [outlook.column() for outlook in outlooks.values()]
    rows = dict.fromkeys(row for column in columns for row in column)
    parts = [
        f"{profile.name}: {profile.description}",
        table(("figure", "value", "meaning"), figures),
        table(("", *outlooks), [(row, *(column.get(row) for column in columns)) for row in rows]),
        *(outlook.misfit() for outlook in outlooks.values() if outlook.fit.ratio is None),
        *(outlook.unknown for outlook in outlooks.values() if outlook.unknown),
    ]
    tasks = {task: outlook.document() for task, outlook in outlooks.items()}
    show(profile.model_dump() | {"tasks": tasks}, "\n\n".join(parts), as_json)


def _jobs(
    task: str | None = None,
    method: str | None = None,
    rounds: int | None = None,
    assignments: Sequence[str] = (),
    method_assignments: Sequence[str] = (),
) -> list[Job]:
    """One for each task that has the given settings."""
    settings, for_method = map(options.settings_from, (assignments, method_assignments))
    tasks = [task] if task else installed("task")
    able = [each for each in tasks if settings.keys() <= _setting_names(each)]
    return [
        make_job("any", each, method, settings, rounds, for_method, will_run=False)
        for each in able or tasks
    ]


def _setting_names(task: str) -> set[str]:
    return set(find_task(task).settings_type.model_fields)
