"""Reads and completes ONNX files on a device, which lacks the `onnx` package.

An ONNX file is one protobuf message. The field numbers here are those of onnx.proto.
"""

from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np

from nightfleet_core import memory
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import WEIGHT
from nightfleet_core.models.rounding import STEPS, rounded
from nightfleet_core.values import Array, Arrays

_MODEL_GRAPH, _MODEL_METADATA = 7, 14
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_INPUT, _PORT_NAME = 1, 5, 11, 1
_PORT_TYPE, _TYPE_TENSOR, _TYPE_ELEMENT, _TYPE_SHAPE, _SHAPE_AXIS, _AXIS_LENGTH = 2, 1, 1, 2, 1, 1
_NODE_INPUT, _NODE_OPERATOR, _NODE_ATTRIBUTE, _NODE_DOMAIN = 1, 4, 5, 7
_ATTRIBUTE_INTEGER, _ATTRIBUTE_NOTE = 3, 13
_STANDARD_DOMAINS = (memoryview(b""), memoryview(b"ai.onnx"))
_TENSOR_DIMS, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_BYTES, _TENSOR_LOCATION = 1, 2, 8, 9, 14
_ENTRY_KEY, _ENTRY_VALUE = 1, 2
_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9}

# Starts the note on an attribute that is a pruned width, such as a depthwise layer's `group`.
# The note goes on with the axis and the name of a weight that has this width.
WIDTH_OF = "nightfleet: the length of axis "

_Pieces = list[bytes | memoryview]

_VARINT, _SIZED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}

# Every way from a model down to a tensor: for each kind of message, the kinds in its fields.
_HOLDS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}

_DAMAGED = "This is not an ONNX graph, or it is cut short. Fetch or compile it again."


def assemble(release_graph: bytes, weights: Arrays, metadata: Mapping[str, str]) -> bytes:
    """Join a graph, the weights that it reads but does not take, and a description into a file."""
    return b"".join(in_pieces(release_graph, weights, metadata))


def in_pieces(release_graph: bytes, weights: Arrays, metadata: Mapping[str, str]) -> _Pieces:
    """The file of `assemble`, with each weight still where it lies."""
    graph = b"".join(_messages(memoryview(release_graph), _MODEL_GRAPH))
    if not graph:
        raise Refusal(_DAMAGED)
    # onnxruntime warns of a weight that nothing reads, so only those that are read go in.
    needed = sorted(_weights_lacking(memoryview(graph)))
    kernels = sorted(_weights_lacking(memoryview(graph), STEPS))
    if missing := [name for name in (*needed, *kernels) if name not in weights]:
        raise Refusal(
            f"The release lacks weights that its graph needs: {', '.join(missing)}. "
            "The weights and the graph must come from the same model."
        )
    if WIDTH_OF.encode() in graph:
        graph = _with_widths(memoryview(graph), weights)
    arrays = {WEIGHT + name: weights[name] for name in needed}
    for name in kernels:
        arrays |= rounded(name, weights[name])
        memory.unmap_pages(weights[name])  # or all kernels would be in memory in both forms
    tensors = (_nested(_GRAPH_INITIALIZER, _tensor(*each)) for each in arrays.items())
    header = (
        _field(number, value)
        for number, value in _fields(memoryview(release_graph))
        if number != _MODEL_GRAPH
    )
    entries = (
        _field(_MODEL_METADATA, _field(_ENTRY_KEY, key) + _field(_ENTRY_VALUE, value))
        for key, value in sorted(metadata.items())
    )
    return [*header, *_nested(_MODEL_GRAPH, [graph, *chain(*tensors)]), *entries]


def with_inputs(model: bytes, weights: Arrays) -> bytes:
    """The graph takes these weights as inputs. Protobuf merges a field that comes twice."""
    ports = (_field(_GRAPH_INPUT, _port(WEIGHT + name, each)) for name, each in weights.items())
    return model + _field(_MODEL_GRAPH, b"".join(ports))


def readers(model: bytes) -> dict[str, set[str]]:
    """For each weight that the graph lacks, the operators that read it."""
    graph = memoryview(b"".join(_messages(memoryview(model), _MODEL_GRAPH)))
    found: dict[str, set[str]] = {name: set() for name in _weights_lacking(graph)}
    for node in _messages(graph, _GRAPH_NODE):
        for name in _texts(node, _NODE_INPUT):
            if name.startswith(WEIGHT):
                found.get(name.removeprefix(WEIGHT), set()).update(_texts(node, _NODE_OPERATOR))
    return found


