"""A feed's trips, gathered by the stops that they serve, and the days on which they run."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from typing import NamedTuple

import numpy as np

from nightfleet_core.tables.notes import listed
from nightfleet_core.values import Array
from nightfleet_tasks.routes.gtfs.files import (
    MOST_ROWS,
    FeedFiles,
    known,
    read_date,
    read_time,
    read_whole,
)

_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_NOT_SERVED = ("1", "2")  # never, or only for one who has phoned the agency
_CALL = np.dtype(
    [("trip", "i4"), ("order", "u4"), ("stop", "i4"), ("on", "?"), ("off", "?"), ("times", "f8", 2)]
)


class Services:
    """The days on which each service runs."""

    def __init__(self, files: FeedFiles) -> None:
        self._weekly: list[tuple[str, date, date, list[int]]] = []
        self._exceptions = defaultdict[date, dict[str, bool]](dict)
        if files.has("calendar.txt") or not files.has("calendar_dates.txt"):
            columns = f"service_id start_date end_date {_WEEKDAYS}"
            self._weekly = list(files.read("calendar.txt", _weekly, columns))
        if files.has("calendar_dates.txt"):
            columns = "service_id date exception_type"
            for service, day, runs in files.read("calendar_dates.txt", _exception, columns):
                self._exceptions[day][service] = runs
        days = [day for _, *span, _ in self._weekly for day in span]
        days += [day for day, its in self._exceptions.items() if any(its.values())]
        if not days:
            raise files.refusal("its calendar names no day of service. Fetch the whole feed.")
        self.first, self.last = min(days), max(days)

    def on(self, day: date) -> set[str]:
        runs = {
            service: first <= day <= last and weekdays[day.weekday()]
            for service, first, last, weekdays in self._weekly
        }
        return {service for service, does in (runs | self._exceptions.get(day, {})).items() if does}


def _weekly(service: str, first: str, last: str, *days: str) -> tuple[str, date, date, list[int]]:
    return service, read_date(first), read_date(last), [read_whole(day, 1) for day in days]


def _exception(service: str, day: str, kind: str) -> tuple[str, date, bool]:
    if kind not in ("1", "2"):
        raise ValueError("an exception_type is 1 or 2")
    return service, read_date(day), kind == "1"


class Pattern(NamedTuple):
    """What the trips of one line that serve the same stops have in common."""

    line: str
    stops: tuple[str, ...]
    may_board: tuple[bool, ...]
    may_alight: tuple[bool, ...]


class Trips:
    """`runs` holds, by pattern and service, arrays shaped (runs, stops, arrival and departure)."""

    def __init__(self, files: FeedFiles, stops: list[str]) -> None:
        self._files = files
        columns = "route_id", "route_short_name route_long_name"
        lines = dict(files.read("routes.txt", lambda id_, a, b: (id_, a or b or id_), *columns))

        def trip(id_: str, route: str, service: str) -> tuple[str, tuple[str, str]]:
            return id_, (known(lines, route, "routes.txt"), service)

        trips = dict(files.read("trips.txt", trip, "trip_id route_id service_id"))
        ids = list(trips)
        self._numbers = {id_: number for number, id_ in enumerate(ids)}
        starts, unusable, size = self._frequencies(), [], 0
        self.runs = defaultdict[Pattern, dict[str, list[Array]]](dict)
        for calls in self._calls(stops):
            id_, times = ids[calls["trip"][0]], _filled_in(calls["times"])
            if times is None or (calls["stop"] < 0).any():
                unusable.append(id_)
                continue
            firsts = starts.get(calls["trip"][0])
            if (size := size + len(calls) * len(firsts or [0])) > MOST_ROWS:
                raise self._too_many()
            runs = times[None] + (np.array(firsts)[:, None, None] - times[0, 1] if firsts else 0)
            (line, service), served = trips[id_], (stops[each] for each in calls["stop"].tolist())
            flags = (tuple(calls[name].tolist()) for name in ("on", "off"))
            self.runs[Pattern(line, tuple(served), *flags)].setdefault(service, []).append(runs)
        self.notes = [
            f"Trips without fixed stops or rising times are left out: {listed(unusable)}."
        ] * bool(unusable)

    def _calls(self, stops: list[str]) -> Iterator[Array]:
        """The rows of stop_times.txt, trip by trip and in order."""
        numbers = {"": -1} | {stop: number for number, stop in enumerate(stops)}

        def call(trip: str, order: str, stop: str, *rest: str) -> tuple[object, ...]:
            arrival, departure, pickup, drop_off = rest
            times = arrival or departure, departure or arrival
            return (
                known(self._numbers, trip, "trips.txt"),
                read_whole(order, 2**32 - 1),
                known(numbers, stop, "stops.txt as a stop or platform"),
                pickup not in _NOT_SERVED,
                drop_off not in _NOT_SERVED,
                [read_time(time) if time else math.nan for time in times],
            )

        needed = "trip_id stop_sequence stop_id arrival_time departure_time"
        rows = self._files.read("stop_times.txt", call, needed, "pickup_type drop_off_type")
        calls = np.fromiter(rows, _CALL)
        if not calls.size:
            raise self._files.refusal("stop_times.txt has no rows. Fetch the whole feed.")
        calls = calls[np.lexsort((calls["order"], calls["trip"]))]
        return iter(np.split(calls, np.flatnonzero(np.diff(calls["trip"])) + 1))

    def _frequencies(self) -> dict[int, list[float]]:
        """When each repeating trip leaves its first stop. A span's end is no departure."""

        def span(trip: str, start: str, end: str, seconds: str) -> tuple[int, range]:
            if not (headway := read_whole(seconds, 86_400)):
                raise ValueError("headway_secs is 0")
            first, last = (round(60 * read_time(time)) for time in (start, end))
            if last < first:
                raise ValueError("it ends before it starts; write 01:00 at night as 25:00:00")
            return known(self._numbers, trip, "trips.txt"), range(
                first, max(last, first + 1), headway
            )

        starts, count = defaultdict[int, list[float]](list), 0
        if self._files.has("frequencies.txt"):
            columns = "trip_id start_time end_time headway_secs"
            for trip, seconds in self._files.read("frequencies.txt", span, columns):
                if (count := count + len(seconds)) > MOST_ROWS:
                    raise self._too_many()
                starts[trip] += [each / 60 for each in seconds]
        return starts

    def _too_many(self) -> Exception:
        return self._files.refusal(
            f"with its frequencies it has more than {MOST_ROWS:,} stop times. Cut it to the site."
        )


def _filled_in(times: Array) -> Array | None:
    """Stops without a time are spread evenly between those with one."""
    is_blank = np.isnan(times[:, 0])
    if len(times) < 2 or is_blank[0] or is_blank[-1]:
        return None
    if is_blank.any():
        timed = np.flatnonzero(~is_blank)
        guessed = np.interp(np.flatnonzero(is_blank), timed.repeat(2), times[timed].ravel())
        times[is_blank] = guessed[:, None]
    return times if (np.diff(times.ravel()) >= 0).all() else None
