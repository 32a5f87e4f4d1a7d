"""What FedSTGD costs: a real night beside its simulation, and ten times the stations.

.venv/bin/python benchmarks/exchanges.py COUNTS_FILE
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from real_night import PeakMemory, install_plain, run_night, running_fleet

from edge_agent.serving.shelf import Shelf
from nightfleet.experiment import Experiment
from nightfleet.simulation.fleet import Packet, SimulatedFleet
from nightfleet.simulation.train import run_night as simulate_night
from nightfleet_core.protocol import wire
from nightfleet_core.protocol.messages import Part
from nightfleet_core.tables.options import ReadOptions

DEVICES = 4


def real_beside_simulated(experiment: Experiment, scratch: Path) -> None:
    arguments = experiment.study, experiment.records, experiment.test_from, DEVICES
    simulate_night(experiment.job.model_copy(update={"rounds": 1}), *arguments)  # fills the cache
    started = time.perf_counter()
    _, simulated = simulate_night(experiment.job, *arguments)
    simulated_seconds = time.perf_counter() - started

    first = next(iter(simulated.served))
    with running_fleet(experiment, None, first, install_plain(scratch / "plain")) as fleet:
        with PeakMemory(fleet.pid_of(first)) as memory:
            _, seconds = run_night(fleet, experiment)
        print(f"an agent peaks at {memory}")
        real = Shelf(fleet.agents[first]).choose("traffic", None).served.weights
    print(
        f"the real night takes {seconds / simulated_seconds:.2f} times the simulated one "
        f"({seconds:.1f} s, {simulated_seconds:.1f} s)"
    )
    gap = max(np.abs(real[name] - simulated.served[first].weights[name]).max() for name in real)
    print(f"their weights differ by at most {gap:.1g}")


def cost_with_copies(experiment: Experiment, copies: int) -> float:
    """The CPU seconds of a simulated night in which each station is there so many times."""
    records, study, sizes = experiment.records, experiment.study, set()
    series = {
        f"{station}-{copy}": its
        for station, its in records.series.items()
        for copy in range(copies)
    }

    def measure(packet: Packet) -> list[float]:
        if isinstance(message := wire.decode(packet.data), Part):
            sizes.add(len(message.payload))
        return [0.0]

    started = time.process_time()
    by_device = study.partition(replace(records, series=series), DEVICES)
    held = {name: study.before(own, experiment.test_from) for name, own in by_device.items()}
    night = SimulatedFleet(held, network=measure).run_night(experiment.job)
    seconds = time.process_time() - started
    print(
        f"{len(series)} stations: {night.state} after {seconds:.0f} s of CPU; "
        f"an exchange has at most {max(sizes):,} bytes"
    )
    return seconds


def main(data: Path, scratch: Path) -> None:
    experiment = Experiment("traffic", "fedstgd", {}, rounds=None, seed=0, devices=DEVICES)
    experiment.read(data, ReadOptions())
    real_beside_simulated(experiment, scratch)
    once, tenfold = (cost_with_copies(experiment, copies) for copies in (1, 10))
    print(f"ten times the stations take {tenfold / once:.1f} times the CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
