"""Camera nights on pretrained ResNet-18: frozen, and with all four of its stages training."""

import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from coordinator.jobs.jobs import make_job
from coordinator.records import Job
from edge_agent.records.ingesting import ingest
from export.cache import compiled
from nightfleet.local_fleet import free_ports
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.served import Served
from nightfleet_core.models.weights import prefixed
from nightfleet_core.plugins import make_task
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.terms import Terms
from nightfleet_core.values import Arrays, Json
from nightfleet_tasks.vision.backbones.fetching import files_of
from nightfleet_tasks.vision.records.images import in_natural_order
from nightfleet_tasks.vision.records.reading.photos import read_photo
from nightfleet_tasks.vision.serving.answers import answer
from nightfleet_tasks.vision.training.dataset import BATCH
from side_by_side import photos
from side_by_side.bench import OURS, QUICKEST, Bench, Figures
from side_by_side.meters import Relay, running, wait_for_port
from side_by_side.ours import Devices, Measured, fleet_of
from side_by_side.photos import Hand

BACKBONE = "resnet18.a1_in1k"
DEVICES = ("0", "1", "2")
TEST_PHOTOS = 100
DROPOUT = 0.4  # as in `BackboneModel`, which this process does not import
# Of each device, on both sides. More would only wait for each other.
THREADS = math.ceil(len(os.sched_getaffinity(0)) / len(DEVICES))
# Under every shipped profile a device prunes ResNet-18, and so does less than Flower's clients.
PROFILE = f"""description = "x86-gateway, with a second for each answer"
memory_mb = 7000
cores = {THREADS}
gflops = 25.0
uplink_kbps = 20000
round_trip_ms = 20
window_minutes = 240
latency_ms = 1000
"""


@dataclass(frozen=True)
class Form:
    name: str
    train_blocks: int
    batches: tuple[int, ...]  # of new training photos on each device, before each night
    epochs: int | None = None  # None stands for the default
    rounds: int | None = None


FORMS = (
    Form("frozen", train_blocks=0, batches=(4, 1)),
    # A step takes seconds, so a second epoch would double the measure's time.
    Form("all trains", train_blocks=4, batches=(1,), epochs=1),
)


def camera(bench: Bench) -> Figures:
    for form in FORMS:
        nights = _nights_of(bench, form)
        yield from nights.of_ours()
        yield from nights.of_flower()


@cache
def _folder_of_photos(bench: Bench) -> Path:
    return bench.photos or photos.write_synthetic(bench.folder())


@cache
def _nights_of(bench: Bench, form: Form) -> "_Nights":
    return _Nights(bench, form, _folder_of_photos(bench))


