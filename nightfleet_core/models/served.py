"""A release as one device serves it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.onnx_file import in_pieces
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.runtime import Run, Session, opened
from nightfleet_core.storage.blobs import Pieces
from nightfleet_core.terms import Terms
from nightfleet_core.values import Arrays

Rule = Callable[[Arrays], Arrays]  # gives a model's outputs from its inputs, without any weights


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
    frozen: Callable[[], Arrays] = dict
    # Takes weights and inputs. With it a simulation computes features once, for all its methods.
    shortcut: Callable[[Arrays, Arrays], Arrays] | None = None
    in_place_of: "Served | None" = None  # the release's own model, if the device serves another
    rule: Rule | None = None  # which answers instead of the weights

    @property
    def as_released(self) -> "Served":
        """The model that the release names. Peers exchange under it, whatever each serves."""
        return self.in_place_of or self

    def run(self, inputs: Arrays) -> Arrays:
        if self.rule is not None:
            return self.rule(inputs)
        if self.shortcut is not None:
            return self.shortcut(self.weights | self.private.weights, inputs)
        return self._run(inputs)

    def open(self, open_file: Callable[[bytes], Session] = Session) -> Run:
        return opened(self.graph, self._all_weights, open_file)

    def for_rows(self, rows: Sequence[str]) -> "Served":
        """The same release for these stations, of which some may have opened since its night."""
        if tuple(rows) == self.private.rows and self.private.weights:
            return self
        return replace(
            self, private=self.private.for_rows(rows, self.layout.private, self.terms.seed)
        )

    def file(self) -> bytes:
        """A standalone ONNX file, which needs nothing of nightfleet."""
        return b"".join(self.file_in_pieces())

    def file_in_pieces(self) -> Pieces:
        if self.rule and self.in_place_of:  # a rule has no file of its own
            return self.in_place_of.file_in_pieces()
        layout = self.layout.model_dump(mode="json")
        described = {
            "release": self.release,
            "inputs": layout["inputs"],
            "outputs": layout["outputs"],
            "calendar": self.terms.calendar.model_dump(mode="json"),
        }
        if self.layout.preparation:
            described["preparation"] = self.layout.preparation
        if self.private.rows:
            described["rows"] = self.private.rows
        if self.private.notes:
            described["notes"] = self.private.notes
        metadata = {key: json.dumps(value) for key, value in described.items()}
        return in_pieces(self.graph, self._all_weights(), {**metadata, **self.metadata})

    def _all_weights(self) -> Arrays:
        return self.frozen() | self.weights | self.private.weights

    @cached_property
    def _run(self) -> Run:
        return self.open()