def lacks_weights(model: bytes) -> bool:
    graphs = _messages(memoryview(model), _MODEL_GRAPH)
    return any(_weights_lacking(graph) or _weights_lacking(graph, STEPS) for graph in graphs)


def find_danger(model: bytes) -> str | None:
    """What the model holds that a signature on it would not cover, if anything."""
    pending = [("model", memoryview(model))]
    while pending:
        kind, message = pending.pop()
        for number, value in _fields(message):
            if kind == "tensor" and number == _TENSOR_LOCATION and value != 0:
                return "reads its numbers from other files"
            if kind == "node" and number == _NODE_DOMAIN and value not in _STANDARD_DOMAINS:
                return "has an operator that is not one of ONNX's own"
            if number in _HOLDS[kind] and isinstance(value, memoryview):
                pending.append((_HOLDS[kind][number], value))
    return None


def _weights_lacking(graph: memoryview, prefix: str = WEIGHT) -> set[str]:
    def names(part: int, field: int) -> set[str]:
        return {name for each in _messages(graph, part) for name in _texts(each, field)}

    lacking = names(_GRAPH_NODE, _NODE_INPUT) - names(_GRAPH_INPUT, _PORT_NAME)
    return {name.removeprefix(prefix) for name in lacking if name.startswith(prefix)}


def _with_widths(
    message: memoryview, weights: Arrays, path: tuple[int, ...] = (_GRAPH_NODE, _NODE_ATTRIBUTE)
) -> bytes:
    if not path:
        note = str(b"".join(_messages(message, _ATTRIBUTE_NOTE)), "utf-8", "replace")
        axis, _, weight = note.removeprefix(WIDTH_OF).partition(f" of {WEIGHT}")
        if weight not in weights:
            raise Refusal(_DAMAGED)
        # Of a field that comes twice, the last counts.
        return bytes(message) + _field(_ATTRIBUTE_INTEGER, weights[weight].shape[int(axis)])
    return b"".join(
        _field(number, _with_widths(value, weights, path[1:]))
        if number == path[0] and isinstance(value, memoryview) and WIDTH_OF.encode() in bytes(value)
        else _field(number, value)
        for number, value in _fields(message)
    )


def _texts(message: memoryview, field: int) -> Iterator[str]:
    return (str(text, "utf-8", "replace") for text in _messages(message, field))


def _port(name: str, array: Array) -> bytes:
    axes = b"".join(_field(_SHAPE_AXIS, _field(_AXIS_LENGTH, length)) for length in array.shape)
    tensor = _field(_TYPE_ELEMENT, _TYPES[array.dtype.name]) + _field(_TYPE_SHAPE, axes)
    return _field(_PORT_NAME, name) + _field(_PORT_TYPE, _field(_TYPE_TENSOR, tensor))


def _tensor(name: str, array: Array) -> _Pieces:
    dtype = array.dtype.name if array.dtype.name in _TYPES else "float32"
    numbers = np.ascontiguousarray(array, np.dtype(dtype).newbyteorder("<"))
    return [
        *(_field(_TENSOR_DIMS, length) for length in array.shape),
        _field(_TENSOR_TYPE, _TYPES[dtype]),
        _field(_TENSOR_NAME, name),
        *_nested(_TENSOR_BYTES, [numbers.reshape(-1).view(np.uint8).data]),
    ]


def _nested(number: int, pieces: _Pieces) -> _Pieces:
    """A field in pieces, so that weights are copied only once, when all is joined."""
    return [_varint(number << 3 | _SIZED) + _varint(sum(map(len, pieces))), *pieces]


def _field(number: int, value: int | str | bytes | memoryview) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | _SIZED) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def _messages(message: memoryview, wanted: int) -> Iterator[memoryview]:
    for number, value in _fields(message):
        if number == wanted and isinstance(value, memoryview):
            yield value


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    """Each field's number and value. Fields of fixed width hold nothing we need."""
    at = 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        number, encoding = tag >> 3, tag & 7
        if encoding == _VARINT:
            value, at = _read_varint(message, at)
            yield number, value
        elif encoding == _SIZED:
            size, start = _read_varint(message, at)
            at = start + size
            yield number, message[start:at]
        elif encoding in _FIXED_WIDTHS:
            at += _FIXED_WIDTHS[encoding]
        else:
            raise Refusal(_DAMAGED)
    if at > len(message):
        raise Refusal(_DAMAGED)


def _read_varint(message: memoryview, at: int) -> tuple[int, int]:
    if at < len(message) and message[at] < 0x80:  # nearly all are, and the loop is slow
        return message[at], at + 1
    number = 0
    for index, byte in enumerate(message[at : at + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    raise Refusal(_DAMAGED)
