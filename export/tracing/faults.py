"""Puts what went wrong in building or tracing a model into one line for its author."""

import traceback

from export.tracing.origin import origin_in
from nightfleet_core.errors import Refusal

_ON_VALUES = ("DataDependent", "DynamicOutputShape", "PendingUnbacked", "GuardOnData")
NO_VALUES = (
    "its steps or its shapes depend on a tensor's values, which a graph cannot follow. "
    "Use torch.where or a mask in place of `if`, `.item()` or `.numpy()`."
)


def explain(error: Exception) -> str:
    kind, said = type(error).__name__, str(error).partition("\n")[0]
    notes = getattr(error, "__notes__", [])
    if kind.startswith(_ON_VALUES) or ".numpy() is not supported" in said:
        cause, notes = NO_VALUES, []
    else:
        cause = str(error) if isinstance(error, Refusal) else f"{kind}: {said.rstrip('.')}."
    origin = origin_in(reversed(list(traceback.walk_tb(error.__traceback__))))
    return " ".join(" ".join([cause, *notes, origin]).split())
