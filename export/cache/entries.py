"""The files of the cache. Each holds named arrays, behind a digest that reveals damage."""

import hashlib
from pathlib import Path
from typing import get_args

import numpy as np
from safetensors import numpy as safetensors

from nightfleet_core.errors import Refusal
from nightfleet_core.models.costs import Costs
from nightfleet_core.models.graphs import Compiled, GraphName, Layout
from nightfleet_core.models.weights import named, prefixed
from nightfleet_core.values import Arrays

_DIGEST_BYTES = 32
_LAYOUT, _COSTS, _SHARED, _FROZEN = "layout", "costs", "shared/", "frozen/"


class CacheEntry:
    """One blueprint's folder in the cache: its graphs, and its initial weights for each seed."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder = folder
        self._graphs = folder / "graphs"
        self._weights = folder / f"weights-{seed}"
        self._outside = folder / "outside"  # the model's digest, if its builder reads any data

    @property
    def may_be_stale(self) -> bool:
        return self._outside.exists()

    def note_outside_data(self, digest: str) -> None:
        """Drop the graphs if the model is not what they were compiled from."""
        stamp = {digest: np.zeros(0, np.uint8)}
        if (_read(self._outside) or {}).keys() != stamp.keys():
            self._graphs.unlink(missing_ok=True)
            _write(self._outside, stamp)

    def load(self) -> Compiled | None:
        """None if a part is missing or damaged."""
        parts, weights = _read(self._graphs), _read(self._weights)
        if parts is None or weights is None:
            return None
        layout = Layout.model_validate_json(parts.pop(_LAYOUT).tobytes())
        costs = Costs.model_validate_json(parts.pop(_COSTS).tobytes())
        graphs = {name: parts[name].tobytes() for name in get_args(GraphName) if name in parts}
        weights = dict(sorted(weights.items()))
        return Compiled(layout, graphs, named(_SHARED, weights), named(_FROZEN, weights), costs)

    def has_graphs(self) -> bool:
        return _read(self._graphs) is not None

    def save_graphs(self, model: Compiled) -> None:
        described = {_LAYOUT: model.layout, _COSTS: model.costs}
        parts = [(name, each.model_dump_json().encode()) for name, each in described.items()]
        parts += model.graphs.items()
        _write(self._graphs, {name: np.frombuffer(part, np.uint8) for name, part in parts})

    def save_weights(self, shared: Arrays, frozen: Arrays) -> None:
        _write(self._weights, prefixed(_SHARED, shared) | prefixed(_FROZEN, frozen))


def _read(file: Path) -> Arrays | None:
    try:
        stored = file.read_bytes()
    except OSError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return safetensors.load(content) if hashlib.sha256(content).digest() == digest else None


def _write(file: Path, arrays: Arrays) -> None:
    # Writers hold the folder's lock, so one name serves them all and a killed one leaves no pile.
    content, unfinished = safetensors.save(arrays), file.with_name("unfinished")
    try:
        unfinished.write_bytes(hashlib.sha256(content).digest() + content)
        unfinished.replace(file)
    except OSError as error:
        raise Refusal(
            f"{file} cannot be written ({error.strerror}). "
            "Make room there, or set NIGHTFLEET_CACHE to another folder."
        ) from error
