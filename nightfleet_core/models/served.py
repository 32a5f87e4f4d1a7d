"""A release as one device serves it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.runtime import Session
from nightfleet_core.terms import Terms
from nightfleet_core.values import Arrays


@dataclass(frozen=True)
class Served:
    """A release as one device serves it, with that device's private weights, ready to run."""

    release: int
    graph: bytes  # the `release` graph, which lacks its weights
    layout: Layout
    weights: Arrays
    private: PrivateState
    terms: Terms
    metadata: Mapping[str, str]
    frozen: Callable[[], Arrays] = dict  # loaded only while the file is put together

    def run(self, inputs: Arrays) -> Arrays:
        return self._session.run(inputs)

    def for_rows(self, rows: Sequence[str]) -> "Served":
        """The same release for these stations, of which some may have opened since its night."""
        if tuple(rows) == self.private.rows and self.private.weights:
            return self
        return replace(
            self, private=self.private.for_rows(rows, self.layout.private, self.terms.seed)
        )

    def file(self) -> bytes:
        """A standalone ONNX file, which needs nothing of nightfleet."""
        layout = self.layout.model_dump(mode="json")
        described = {
            "release": self.release,
            "inputs": layout["inputs"],
            "outputs": layout["outputs"],
            "calendar": self.terms.calendar.model_dump(mode="json"),
        }
        if self.private.rows:
            described["rows"] = self.private.rows
        if self.private.notes:
            described["notes"] = self.private.notes
        metadata = {key: json.dumps(value) for key, value in described.items()}
        weights = self.frozen() | self.weights | self.private.weights
        return assemble(self.graph, weights, {**metadata, **self.metadata})

    @cached_property
    def _session(self) -> Session:
        return Session(self.file())
