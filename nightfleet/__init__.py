"""Federated learning for fleets of small devices, one night at a time."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

# ruff: noqa: F401
if TYPE_CHECKING:
    from export.model import Model
    from nightfleet.api import Simulation, simulate
    from nightfleet_core.errors import Refusal
    from nightfleet_core.methods.combiner import ArrayCombiner, Combiner
    from nightfleet_core.methods.fedavg.train import FedAvg
    from nightfleet_core.methods.method import Method, MethodSettings
    from nightfleet_core.models.graphs import Port
    from nightfleet_core.study import Study
    from nightfleet_core.task import Dataset, Task
    from nightfleet_tasks.arrays.task import ArrayTask
    from nightfleet_tasks.table.task import TableTask

# Each is imported only when asked for, since an agent's install lacks what some of them need.
_MODULES = {
    "ArrayCombiner": "nightfleet_core.methods.combiner",
    "ArrayTask": "nightfleet_tasks.arrays.task",
    "Combiner": "nightfleet_core.methods.combiner",
    "Dataset": "nightfleet_core.task",
    "FedAvg": "nightfleet_core.methods.fedavg.train",
    "Method": "nightfleet_core.methods.method",
    "MethodSettings": "nightfleet_core.methods.method",
    "Model": "export.model",
    "Port": "nightfleet_core.models.graphs",
    "Refusal": "nightfleet_core.errors",
    "Simulation": "nightfleet.api",
    "Study": "nightfleet_core.study",
    "TableTask": "nightfleet_tasks.table.task",
    "Task": "nightfleet_core.task",
    "simulate": "nightfleet.api",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nightfleet' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)


def _refuse_shadows() -> None:
    """Python has one module of a name. Loading ours first would break the user's own imports."""
    for package in ("coordinator", "edge_agent", "export", "firmware_profiles"):
        if (spec := find_spec(package)) is None or spec.origin is None:
            continue
        found = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        if found.parent.resolve() != Path(__file__).parents[1].resolve():
            raise SystemExit(
                f'{found} hides the package "{package}", which is part of nightfleet. '
                f"Rename it, for example to my_{found.name}, and run again."
            )


_refuse_shadows()
