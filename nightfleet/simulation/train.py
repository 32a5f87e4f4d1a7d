"""Runs one method's night on a data set."""

from collections.abc import Callable
from datetime import date
from typing import Any

from coordinator.jobs import make_job
from coordinator.records import Job, Night
from coordinator.rules.releases import candidate_of, serve_order
from edge_agent.releases import stored_release
from nightfleet.simulation.fleet import SimulatedFleet
from nightfleet_core.errors import Refusal
from nightfleet_core.models.served import Served
from nightfleet_core.plugins import AnyTask, make_method
from nightfleet_core.study import Study, Trained

POOLED_DEVICE = "central"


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
) -> Trained[Any]:
    """Train on what lies before `test_from`. The result holds the candidate even if it is held."""
    settings = task.settings.model_dump(mode="json", exclude_unset=True)
    job = make_job(task.name, task.name, method, settings, rounds, seed=seed)
    return run_night(job, study, records, test_from, devices)[1]


def run_night(
    job: Job,
    study: Study[Any, Any],
    records: Any,
    test_from: date,
    devices: int | None,
    on_night: Callable[[Night], None] = lambda night: None,
) -> tuple[Night, Trained[Any]]:
    method = make_method(job.method)
    by_device = (
        {POOLED_DEVICE: records} if method.pools_records else study.partition(records, devices)
    )
    fleet = SimulatedFleet(
        {name: study.before(own, test_from) for name, own in by_device.items()}, on_night=on_night
    )
    night = fleet.run_night(job)
    if night.state == "failed":
        raise Refusal(f"The simulated night failed. {night.reason}")
    served = {name: model for name in by_device if (model := _candidate(fleet, night, name))}
    return night, Trained(job.method, method.exchanges, by_device, served, night.by_round)


def _candidate(fleet: SimulatedFleet, night: Night, device: str) -> Served | None:
    order = serve_order(candidate_of(night, night.release or 0), device)
    if order is None:
        return None
    return stored_release(order, fleet.blobs, fleet.places[device].store).served
