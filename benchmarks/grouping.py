"""Measures what grouping costs: the figures of docs/results/mscfl.md.

    OMP_NUM_THREADS=1 python benchmarks/grouping.py FASHION_MNIST

Time is taken on a real round of 250 devices. Memory is this process's peak while the coordinator's
combiner works through 10,000 synthetic updates on disk: those of a round, and of one with drift.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from export.cache import compiled
from nightfleet.paper.experiments import TIMED_DEVICES
from nightfleet.paper.outcome_cache import FULL, Lab
from nightfleet.paper.timing import time_grouping
from nightfleet_core.methods.combiner import Lineup
from nightfleet_core.methods.groups import clustering_accuracy
from nightfleet_core.methods.mscfl.combine import GroupThenAverage
from nightfleet_core.methods.mscfl.signature import Signature, count_links
from nightfleet_core.methods.mscfl.train import MscflSettings
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.models.pruning import mask_by_magnitude, prune
from nightfleet_core.models.weights import pack
from nightfleet_core.plugins import make_task
from nightfleet_core.protocol.messages import Trained, Turn
from nightfleet_core.storage.blobs import FolderBlobs
from nightfleet_core.terms import Terms
from nightfleet_core.values import Array
from nightfleet_core.workdays import look_up_calendar
from nightfleet_tasks.vision.training.terms import UNDATED, VisionTerms

MANY, KINDS = 10_000, 4
ON_FULL_UPDATES = ("oneshot", "flhc", "flexcfl")


def measure_memory(folder: Path) -> None:
    model, blobs, rng = compiled(blueprint(), 0), FolderBlobs(folder), np.random.default_rng(0)
    untrained = blobs.put(pack(model.weights))
    combiner = GroupThenAverage(MscflSettings(), model.layout, untrained, 0, blobs)
    mask = mask_by_magnitude(model.weights, model.layout, 0.75)
    weights, links = (
        prune(model.weights, model.layout, mask),
        count_links(model.weights, model.layout),
    )
    centres = rng.normal(size=links) + rng.normal(size=(KINDS, links))

    def reply(kind: int) -> Trained:
        """About as noisy, and as far from other kinds, as on Fashion-MNIST by rotation."""
        signature = Signature(np.packbits(rng.normal(centres[kind], 0.6) > 0), noise=0.24)
        update = blobs.put(Update(weights, mask, signature.as_extras()).pack())
        return Trained(turn=Turn(1, 0, 1), update=update, examples=500)

    def combine(previous: Lineup, kinds: Array, title: str) -> Lineup:
        started = time.process_time()
        lineup = combiner.combine(previous, replies)
        seconds = time.process_time() - started
        right = clustering_accuracy(kinds.tolist(), [lineup.groups[name] for name in replies])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{MANY:,} devices, {title}: {seconds:.1f} CPU s, {right:.1%} right, peak {peak:.0f} MB"
        )
        return lineup

    kinds = rng.integers(KINDS, size=MANY)
    replies = {f"device-{number:05}": reply(kind) for number, kind in enumerate(kinds)}
    lineup = combine(Lineup(), kinds, "first round")
    kinds[:100] = (kinds[:100] + 1) % KINDS
    replies |= {name: reply(kind) for name, kind in zip(replies, kinds[:100], strict=False)}
    combine(lineup, kinds, "after 100 drifted")


def blueprint() -> Blueprint:
    form = VisionTerms(height=28, width=28, channels=1, classes=tuple("0123456789"))
    calendar = look_up_calendar(None, UNDATED, UNDATED)
    terms = Terms(seed=0, calendar=calendar, details=form.model_dump(mode="json"))
    return make_task("vision", {}).blueprint(terms)


def measure_time(data: Path, folder: Path) -> None:
    lab = Lab([data], folder, FULL, (), print)
    setup = lab.setup("mscfl", devices=TIMED_DEVICES, rounds=1)
    rows = {row.method: row for row in time_grouping(setup, lab.images[lab.first_set]).rows}
    print("| method | CPU ms | bytes for each device | grouped right |\n|---|---|---|---|")
    for row in rows.values():
        right = "" if row.clustering is None else f"{row.clustering:.2f}"
        print(f"| {row.method} | {1000 * row.seconds:.1f} | {row.device_bytes:,} | {right} |")
    lead = min(rows[method].seconds for method in ON_FULL_UPDATES) / rows["mscfl"].seconds
    print(f"mscfl is {lead:.1f} times as fast as the quickest baseline on full updates.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure what grouping costs.")
    parser.add_argument("data", type=Path, help="the folder of Fashion-MNIST")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        measure_memory(Path(folder))  # first, while the peak is its own
        measure_time(data, Path(folder))


if __name__ == "__main__":
    main()
