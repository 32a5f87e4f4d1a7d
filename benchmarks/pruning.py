"""What pruning saves, and whether a profile's predictions hold.

steps    CPU time of a training step, and the sizes of an upload and a served file, by ratio
nights   predicted against measured memory and CPU time of real agents, in real nights
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
from real_night import PeakMemory

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from coordinator.rules.phases.ratios import workload
from export.cache import compiled
from firmware_profiles.fitting import fit
from firmware_profiles.probe import probe
from firmware_profiles.profile import as_toml
from nightfleet.experiment import Experiment
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.methods.optimiser import AdamW
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import GRADIENT, Engine
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.pruning import mask_by_magnitude, prune
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.models.weights import named
from nightfleet_core.seeds import rng_for
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.terms import Offer, Terms
from nightfleet_core.values import Arrays
from nightfleet_core.workdays import look_up_calendar

STEP_RATIOS, NIGHT_RATIOS = (0.0, 0.25, 0.5, 0.75), (0.0, 0.25, 0.5)  # a secure sum needs three
TURNS, STEPS_A_TURN = 30, 5


def devices_of(experiment: Experiment) -> list[Any]:
    """Each device's records before the test period, from the most examples to the fewest."""
    study, task = experiment.study, experiment.task
    dealt = study.partition(experiment.records, experiment.devices).values()
    records = [study.before(own, experiment.test_from) for own in dealt]
    return sorted(records, key=lambda own: -(task.offer(own).examples or 0))


def terms_for(experiment: Experiment, offer: Offer) -> Terms:
    calendar = look_up_calendar(None, offer.first, offer.last)
    return Terms(seed=0, calendar=calendar, details=experiment.task.agree({"one": offer}).details)


def steps(experiment: Experiment) -> None:
    task, records = experiment.task, devices_of(experiment)[0]
    terms = terms_for(experiment, task.offer(records))
    model, dataset = compiled(task.blueprint(terms), 0), task.dataset(records, terms)
    private = PrivateState().for_rows(dataset.rows, model.layout.private, 0).weights
    batch, engine = next(dataset.batches(rng_for(0), rng_for(0))), OnnxEngine(model.graphs)

    masks = [mask_by_magnitude(model.weights, model.layout, ratio) for ratio in STEP_RATIOS]
    kept = [prune(model.weights, model.layout, mask) for mask in masks]
    optimisers = [AdamW(each | private, task.recipe(), private, {}) for each in kept]
    # In turns, so that other work on the machine slows every ratio alike.
    turns = [[step_seconds(engine, each, batch) for each in optimisers] for _ in range(TURNS)]
    print(f"batch of {len(next(iter(batch.values())))}")
    print("| ratio | weights | step, ms | upload, kB | served file, kB |")
    for index, (ratio, mask, weights) in enumerate(zip(STEP_RATIOS, masks, kept, strict=True)):
        step = 1000 * statistics.median(turn[index] for turn in turns)
        upload = len(Update(weights, mask).pack()) / 1000
        served = len(assemble(model.graphs["release"], weights | private, {})) / 1000
        count = sum(array.size for array in weights.values())
        print(f"| {ratio:g} | {count:,} | {step:.2f} | {upload:.0f} | {served:.0f} |")


def step_seconds(engine: Engine, optimiser: AdamW, batch: Arrays) -> float:
    start = time.process_time()
    for _ in range(STEPS_A_TURN):
        optimiser.step(named(GRADIENT, engine.run("train", optimiser.weights, batch)), 1e-4)
    return (time.process_time() - start) / STEPS_A_TURN


def nights(experiment: Experiment) -> None:
    """The device with the most examples, once for each ratio, with this machine's profile."""
    records, job = devices_of(experiment)[0], experiment.job.model_copy(update={"paused": True})
    work = workload(job)
    offer = experiment.task.offer(records)
    costs = compiled(experiment.task.blueprint(terms_for(experiment, offer)), job.seed).costs
    work = replace(work, examples=offer.examples, details=offer.details, costs=costs)
    with tempfile.TemporaryDirectory() as scratch, LocalFleet(Path(scratch) / "fleet") as fleet:
        files, probed = experiment.study.write(records, Path(scratch)), probe()
        profiles = [probed.model_copy(update={"least_ratio": ratio}) for ratio in NIGHT_RATIOS]
        for index, profile in enumerate(profiles):
            (file := Path(scratch) / "profile.toml").write_text(as_toml(profile))
            fleet.add_device(f"device-{index}", job.task, files, str(file))
            fleet.start_agent(f"device-{index}")
        fleet.wait_until_connected()
        agents = [fleet.processes[home.folder].pid for home in fleet.agents.values()]
        before = list(map(cpu_seconds, agents))

        store = fleet.coordinator.store()
        jobs.add(store, job)
        night = store.add_night(job)
        assert night is not None
        with ExitStack() as watching:
            peaks = [
                watching.enter_context(PeakMemory(fleet.pid_of(name))) for name in fleet.agents
            ]
            night, _ = wait_for_night(fleet.coordinator, night.number, lambda night: None)
        assert len(night.took_part) == len(agents), night.reason

        footprint = work.footprint(0.0)
        print(f"{footprint.basis}, {job.method}, {job.rounds} rounds, {probed.gflops} GFLOPS")
        print("| ratio | MB predicted | measured | error | seconds predicted | measured | error |")
        for profile, agent, idle, peak in zip(profiles, agents, before, peaks, strict=True):
            found = fit(profile, work)
            cells = [
                *compared(found.needs.memory_mb, peak.alone_mb * 1e6 / 2**20),
                *compared(found.needs.compute_seconds, cpu_seconds(agent) - idle),
            ]
            print(f"| {found.ratio:g} | {' | '.join(cells)} |")


def compared(predicted: float, measured: float) -> Iterator[str]:
    yield from (f"{predicted:.3g}", f"{measured:.3g}", f"{predicted / measured - 1:+.0%}")


def cpu_seconds(pid: int) -> float:
    return float(
        sum(psutil.Process(pid).cpu_times()[:4])
    )  # with the night's process, once it has ended


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["steps", "nights"])
    parser.add_argument("task")
    parser.add_argument("data", type=Path, help="as for `nightfleet simulate`")
    parser.add_argument("--method")
    parser.add_argument("--devices", type=int, help="among which the data is dealt")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    given = parser.parse_args()
    settings = dict(assignment.split("=") for assignment in given.set)
    experiment = Experiment(
        given.task,
        given.method,
        settings,
        rounds=given.rounds,
        seed=0,
        devices=given.devices,
        fleet_only=True,
    )
    experiment.read(given.data, ReadOptions())
    {"steps": steps, "nights": nights}[given.what](experiment)


if __name__ == "__main__":
    main()
