"""The costs of a job's model on a typical night, for `profile show`.

A device has no torch to compile with, so those of the default models ship in typical_costs.json.
`python -m nightfleet.typical_costs` writes that file anew.
"""

import json
from pathlib import Path

from pydantic import ValidationError

from coordinator.jobs.jobs import make_job
from coordinator.records import Job
from export.cache import compiled
from nightfleet_core.errors import Refusal
from nightfleet_core.models.costs import Costs
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.plugins import make_task
from nightfleet_core.terms import UNDATED, Terms
from nightfleet_core.values import Json
from nightfleet_core.workdays import Calendar

SHIPPED_TASKS = ("series", "traffic", "travel", "vision")

_FILE = Path(__file__).with_suffix(".json")


def stored_costs(job: Job) -> Costs | None:
    """Widths are free axes, so a default model's costs hold at any `size`."""
    if (stored := json.loads(_FILE.read_text()).get(job.task)) is None:
        return None
    others = {name: value for name, value in job.settings.items() if name != "size"}
    default = typical_blueprint(job.task, {})
    if default.builder != stored["builder"] or typical_blueprint(job.task, others) != default:
        return None
    costs = Costs.model_validate(stored["costs"])
    size = getattr(make_task(job.task, job.settings).settings, "size", 1)
    return costs.with_(widths={axis: round(size * units) for axis, units in costs.widths.items()})


def compiled_costs(job: Job) -> Costs:
    """A job that is only sized has not yet looked for the files that its settings name."""
    settings = make_task(job.task, job.settings).checked_settings()
    return compiled(
        typical_blueprint(job.task, settings.model_dump(exclude_unset=True)), job.seed
    ).costs


def typical_blueprint(name: str, settings: Json) -> Blueprint:
    task, calendar = make_task(name, settings), Calendar(first=UNDATED, last=UNDATED)
    try:
        return task.blueprint(Terms(seed=0, calendar=calendar, details=task.typical_details()))
    except (LookupError, TypeError, ValidationError) as error:
        raise Refusal(
            "It depends on what a night agrees. Give the task `typical_details` to see it here."
        ) from error


def main() -> None:
    stored = {
        task: {
            "builder": typical_blueprint(task, {}).builder,
            "costs": compiled_costs(make_job(task, task, None, {}, None)).model_dump(),
        }
        for task in SHIPPED_TASKS
    }
    _FILE.write_text(json.dumps(stored, indent=1) + "\n")


if __name__ == "__main__":
    main()
