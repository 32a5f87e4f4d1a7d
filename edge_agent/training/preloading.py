"""What the agent and the night's process would each load, loaded once before they part.

Work done afterwards costs twice over: in what it makes, and in the shared pages that it copies.
"""

from contextlib import suppress
from importlib import import_module

from pydantic import BaseModel

from edge_agent.home.folder import Home
from nightfleet_core.models.runtime import load_onnxruntime
from nightfleet_core.plugins import import_shipped, installed
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.values import Value


def preload(home: Home) -> None:
    """It opens no database and starts no thread. A user's code is left to each night."""
    import_module("numpy.ma")  # `np.unique` would
    with suppress(ImportError):  # whoever needs it will say so
        import_shipped("method", installed("method"))
        import_shipped("task", home.task_names())
        # Not before it has run a release here: on a CPU that is too old, the import kills.
        if home.has_models():
            load_onnxruntime()
    wire.decode(wire.encode(m.Goodbye()))
    _build_schemas(Value)


def _build_schemas(base: type[BaseModel]) -> None:
    for model in base.__subclasses__():
        model.model_rebuild(raise_errors=False)
        _build_schemas(model)