class _Nights:
    """One form's job and photos, for both sides."""

    def __init__(self, bench: Bench, form: Form, folder: Path) -> None:
        self._bench, self._form = bench, form
        settings = {"backbone": BACKBONE, "train_blocks": form.train_blocks}
        settings |= {"epochs": form.epochs} if form.epochs else {}
        self._job: Job = make_job("camera", "vision", None, settings, form.rounds, compress=True)
        self._task = make_task("vision", self._job.settings)
        pile = iter(photos.shuffled(folder / "train"))
        self._hands: list[dict[str, Hand]] = [
            {name: photos.deal(pile, count * BATCH) for name in DEVICES} for count in form.batches
        ]
        self._tests = photos.shuffled(folder / "test")[:TEST_PHOTOS]
        first = self._hands[0]
        self._classes = in_natural_order(
            each.parent.name for hand in first.values() for each in hand.training + hand.held_out
        )
        (profile := bench.folder().with_name("roomy.toml")).write_text(PROFILE)
        self._devices = Devices(
            "vision",
            DEVICES,
            lambda name, to: first[name].copy_to(to),
            bench.folder(),
            str(profile),
        )
        # As for travel, no night waits for the compiler.
        details = self._task.typical_details() | {"classes": self._classes}
        blueprint = self._task.blueprint(Terms.model_construct(details=details))
        self._model = compiled(blueprint, self._job.seed)

    def of_ours(self) -> Figures:
        bench = self._bench
        with fleet_of(self._devices, bench.folder(), bench.plain, counted=True) as ours:
            job = ours.add(self._job)
            for number, hands in enumerate(self._hands):
                for name, home in ours.fleet.agents.items():
                    if number:
                        ingest(home, "vision", hands[name].copy_to(bench.folder()), ReadOptions())
                    with home.records(self._task) as db:
                        training = np.count_nonzero(~self._task.load(db).images.held_out)
                    if training != len(self._training(name, number)):
                        raise SystemExit(
                            "The sides would train on other photos. Give all one size."
                        )
                ours.wait_until_idle()
                ran = ours.measure(job, DEVICES[0])
                said = self._classes_from(ran)
                yield from self._figures(
                    number, OURS, ran.seconds, ran.link_bytes, ran.peak_mb, said
                )

    def of_flower(self) -> Figures:
        theirs, (frozen, weights) = self._bench.flower(len(DEVICES)), self._first_weights()
        with _download_of(frozen, self._bench.folder()) as download:
            for number in range(len(self._hands)):
                address, before = f"http://127.0.0.1:{download.port}/frozen.npz", download.bytes
                details = self._for_flower(number) | {"backbone": address}
                ran = theirs.plan("camera", weights, self._job.rounds, details).quickest(measured=0)
                link_bytes, weights = ran.link_bytes + download.bytes - before, ran.weights
                said = theirs.output_of("camera_client.py", *self._tests).splitlines()
                yield from self._figures(
                    number, QUICKEST, ran.seconds, link_bytes, ran.peak_mb, said
                )

    def _figures(
        self, number: int, name: str, seconds: float, link_bytes: int, mb: float, said: list[str]
    ) -> Figures:
        night = f"a {'later' if number else 'first'} camera night, {self._form.name}"
        yield f"{night}: s", name, seconds
        yield f"{night}: MB for each device", name, link_bytes / len(DEVICES) / 1e6
        yield f"{night}: peak memory of a device, MB", name, mb
        yield f"{night}: test accuracy, %", name, photos.accuracy(said, self._tests)

    def _training(self, name: str, number: int) -> list[Path]:
        return [photo for hands in self._hands[: number + 1] for photo in hands[name].training]

    def _classes_from(self, ran: Measured) -> list[str]:
        """What the night's own weights make of the test photos, whatever a device serves."""
        model, weights, night = self._model, ran.weights, ran.night
        graph = model.graphs["release"]
        served = Served(
            1, graph, model.layout, weights, PrivateState(), night.terms, {}, model.frozen.copy
        )
        return [
            answer(served, read_photo(each.read_bytes(), large=True)).class_ for each in self._tests
        ]

    def _first_weights(self) -> tuple[Arrays, Arrays]:
        """Flower's frozen and trained ones: the backbone's file, and our untrained head."""
        file = load_file(files_of(self._task.settings.backbone).weights)
        backbone = {k: v for k, v in file.items() if v.ndim and not k.startswith("fc.")}
        stages = {k: v for k, v in backbone.items() if self._form.train_blocks and "layer" in k}
        head = {k: v for k, v in self._model.weights.items() if k.startswith(("hidden.", "head."))}
        return {k: v for k, v in backbone.items() if k not in stages}, stages | prefixed(
            "top.", head
        )

    def _for_flower(self, number: int) -> Json:
        settings, recipe = self._task.settings, self._task.recipe()
        inputs = json.loads(files_of(settings.backbone).config.read_text())["pretrained_cfg"]
        return {key: inputs[key] for key in ("mean", "std", "crop_pct")} | {
            "side": inputs["input_size"][-1],
            "photos": [list(map(str, self._training(name, number))) for name in DEVICES],
            "classes": self._classes,
            "all_trains": bool(self._form.train_blocks),
            "units": settings.units[-1],
            "dropout": DROPOUT,
            "batch": BATCH,
            "epochs": settings.epochs,
            "rate": recipe.rate * (recipe.later_rate if number else 1),
            "decay": recipe.weight_decay,
            "threads": THREADS,
        }


@contextmanager
def _download_of(frozen: Arrays, folder: Path) -> Iterator[Relay]:
    """A web server from which Flower's clients fetch the frozen weights."""
    folder.mkdir()
    np.savez(folder / "frozen.npz", **frozen)
    [port] = free_ports(1)
    command = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", folder, port]
    with running(command, folder / "log.txt"), Relay(port) as relay:
        wait_for_port(port)
        yield relay
