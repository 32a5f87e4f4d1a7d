"""Weights under the names of the user's own torch module, on their way in and out."""

import shlex
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Compiled, StateNames
from nightfleet_core.values import Array, Arrays

_WRAPPERS = ("module.", "_orig_mod.")  # which DataParallel and torch.compile put before each name


def as_state_dict(weights: Arrays, names: StateNames) -> Arrays:
    """Shared and frozen weights, as the module's `load_state_dict` takes them."""
    counters = {key: np.zeros((), np.int64) for key in names.counters}
    return {key: weights[name] for key, name in _keys(weights, names).items()} | counters


def started_from(model: Compiled, state: Arrays, without: Collection[str], file: str) -> Compiled:
    """The model with a checkpoint's weights, but for the parts that it goes `without`."""
    names, own = model.layout.state, model.weights | model.frozen
    keys = _keys(own, names)
    state = _unwrapped(state, keys, names)
    for part in without:
        if not any(_is_in(key, [part]) for key in (*keys, *state)):
            raise Refusal(f'Neither {file} nor the model has a part "{part}" to start without.')
    ignored = {*names.counters, *(each.removeprefix(names.prefix) for each in model.layout.private)}
    state = {k: v for k, v in state.items() if k not in ignored and not _is_in(k, without)}
    _check_names(state, keys, without, file)

    taken: Arrays = {}
    for key, array in state.items():
        name = keys[key]
        if flaw := _find_flaw(array, own[name], is_frozen=name in model.frozen):
            raise Refusal(
                f"{key} in {file} {flaw}. Give another checkpoint, or leave that part as it is "
                f"built: --start-without {shlex.quote(key.rpartition('.')[0] or key)}"
            )
        if not np.array_equal(taken.setdefault(name, array), array):
            raise Refusal(f"The model ties {key} to another weight, from which {file} differs.")
    weights, frozen = (
        {name: taken.get(name, array).astype(array.dtype) for name, array in part.items()}
        for part in (model.weights, model.frozen)
    )
    return replace(model, weights=weights, frozen=frozen)


def _keys(weights: Iterable[str], names: StateNames) -> dict[str, str]:
    """For each key of the state dict, the name of its weight."""
    saved = (name for name in weights if name not in names.unsaved)
    return {names.key_of(name): name for name in saved} | names.aliases


def _unwrapped(state: Arrays, keys: Collection[str], names: StateNames) -> Arrays:
    """Earlier versions exported the names that devices use, so those are taken too."""
    # Either wrapper may lie inside the other.
    for prefix in (*_WRAPPERS, *_WRAPPERS, names.prefix):
        if not any(key in keys for key in state):
            state = {key.removeprefix(prefix): array for key, array in state.items()}
    return state


def _is_in(key: str, parts: Iterable[str]) -> bool:
    return any(key == part or key.startswith(f"{part}.") for part in parts)


def _check_names(state: Arrays, keys: dict[str, str], without: Collection[str], file: str) -> None:
    # Of tied weights one is enough, since `safetensors.torch.save_model` keeps only one.
    settled = {name for key, name in keys.items() if key in state or _is_in(key, without)}
    faults = {
        "It lacks": [key for key, name in keys.items() if name not in settled],
        "The model lacks": [key for key in state if key not in keys],
    }
    if found := [f"{fault} {_some(wrong)}." for fault, wrong in faults.items() if wrong]:
        raise Refusal(
            f"{file} does not fit the model. {' '.join(found)} Save the state_dict() of the same "
            "module, or name each part that is to stay as it is built: --start-without PART"
        )
    if not state:
        raise Refusal(f"--start-without leaves nothing of {file}. Name fewer parts.")


def _some(keys: list[str]) -> str:
    shown = ", ".join(sorted(keys)[:3])
    return shown if len(keys) <= 3 else f"{shown} and {len(keys) - 3:,} more"


def _find_flaw(array: Array, like: Array, *, is_frozen: bool) -> str | None:
    if array.shape != like.shape:
        return f"has the shape {array.shape}, and the model's has {like.shape}"
    if (array.dtype.kind == "f") != (like.dtype.kind == "f"):
        return f"is {array.dtype}, and the model's is {like.dtype}"
    # A frozen attention mask may hold infinities.
    if np.isnan(array).any() or not (is_frozen or np.isfinite(array).all()):
        return "is not finite"
    return None
