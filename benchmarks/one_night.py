"""One simulated night on records that are already read, for the benchmarks and the tests."""

from datetime import date
from typing import Any

from coordinator.jobs.jobs import make_job
from coordinator.records import Aggregation
from nightfleet.simulation.train import run_night, simulated_protection
from nightfleet_core.plugins import AnyTask
from nightfleet_core.study import Study, TrainedFleet


def train(
    task: AnyTask,
    study: Study[Any, Any],
    records: Any,
    *,
    method: str,
    test_from: date,
    devices: int | None = None,
    rounds: int | None = None,
    seed: int = 0,
    aggregation: Aggregation = "secure",
) -> TrainedFleet[Any]:
    """Train on what lies before `test_from`. The result holds the candidate even if it is held."""
    settings = task.settings.model_dump(mode="json", exclude_unset=True)
    protection = simulated_protection(method, aggregation)
    job = make_job(task.name, task.name, method, settings, rounds, seed=seed, **protection)
    return run_night(job, study, records, test_from, devices)[1]
