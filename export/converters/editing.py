"""Small helpers for changing and running an ONNX graph."""

from collections.abc import Collection, Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from nightfleet_core.models.graphs import Port
from nightfleet_core.models.runtime import Session
from nightfleet_core.seeds import rng_for
from nightfleet_core.values import Array, Arrays


class Editor:
    """Collects the nodes that will take the place of a graph's own."""

    def __init__(self, graph: GraphProto, prefix: str, outer: "Editor | None" = None) -> None:
        self.graph = graph
        self.nodes: list[NodeProto] = []
        self._names: Iterator[str] = outer._names if outer else (f"{prefix}/{n}" for n in count())
        self._constants = {each.name: each for each in graph.initializer}
        self._outer = outer

    def op(self, kind: str, *inputs: str, into: str | None = None, **attributes: Any) -> str:
        name = into or next(self._names)
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: str = "float32") -> str:
        name = next(self._names)
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def value_of(self, name: str) -> Array | None:
        """None unless it is a constant."""
        if name in self._constants:
            return numpy_helper.to_array(self._constants[name])
        return self._outer.value_of(name) if self._outer else None

    def finish(self) -> None:
        keep_only(self.graph, self.nodes)


def inner_graphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def read_by(node: NodeProto) -> set[str]:
    """With what its inner graphs take from outside."""
    read = set(node.input)
    for graph in inner_graphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for each in graph.node for name in each.output)
        read.update(name for each in graph.node for name in read_by(each) - own)
    return read - {""}


def keep_only(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Make these the graph's nodes, and drop whatever no output needs."""
    read, kept = {port.name for port in graph.output}, []
    for node in reversed(list(nodes)):
        if read.intersection(node.output):
            kept.append(NodeProto.FromString(node.SerializeToString()))
            read |= read_by(node)
    del graph.node[:]
    graph.node.extend(reversed(kept))
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in read:
            del graph.initializer[place]


def values_in(model: ModelProto, names: Collection[str], examples: Arrays) -> Arrays:
    """What these inner values are in one run."""
    if not names:
        return {}
    probe = ModelProto.FromString(model.SerializeToString())
    del probe.graph.output[:]
    probe.graph.output.extend(ValueInfoProto(name=name) for name in sorted(names))
    keep_only(probe.graph, probe.graph.node)
    return Session(probe.SerializeToString()).run(examples)


def examples_for(ports: dict[str, Port], batch: int) -> Arrays:
    """Random inputs. Any other free axis has one row, as a file without private weights does."""
    rng, examples = rng_for("examples"), {}
    for name, port in ports.items():
        shape = [batch if n == "batch" else 1 if isinstance(n, str) else n for n in port.shape]
        drawn = rng.integers(port.ids, size=shape) if port.ids else rng.random(shape)
        examples[name] = drawn.astype(port.dtype)
    return examples
