"""Runs each setup once. What it found is kept in a file named after all that decided it."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from nightfleet.paper.setups import MIXED, Outcome, Setup, run_setup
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
class Effort:
    """How large the experiments are: in devices, rounds, seeds and images."""

    devices: int
    rounds: int
    drift_rounds: int
    seeds: int
    settings: Json


FULL = Effort(devices=40, rounds=10, drift_rounds=15, seeds=3, settings={})
QUICK = Effort(
    devices=16,
    rounds=4,
    drift_rounds=8,
    seeds=1,
    settings={"device_images": 200, "test_images": 100, "epochs": 1},
)


class Lab:
    """Holds the sets of images, and gives each setup's outcome from its file or by running it."""

    def __init__(
        self,
        data: Sequence[Path],
        folder: Path,
        effort: Effort,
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
        self.effort, self.methods = effort, methods
        self._digests = {name: _digest(images) for name, images in self.images.items()}
        self._folder, self._tell = folder, tell
        folder.mkdir(exist_ok=True)

    @property
    def first_set(self) -> str:
        return next(iter(self.images))

    def setup(self, method: str, seed: int = 0, **changes: Any) -> Setup:
        """The usual setup, on the first set of images and by rotation, with these changes."""
        dealing = {name: changes.pop(name) for name in Dealing.model_fields if name in changes}
        effort = self.effort
        usual = {
            "data": self.first_set,
            "ratios": MIXED,
            "devices": effort.devices,
            "rounds": effort.rounds,
            # In full, so that a change of a default cannot pass for the same setup.
            "settings": VisionSettings(**effort.settings).model_dump(mode="json"),
        }
        return Setup(method=method, seed=seed, dealing=Dealing(**dealing), **(usual | changes))

    def outcomes(self, method: str, **changes: Any) -> list[Outcome]:
        """The outcomes of a method's usual setup with these changes, one for each seed."""
        setups = [self.setup(method, seed, **changes) for seed in range(self.effort.seeds)]
        return sweep(lambda setup: self.once(setup, run_setup, Outcome), setups)

    def once(
        self, setup: Setup, run: Callable[[Setup, ImageSet], Found], kind: type[Found]
    ) -> Found:
        key = [
            _code_digest(),
            kind.__name__,
            self._digests[setup.data],
            setup.model_dump(mode="json"),
        ]
        path = self._folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:20]}.json"
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # then it is run again
            return kind.model_validate(json.loads(path.read_bytes())["found"])
        started = time.monotonic()
        found = run(setup, self.images[setup.data])
        kept = {"setup": key[-1], "found": found.model_dump(mode="json")}
        write_atomically(path, json.dumps(kept, indent=1).encode(), mode=0o644)
        self._tell(
            f"{setup.method} on {setup.data}, {setup.dealing.split}, to round {setup.rounds}, "
            f"seed {setup.seed}: {time.monotonic() - started:.0f} s"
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
    """A digest of the methods and the task, so that no kept result outlives a change to them."""
    digest = hashlib.sha256(VERSION.encode())
    for package in (methods_package, vision):
        for source in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
