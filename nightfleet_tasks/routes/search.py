"""Finds one journey through a graph whose costs depend on the time of day."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from nightfleet_tasks.routes.conditions import Conditions
from nightfleet_tasks.routes.network import IN, OUT, Link, Node, Ride, Wait, Way

if TYPE_CHECKING:
    from networkx import DiGraph

Section = tuple[str, str, str]  # from, to, and on which line

CLOSED_MINUTES = 10_000  # what a closed way costs, so that it is taken only if there is no other

_PER_BOARDING = 1e-4  # minutes, so that of two equal journeys the one with fewer changes wins
_AVOIDED = 3  # times its cost
_SPARE_MINUTES = 1  # on the first platform


class Step(NamedTuple):
    """A way, and when it is entered and left."""

    way: Way
    start: float
    end: float


@dataclass(frozen=True)
class Journey:
    """Ways taken from a time on, under some conditions."""

    steps: list[Step]
    crowded_minutes: float  # each minute times its crowding
    closed: tuple[str, ...]  # the stations that are closed when it needs them

    @property
    def leave(self) -> float:
        return self.steps[0].start

    @property
    def minutes(self) -> float:
        return self.steps[-1].end - self.leave

    @property
    def ways(self) -> list[Way]:
        return [step.way for step in self.steps]

    @property
    def sections(self) -> tuple[Section, ...]:
        return tuple(filter(None, map(_section, self.ways)))


def follow(ways: Sequence[Way], leave: float, conditions: Conditions) -> Journey:
    """Nobody need wait long for the first vehicle, so the journey may start after `leave`."""
    steps = _steps(ways, leave, conditions)
    wait = next((step.end - step.start for step in steps if isinstance(step.way, Wait)), 0)
    if wait > _SPARE_MINUTES:
        steps = _steps(ways, leave + math.floor(wait - _SPARE_MINUTES), conditions)
    crowded = sum(_crowded_minutes(*step, conditions) for step in steps)
    closed = (its for step in steps for its in step.way.closed_at(step.start, conditions))
    return Journey(steps, crowded, tuple(dict.fromkeys(closed)))


def search(
    graph: "DiGraph[Node]",
    ends: tuple[str, str],
    leave: float,
    conditions: Conditions,
    crowding_weight: float = 0,
    avoid: Collection[Section] = (),
) -> list[Way] | None:
    """The ways of least cost between two stations, or None if there are none.

    Dijkstra's algorithm leaves a node only once its cost is final, so the time of arrival there is
    known by then. That finds the earliest arrival exactly. With crowding it is a close guess, as a
    dearer way to a node may come at a better time.
    """
    import networkx

    source, target = (IN, ends[0]), (OUT, ends[1])
    reached: dict[Node, tuple[float, float]] = {source: (0, leave)}  # the cost and the clock
    has_closures = conditions.has_closures

    def cost_of(start: Node, end: Node, edge: dict[str, Any]) -> float | None:
        way, (so_far, clock) = edge["way"], reached[start]
        if (arrival := way.arrival(clock, conditions)) == math.inf:
            return None
        cost: float = arrival - clock + _PER_BOARDING * (type(way) is Wait)
        if crowding_weight:
            cost += crowding_weight * _crowded_minutes(way, clock, arrival, conditions)
        if avoid and _section(way) in avoid:
            cost *= _AVOIDED
        if has_closures:
            cost += CLOSED_MINUTES * len(way.closed_at(clock, conditions))
        if end not in reached or so_far + cost < reached[end][0]:
            reached[end] = so_far + cost, arrival
        return cost

    try:
        path = networkx.dijkstra_path(graph, source, target, cost_of)
    except networkx.NetworkXNoPath:
        return None
    return [graph.edges[edge]["way"] for edge in pairwise(path)]


def _steps(ways: Sequence[Way], clock: float, conditions: Conditions) -> list[Step]:
    steps = []
    for way in ways:
        steps.append(Step(way, clock, clock := way.arrival(clock, conditions)))
    return steps


def _crowded_minutes(way: Way, start: float, end: float, conditions: Conditions) -> float:
    return (end - start) * conditions.crowding(way.points, (start + end) / 2) if end > start else 0


def _section(way: Way) -> Section | None:
    return (way.start, way.end, way.line) if isinstance(way, Link | Ride) else None
