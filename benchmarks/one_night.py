"""One simulated night on records that are already read, for the benchmarks and the tests."""

from datetime import date
from typing import Any

from coordinator.jobs.jobs import make_job
from coordinator.records import Aggregation, Job
from edge_agent.home.folder import Home
from edge_agent.serving.scorekeeper import Scorekeeper
from edge_agent.serving.shelf import Shelf
from nightfleet.simulation.fleet import SimulatedFleet
from nightfleet.simulation.train import run_night, simulated_protection
from nightfleet_core.plugins import AnyTask, make_task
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
    """Train on what lies before `test_from`. The result holds the candidate, better or not."""
    settings = task.settings.model_dump(mode="json", exclude_unset=True)
    protection = simulated_protection(method, aggregation)
    job = make_job(
        task.name, task.name, method, settings, rounds, seed=seed, fleet_only=True, **protection
    )
    return run_night(job, study, records, test_from, devices)[1]


def release_onto(home: Home, job: Job, earlier: SimulatedFleet | None = None) -> SimulatedFleet:
    """Simulate a night on a real home's own records, and have that home serve its release."""
    task = make_task(job.task, job.settings)
    with home.records(task) as db:
        records = task.load(db)
    fleet = earlier or SimulatedFleet({"only": records})
    fleet.replace_records("only", records)
    night = fleet.run_night(job)
    if night.state != "released":
        assert earlier, night.reason
        return fleet
    place = fleet.places["only"]
    order = place.store.serving()[job.name]
    for blob in order.blobs():
        home.blobs().put(place.blobs.get(blob))
    Scorekeeper(home, Shelf(home)).keep_up()
    home.store().serve(order, place.store.private_of_release(job.name, order.night))
    Scorekeeper(home, Shelf(home)).keep_up()
    return fleet
