"""Runs graphs on onnxruntime. No other module imports it."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from nightfleet_core import memory
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import WEIGHT, GraphName
from nightfleet_core.models.onnx_file import (
    assemble,
    find_danger,
    lacks_weights,
    readers,
    with_inputs,
)
from nightfleet_core.models.weights import prefixed
from nightfleet_core.values import Arrays

_FATAL_ONLY = 4  # lesser faults reach us as exceptions, and would be shown twice
_LARGE_WEIGHT = 2**18  # numbers
_LARGE_FILE = 2**21  # bytes
_READ_AS_THEY_LIE = {"Conv", "Gemm", "MatMul", "Gather"}

Run = Callable[[Arrays], Arrays]


class Session:
    """One graph, ready to run."""

    def __init__(self, model: bytes, threads: int = 1) -> None:
        if danger := find_danger(model):
            raise Refusal(f"The graph {danger}, so it was not opened. Compile it with nightfleet.")
        self._session = _open(model, threads)
        self._inputs = {
            port.name: np.int64 if port.type == "tensor(int64)" else np.float32
            for port in self._session.get_inputs()
        }
        self._outputs = [port.name for port in self._session.get_outputs()]

    def run(self, arrays: Arrays) -> Arrays:
        """Arrays that the graph does not take are ignored."""
        if missing := [name for name in self._inputs if name not in arrays]:
            raise Refusal(
                f"The graph takes {', '.join(missing)}, which it was not given. "
                "The task and the model must be of the same version."
            )
        feed = {name: np.asarray(arrays[name], dtype) for name, dtype in self._inputs.items()}
        try:
            results = self._session.run(self._outputs, feed)
        except Exception as error:  # onnxruntime's errors share no narrower class
            raise Refusal(f"The graph cannot run on the arrays it was given: {error}") from error
        return dict(zip(self._outputs, results, strict=True))


def opened(
    graph: bytes, load: Callable[[], Arrays], open_file: Callable[[bytes], Session] = Session
) -> Run:
    """Open a graph with the weights that it lacks, of which the large ones stay where they lie.

    Of a weight that is built in, onnxruntime keeps a copy, and makes three more while it loads.
    It is quicker for that, but least so in the late layers, which have the large weights.
    """
    file, lent = _built_in_and_lent(graph, load())
    session, is_large = open_file(file), len(file) > _LARGE_FILE
    del file
    if is_large:
        memory.give_back()
    return lambda arrays: session.run(arrays | lent)


def _built_in_and_lent(graph: bytes, weights: Arrays) -> tuple[bytes, Arrays]:
    large = {
        name: weights[name]
        for name, operators in sorted(readers(graph).items())
        if name in weights
        and weights[name].size >= _LARGE_WEIGHT
        and weights[name].dtype == np.float32
        and operators <= _READ_AS_THEY_LIE
    }
    return assemble(with_inputs(graph, large), weights, {}), prefixed(WEIGHT, large)


class OnnxEngine:
    """The `Engine` of devices. A graph costs no memory until its first run."""

    def __init__(
        self,
        graphs: Mapping[GraphName, bytes],
        threads: Mapping[GraphName, int] | None = None,
        frozen: Callable[[], Arrays] = dict,
    ) -> None:
        """A graph has one thread, unless `threads` gives it more. `frozen` loads such weights."""
        self._graphs = graphs
        self._frozen = frozen
        self._threads = threads or {}
        self._opened: dict[GraphName, Run] = {}

    def run(self, graph: GraphName, weights: Arrays, arrays: Arrays) -> Arrays:
        if graph not in self._opened:
            model = self._graphs[graph]
            open_file = partial(Session, threads=self._threads.get(graph, 1))
            self._opened[graph] = (
                opened(model, self._frozen, open_file)
                if lacks_weights(model)
                else open_file(model).run
            )
        return self._opened[graph](arrays | prefixed(WEIGHT, weights))


def load_onnxruntime() -> Any:
    # The first telemetry event is sent during the import, before any switch in the API.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def _open(model: bytes, threads: int) -> Any:
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    # A plan of memory for each batch size costs up to 20 MB, and saves a night no time.
    options.enable_mem_pattern = False
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        session = onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise Refusal(
            f"onnxruntime {onnxruntime.__version__} cannot open the graph: {error}"
        ) from error
    session._model_bytes = None  # kept for a fallback to other providers, which is off
    return session
