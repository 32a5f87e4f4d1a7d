"""Runs each trial once. What it found is kept in a file named after all that decided it."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from nightfleet.paper.trials import MIXED, Outcome, Trial, run_trial
from nightfleet.simulation.cluster import sweep
from nightfleet_core import methods as methods_package
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.study import Dealing
from nightfleet_core.values import Json, Value
from nightfleet_core.version import VERSION
from nightfleet_tasks import vision
from nightfleet_tasks.vision.evaluation.dealing import ImageSet, read_image_set
from nightfleet_tasks.vision.settings import VisionSettings

Found = TypeVar("Found", bound=Value)


@dataclass(frozen=True)
class Scale:
    devices: int
    rounds: int
    drift_rounds: int
    seeds: int
    settings: Json


FULL = Scale(devices=40, rounds=10, drift_rounds=15, seeds=3, settings={})
QUICK = Scale(
    devices=16,
    rounds=4,
    drift_rounds=8,
    seeds=1,
    settings={"device_images": 200, "test_images": 100, "epochs": 1},
)


class Lab:
    def __init__(
        self,
        data: Sequence[Path],
        folder: Path,
        scale: Scale,
        methods: Sequence[str],
        tell: Callable[[str], None],
    ) -> None:
        names = [path.resolve().name.removesuffix(".npz") for path in data]
        if twice := [name for name in names if names.count(name) > 1]:
            raise Refusal(f'Two sets of images are called "{twice[0]}". Rename or leave out one.')
        side = VisionSettings().side
        self.images: Mapping[str, ImageSet] = {
            name: read_image_set(path, side, square=True)
            for name, path in zip(names, data, strict=True)
        }
        self.scale, self.methods = scale, methods
        self._digests = {name: _digest(images) for name, images in self.images.items()}
        self._folder, self._tell = folder, tell
        folder.mkdir(exist_ok=True)

    @property
    def first_set(self) -> str:
        return next(iter(self.images))

    def trial(self, method: str, seed: int = 0, **changes: Any) -> Trial:
        """On the first set of images, by rotation, at this scale; `changes` say otherwise."""
        dealing = {name: changes.pop(name) for name in Dealing.model_fields if name in changes}
        scale = self.scale
        usual = {
            "data": self.first_set,
            "ratios": MIXED,
            "devices": scale.devices,
            "rounds": scale.rounds,
            # In full, so that a change of a default cannot pass for the same trial.
            "settings": VisionSettings(**scale.settings).model_dump(mode="json"),
        }
        return Trial(method=method, seed=seed, dealing=Dealing(**dealing), **(usual | changes))

    def outcomes(self, method: str, **changes: Any) -> list[Outcome]:
        """One for each seed."""
        trials = [self.trial(method, seed, **changes) for seed in range(self.scale.seeds)]
        return sweep(lambda trial: self.once(trial, run_trial, Outcome), trials)

    def once(
        self, trial: Trial, run: Callable[[Trial, ImageSet], Found], kind: type[Found]
    ) -> Found:
        key = [
            _code_digest(),
            kind.__name__,
            self._digests[trial.data],
            trial.model_dump(mode="json"),
        ]
        path = self._folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:20]}.json"
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # then it is run again
            return kind.model_validate(json.loads(path.read_bytes())["found"])
        started = time.monotonic()
        found = run(trial, self.images[trial.data])
        kept = {"trial": key[-1], "found": found.model_dump(mode="json")}
        write_atomically(path, json.dumps(kept, indent=1).encode(), mode=0o644)
        self._tell(
            f"{trial.method} on {trial.data}, {trial.dealing.split}, to round {trial.rounds}, "
            f"seed {trial.seed}: {time.monotonic() - started:.0f} s"
        )
        return found


def _digest(images: ImageSet) -> str:
    digest = hashlib.sha256()
    for part in (images.images, images.test):
        digest.update(part.pixels.tobytes())
        digest.update(part.labels.tobytes())
    return digest.hexdigest()


@cache
def _code_digest() -> str:
    """A kept result must not outlive a change to the methods or the task."""
    digest = hashlib.sha256(VERSION.encode())
    for package in (methods_package, vision):
        for source in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
