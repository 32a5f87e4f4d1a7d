"""A feed as a network, whose graph holds the vehicles of one day."""

from collections import Counter
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.values import Array
from nightfleet_tasks.routes.conditions import DAY
from nightfleet_tasks.routes.gtfs.files import LAST_HOUR, FeedFiles
from nightfleet_tasks.routes.gtfs.stops import Stops
from nightfleet_tasks.routes.gtfs.trips import Pattern, Services, Trips
from nightfleet_tasks.routes.network import IN, OUT, Network, Node, Ride, Wait, Walk, new_graph

if TYPE_CHECKING:
    from networkx import DiGraph

_FROM, _UNTIL = -120, DAY + 720  # the minutes around a day in which its journeys may run


class Timetable(Network):
    """One who is at a stop has either just got off there, or is ready to board."""

    def __init__(self, path: Path, change_minutes: float) -> None:
        files = FeedFiles(path)
        self._stops = stops = Stops(files)
        self._services, self._trips = Services(files), Trips(files, list(stops.station_of))
        self._changes = stops.changes(change_minutes)
        self.names = stops.names
        self.notes = [f"{path.name}: {note}" for note in (*stops.notes, *self._trips.notes)]
        shared = Counter(self.names.values())
        self._ids = {name: id_ for id_, name in self.names.items() if shared[name] == 1}
        self._ids |= stops.station_of | {id_: id_ for id_ in self.names}
        self._built: tuple[date, DiGraph[Node]] | None = None

    def find(self, name: str) -> str | None:
        return self._ids.get(name)

    def graph(self, day: date) -> "DiGraph[Node]":
        first, last = self._services.first, self._services.last
        if not first <= day or (day - last).days > 1:
            raise Refusal(
                f"The timetable runs from {first} to {last}, so it says nothing of {day}. "
                "Ask about another day, or put the agency's current feed in its place."
            )
        if (built := self._built) is None or built[0] != day:
            self._built = built = day, self._build(day)
        return built[1]

    def _build(self, day: date) -> "DiGraph[Node]":
        graph, station_of = new_graph(), self._stops.station_of
        for stop, station in station_of.items():
            step = Walk(station, station)
            for node in (("ready", stop), ("off", stop)):
                graph.add_edges_from([((IN, station), node), (node, (OUT, station))], way=step)
        for (start, end), minutes in self._changes.items():
            walk = Walk(station_of[start], station_of[end], minutes)
            graph.add_edge(("off", start), ("ready", end), way=walk)
        # A trip of an earlier service day may still run, at a time past 24:00.
        days = range(-LAST_HOUR // 24, 2)
        running = {offset: self._services.on(day + timedelta(offset)) for offset in days}
        for number, (pattern, by_service) in enumerate(self._trips.runs.items()):
            runs = [
                np.concatenate(its) + DAY * offset
                for service, its in by_service.items()
                for offset in days
                if service in running[offset]
            ]
            for lane, times in enumerate(_in_lanes(np.concatenate(runs)) if runs else ()):
                self._add_lane(graph, (number, lane), pattern, times)
        return graph

    def _add_lane(self, graph: "DiGraph[Node]", lane: Node, pattern: Pattern, times: Array) -> None:
        """The node (*lane, n) is the vehicle as it leaves its nth stop."""
        stations = [self._stops.station_of[stop] for stop in pattern.stops]
        arrivals, departures = times.T
        for n, (here, there) in enumerate(pairwise(stations)):
            leaving = departures[n]
            if pattern.may_board[n]:
                graph.add_edge(
                    ("ready", pattern.stops[n]), (*lane, n), way=Wait(here, here, leaving)
                )
            if pattern.may_alight[n + 1]:
                ride = Ride(here, there, pattern.line, leaving, arrivals[n + 1])
                graph.add_edge((*lane, n), ("off", pattern.stops[n + 1]), way=ride)
            ride = Ride(here, there, pattern.line, leaving, departures[n + 1])
            graph.add_edge((*lane, n), (*lane, n + 1), way=ride)


def _in_lanes(runs: Array) -> list[Array]:
    """Split so that no vehicle catches up with another, and the next to leave is always best."""
    runs = runs[(runs[:, -1, 0] >= _FROM) & (runs[:, 0, 1] <= _UNTIL)]
    runs, lanes = runs[np.argsort(runs[:, 0, 1], kind="stable")], []
    if len(runs) and (np.diff(runs, axis=0) > 0).all():
        return [runs]
    runs = np.unique(runs, axis=0)
    while len(runs):
        is_taken, last = np.zeros(len(runs), bool), runs[0] - 1
        for index, run in enumerate(runs):
            if (run > last).all():
                is_taken[index], last = True, run
        lanes.append(runs[is_taken])
        runs = runs[~is_taken]
    return lanes
