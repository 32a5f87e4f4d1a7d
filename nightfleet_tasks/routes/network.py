"""A site's network as a graph, each of whose edges says when one who enters it will arrive."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any

from nightfleet_core.errors import Refusal
from nightfleet_core.values import Array
from nightfleet_tasks.routes.conditions import Conditions

if TYPE_CHECKING:
    from networkx import DiGraph

IN, OUT = "in", "out"  # a journey runs from the node (IN, station) to the node (OUT, station)

Node = tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Way(ABC):
    """An edge, from one station to another or within one. It is the edge's attribute `way`."""

    start: str
    end: str

    @abstractmethod
    def arrival(self, clock: float, conditions: Conditions) -> float:
        """In minutes since midnight, like `clock`. It is infinite after the day's last vehicle."""

    @property
    def points(self) -> tuple[str, ...]:
        """The stations whose forecasts hold for it."""
        return self.start, self.end

    def closed_at(self, clock: float, conditions: Conditions) -> list[str]:
        return [point for point in self.points if conditions.is_closed(point, clock)]


@dataclass(frozen=True, slots=True)
class Walk(Way):
    """To another station, or between the platforms of one."""

    minutes: float = 0

    def arrival(self, clock: float, conditions: Conditions) -> float:
        return clock + self.minutes


@dataclass(frozen=True, slots=True)
class Link(Way):
    """A road or a track that can be entered at any time."""

    line: str
    minutes: float
    speed: float | None = None  # at which `minutes` hold
    sensor: str | None = None

    def arrival(self, clock: float, conditions: Conditions) -> float:
        return clock + self.minutes * conditions.slowdown(self.points, clock, self.speed)

    @property
    def points(self) -> tuple[str, ...]:
        return (self.sensor,) if self.sensor else (self.start, self.end)


@dataclass(frozen=True, slots=True, eq=False)
class Wait(Way):
    """For the next of a line's vehicles."""

    departures: Array

    def arrival(self, clock: float, conditions: Conditions) -> float:
        run = bisect_left(self.departures, clock)
        return float(self.departures[run]) if run < len(self.departures) else math.inf


@dataclass(frozen=True, slots=True, eq=False)
class Ride(Way):
    """To a line's next stop. It is entered at a departure, which tells the vehicle."""

    line: str
    departures: Array
    arrivals: Array

    def arrival(self, clock: float, conditions: Conditions) -> float:
        return float(self.arrivals[bisect_left(self.departures, clock)])

    def closed_at(self, clock: float, conditions: Conditions) -> list[str]:
        """Vehicles run through a closed station."""
        return []


class Network(ABC):
    """Stations, and the ways between them."""

    names: dict[str, str]  # by station, as people know it
    notes: list[str]  # what of the file is not used

    @abstractmethod
    def find(self, name: str) -> str | None:
        """The station, or the sensor, that goes by this id or name."""

    @abstractmethod
    def graph(self, day: date) -> "DiGraph[Node]": ...


def new_graph() -> "DiGraph[Node]":
    try:
        import networkx
    except ImportError as error:
        raise Refusal(
            "Routes need networkx, which a plain agent lacks. All other questions still work. "
            'From the source of nightfleet, install it with: pip install ".[routes]"'
        ) from error
    return networkx.DiGraph()
