"""Runs graphs on onnxruntime. No other module imports it."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import WEIGHT, GraphName
from nightfleet_core.models.onnx_file import assemble, find_danger, lacks_weights
from nightfleet_core.values import Arrays

_FATAL_ONLY = 4  # lesser faults reach us as exceptions, and would be shown twice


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


class OnnxEngine:
    """The `Engine` of devices. A graph costs no memory until its first run."""

    def __init__(
        self,
        graphs: Mapping[GraphName, bytes],
        threads: int = 1,
        frozen: Callable[[], Arrays] = dict,
    ) -> None:
        """`frozen` loads the frozen weights, of which an open graph keeps its own copy."""
        self._graphs = graphs
        self._frozen = frozen
        self._threads = threads
        self._sessions: dict[GraphName, Session] = {}

    def run(self, graph: GraphName, weights: Arrays, arrays: Arrays) -> Arrays:
        if graph not in self._sessions:
            model = self._graphs[graph]
            whole = assemble(model, self._frozen(), {}) if lacks_weights(model) else model
            self._sessions[graph] = Session(whole, self._threads)
        named = {WEIGHT + name: weight for name, weight in weights.items()}
        return self._sessions[graph].run(arrays | named)


def _open(model: bytes, threads: int) -> Any:
    # The first telemetry event is sent during the import, before any switch in the API.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    # A plan of memory for each batch size costs up to 20 MB, and saves no time.
    options.enable_mem_pattern = False
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        return onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        raise Refusal(
            f"onnxruntime {onnxruntime.__version__} cannot open the graph: {error}"
        ) from error
