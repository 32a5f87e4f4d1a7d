"""Federated learning for fleets of small devices, one night at a time."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nightfleet.api import Refusal, Simulation, simulate

__all__ = ["Refusal", "Simulation", "simulate"]


def __getattr__(name: str) -> Any:
    """Only when asked for, since an agent's install lacks what these import."""
    if name not in __all__:
        raise AttributeError(name)
    from nightfleet import api

    return getattr(api, name)
