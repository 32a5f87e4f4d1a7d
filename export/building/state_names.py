"""Finds how the `state_dict` of a user's module differs from the weights that devices know."""

from torch import Tensor

from export.model import Model
from export.running.parts import COUNTER, parts_of
from export.wrapped import Wrapped
from nightfleet_core.models.graphs import StateNames
from nightfleet_core.models.statistics import STATISTIC

_NETWORK = "network."


def state_names_of(model: Model) -> StateNames:
    """Those of a wrapped network, unless its wrapper learns something too."""
    parts = parts_of(model)
    is_inside = all(name.removeprefix(STATISTIC).startswith(_NETWORK) for name in parts.changing)
    module = model.network if isinstance(model, Wrapped) and is_inside else model
    names = StateNames(prefix="" if module is model else _NETWORK)
    tensors = parts.changing | parts.frozen
    known = {id(each): name for name, each in tensors.items() if name not in model.private}
    state = module.state_dict(keep_vars=True)
    saved = {
        key: known[id(each)]
        for key, each in state.items()
        if isinstance(each, Tensor) and id(each) in known
    }
    return names.with_(
        aliases={key: name for key, name in saved.items() if names.key_of(name) != key},
        unsaved=tuple(name for name in known.values() if saved.get(names.key_of(name)) != name),
        counters=tuple(key for key in state if key.endswith(COUNTER)),
    )
