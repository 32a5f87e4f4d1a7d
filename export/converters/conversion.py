"""Applies what `release export` was asked for, and holds the result against the plain file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import ModelProto

from export.converters.editing import Editor, examples_for, inner_graphs
from export.converters.folding import fix_batch, fold_constants
from export.converters.opsets import lower_opset
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.runtime import Session
from nightfleet_core.models.scaling import PortScale
from nightfleet_core.values import Arrays

MOST_NUMBERS = 2**26  # in a fixed batch of inputs, since the file is tried on one
_TOLERANCE = 1e-3  # of the largest output


@dataclass(frozen=True)
class Conversion:
    """How a release's file is to be rewritten."""

    batch: int | None = None
    opset: int | None = None
    scales: Mapping[str, PortScale] | None = None  # by input or output

    def applied_to(self, plain: bytes, layout: Layout) -> bytes:
        if self.batch is None and self.opset is None and not self.scales:
            return plain
        size = sum(each.size for each in examples_for(layout.inputs, 1).values())
        if self.batch and self.batch * size > MOST_NUMBERS:
            raise Refusal(f"This model takes a --batch of at most {MOST_NUMBERS // size:,}.")
        model, examples = onnx.load_from_string(plain), examples_for(layout.inputs, self.batch or 3)
        if self.batch:
            fix_batch(model, self.batch)
        fold_constants(model, examples)
        _fold_scales(model, self.scales or {})
        if self.opset:
            lower_opset(model, self.opset, examples)
        self._describe(model)
        _name_nodes(model.graph, "")
        try:
            model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
            onnx.checker.check_model(model)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise Refusal(f"The model cannot be written that way: {error}") from error
        self._check(converted := bytes(model.SerializeToString()), plain, examples)
        return converted

    def _describe(self, model: ModelProto) -> None:
        for entry in model.metadata_props:
            if entry.key in ("inputs", "outputs"):
                ports = json.loads(entry.value)
                for name, port in ports.items():
                    port["shape"] = [
                        (self.batch or n) if n == "batch" else n for n in port["shape"]
                    ]
                    if scale := (self.scales or {}).get(name):
                        port["meaning"] = scale.meaning
                entry.value = json.dumps(ports)
            elif entry.key in ("means", "spreads") and self.scales:
                entry.key = f"folded_{entry.key}"  # so that no program scales a second time

    def _check(self, converted: bytes, plain: bytes, examples: Arrays) -> None:
        scales = self.scales or {}
        raw = {k: scales[k].undone(v) if k in scales else v for k, v in examples.items()}
        scaled = {k: scales[k].done(v) if k in scales else v for k, v in raw.items()}
        found = Session(converted).run(raw)
        for name, wanted in Session(plain).run(scaled).items():
            margin = _TOLERANCE * np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)).max() + 1e-6
            if name in scales:
                wanted, margin = scales[name].undone(wanted), margin * scales[name].spreads
            is_alike = found[name].shape == wanted.shape
            if not (is_alike and np.isclose(found[name], wanted, 1e-6, margin, True).all()):
                raise Refusal(
                    f"Written that way, the model gives another `{name}`. Nothing was written. "
                    "Export it with fewer options."
                )


def _fold_scales(model: ModelProto, scales: Mapping[str, PortScale]) -> None:
    graph = model.graph
    e, inner = Editor(graph, "scaling"), {name: f"scaled/{name}" for name in scales}
    for name in (port.name for port in graph.input if port.name in scales):
        scale = scales[name]
        centred = e.op("Sub", name, e.constant(scale.means))
        into = "" if scale.farthest else inner[name]
        scaled = e.op("Mul", centred, e.constant(scale.factors), into=into)
        if scale.farthest:
            limits = e.constant(-scale.farthest), e.constant(scale.farthest)
            e.op("Clip", scaled, *limits, into=inner[name])
    _rename(graph, inner)
    e.nodes.extend(graph.node)
    for name in (port.name for port in graph.output if port.name in scales):
        spread = e.op("Mul", inner[name], e.constant(scales[name].spreads))
        e.op("Add", spread, e.constant(scales[name].means), into=name)
    e.finish()


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for inner in inner_graphs(node):
            _rename(inner, names)


def _name_nodes(graph: onnx.GraphProto, within: str) -> None:
    """Converters tell nodes apart by their names."""
    for place, node in enumerate(graph.node):
        node.name = f"{within}{node.op_type}_{place}"
        for number, inner in enumerate(inner_graphs(node)):
            _name_nodes(inner, f"{node.name}_{number}_")
