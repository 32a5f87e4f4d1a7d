"""A tiny backbone in a folder, synthetic photos, and a fleet whose devices have real homes."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import save_file

from edge_agent.records.ingesting import ingest
from edge_agent.serving.releases import stored_release
from edge_agent.training.workplace import workplace_of
from nightfleet.simulation.fleet import SimulatedFleet
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.vision.backbones.loading import import_timm
from tests.records.homes import new_home
from tests.vision.builders import photo

# Its last kernel is large enough to be rounded, and to be read where it lies.
SMALL_RESNET = {"channels": [8, 8, 16, 176], "layers": [1, 1, 1, 1]}
INPUTS = {
    "input_size": [3, 40, 40],
    "crop_pct": 0.8,
    "interpolation": "bicubic",
    "mean": [0.3, 0.5, 0.6],
    "std": [0.2, 0.3, 0.25],
}
COLOURS = {"blue": (40, 60, 200), "green": (50, 190, 60), "red": (210, 50, 40)}


def write_backbone(folder, seed=0):
    """Its weights are random, and the network that has them is returned."""
    torch.manual_seed(seed)
    network = import_timm().create_model(
        "resnet18", num_classes=5, zero_init_last=False, **SMALL_RESNET
    )
    folder.mkdir(exist_ok=True)
    save_file(network.state_dict(), folder / "model.safetensors")
    config = {"architecture": "resnet18", "num_classes": 5, "model_args": SMALL_RESNET}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": INPUTS}))
    return network.eval()


def write_photos(folder, count, seed):
    rng = np.random.default_rng(seed)
    for number in range(count):
        name = list(COLOURS)[number % 3]
        pixels = rng.normal(COLOURS[name], 40, (72, 96, 3)).clip(0, 255).astype(np.uint8)
        photo(folder / name / f"{seed}-{number}.jpg", pixels)
    return folder


class _Counting:
    def __init__(self, engine, runs):
        self._engine, self._runs = engine, runs

    def run(self, graph, weights, arrays):
        self._runs[graph] += 1
        return self._engine.run(graph, weights, arrays)


class HomeFleet(SimulatedFleet):
    """Each of its devices counts the graphs that it runs. Its clock counts features, as seconds."""

    def __init__(self, folder, task, files):
        super().__init__(dict.fromkeys(files), network=lambda packet: [0.0])
        self.homes = {name: new_home(folder / name) for name in files}
        self.runs = {name: Counter() for name in files}
        for name, file in files.items():
            ingest(self.homes[name], task, [file], ReadOptions())
            self.restart(name)

    def restart(self, name):
        place, runs = workplace_of(self.homes[name]), self.runs[name]
        self.places[name] = replace(
            place,
            device=name,
            latency_ms=1e6,
            open_engine=lambda kit: _Counting(place.open_engine(kit), runs),
            clock=lambda: runs["features"],
        )
        self.start_agent(name)

    def computed_in_a_night(self, job, graph="features"):
        before = [runs[graph] for runs in self.runs.values()]
        self.night = self.run_night(job)
        assert self.night.state != "failed", self.night.reason
        return [runs[graph] - old for runs, old in zip(self.runs.values(), before, strict=True)]

    def served(self, name, job):
        place = self.places[name]
        return stored_release(place.store.serving()[job.name], place.blobs, place.store).served


def kept_features(home, task):
    with home.records(task) as db:
        return db.execute("SELECT count(DISTINCT key) FROM _features").fetchone()[0]
