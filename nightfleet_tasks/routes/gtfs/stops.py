"""A feed's stops, the stations that they belong to, and the changes between them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from nightfleet_core.tables.notes import quoted
from nightfleet_tasks.routes.gtfs.files import FeedFiles, known, read_whole

MOST_STOPS, MOST_CHANGES = 50_000, 500_000
NEAR_METRES = 250

_METRES_A_MINUTE = 60  # on foot, as the crow flies
_METRES_A_DEGREE = 111_200
_MOST_NEAR, _MOST_COMPARED = 8, 1000
_TIMED, _IMPOSSIBLE = 1, 3  # values of transfer_type
_NARROWED_BY = "from_route_id to_route_id from_trip_id to_trip_id"


class Stop(NamedTuple):
    """A row of stops.txt."""

    id: str
    name: str
    kind: int  # 0 for a stop or a platform, and 1 for a station
    parent: str
    latitude: float  # NaN if it is not given
    longitude: float


class Stops:
    """A stop without a parent is a station of its own."""

    def __init__(self, files: FeedFiles) -> None:
        self._files, self.notes = files, list[str]()
        optional = "stop_name location_type parent_station stop_lat stop_lon"
        self._all = dict[str, Stop]()
        for stop in files.read("stops.txt", _stop, "stop_id", optional):
            if self._all.setdefault(stop.id, stop) != stop:
                raise files.refusal(f"stops.txt has the stop_id {quoted(stop.id)} twice. Keep one.")
            if len(self._all) > MOST_STOPS:
                raise files.refusal(f"it has more than {MOST_STOPS:,} stops. Cut it to the site.")
        self.station_of = {
            stop.id: stop.parent if stop.parent in self._all else stop.id
            for stop in self._all.values()
            if stop.kind == 0
        }
        self.platforms = defaultdict[str, list[str]](list)
        for stop_id, station in self.station_of.items():
            self.platforms[station].append(stop_id)
        self.names = {station: self._all[station].name or station for station in self.platforms}

    def changes(self, change_minutes: float) -> dict[tuple[str, str], float]:
        """The minutes from getting off at one stop to being ready at another, or at the same."""
        changes: dict[tuple[str, str], float] = {}
        for pair, minutes in self._changes(change_minutes):
            if minutes is None:  # the feed only recommends it
                changes.setdefault(pair, change_minutes)
            else:
                changes[pair] = minutes
        return {pair: minutes for pair, minutes in changes.items() if minutes < math.inf}

    def _changes(self, change_minutes: float) -> Iterator[tuple[tuple[str, str], float | None]]:
        """A later rule overrides an earlier one."""
        rules: list[tuple[list[str], list[str], float | None]] = [
            ([start], [end], max(metres / _METRES_A_MINUTE, change_minutes))
            for start, end, metres in self._near_pairs()
        ]
        rules += [(its, its, change_minutes) for its in self.platforms.values()]
        rules += self._transfers()
        if sum(len(starts) * len(ends) for starts, ends, _ in rules) > MOST_CHANGES:
            raise self._files.refusal(
                f"it allows more than {MOST_CHANGES:,} changes between stops. Cut it to the site."
            )
        return ((pair, time) for starts, ends, time in rules for pair in product(starts, ends))

    def _near_pairs(self) -> Iterator[tuple[str, str, float]]:
        stops = [self._all[each] for each in self.station_of]
        # Some feeds write 0,0 for a position that they do not know.
        stops = [it for it in stops if abs(it.latitude) + abs(it.longitude) > 0]
        stops.sort(key=lambda stop: stop.latitude)
        north = _METRES_A_DEGREE * np.array([stop.latitude for stop in stops])
        east = _METRES_A_DEGREE * np.array([stop.longitude for stop in stops])
        for index, stop in enumerate(stops):
            low, high = np.searchsorted(north, north[index] + [-NEAR_METRES, NEAR_METRES])
            band = slice(max(low, index - _MOST_COMPARED), min(high, index + _MOST_COMPARED))
            across = (east[band] - east[index]) * math.cos(math.radians(stop.latitude))
            metres = np.hypot(north[band] - north[index], across)
            for other in np.argsort(metres)[: _MOST_NEAR + 1].tolist():
                if metres[other] <= NEAR_METRES:
                    yield stop.id, stops[band.start + other].id, float(metres[other])

    def _transfers(self) -> list[tuple[list[str], list[str], float | None]]:
        if not self._files.has("transfers.txt"):
            return []
        optional = f"from_stop_id to_stop_id transfer_type min_transfer_time {_NARROWED_BY}"
        rows = list(self._files.read("transfers.txt", self._transfer, "", optional))
        if unused := rows.count(None):
            self.notes.append(f"Transfers between single routes or trips are not used: {unused:,}.")
        # A rule for two platforms goes before one for their stations.
        used = sorted(filter(None, rows), key=lambda row: -row[0].kind - row[1].kind)
        return [(self._stops_in(start), self._stops_in(end), time) for start, end, time in used]

    def _transfer(
        self, start: str, end: str, type_: str, seconds: str, *narrowed_by: str
    ) -> tuple[Stop, Stop, float | None] | None:
        kind = read_whole(type_ or "0", 5)
        if any(narrowed_by) or kind > _IMPOSSIBLE:
            return None
        given = read_whole(seconds, 86_400) / 60 if seconds else None
        minutes = {_TIMED: 0, _IMPOSSIBLE: math.inf}.get(kind, given)
        return known(self._all, start, "stops.txt"), known(self._all, end, "stops.txt"), minutes

    def _stops_in(self, stop: Stop) -> list[str]:
        return [stop.id] if stop.kind == 0 else self.platforms.get(stop.id, [])


def _stop(id_: str, name: str, kind: str, parent: str, latitude: str, longitude: str) -> Stop:
    position = _degrees(latitude, 90), _degrees(longitude, 180)
    return Stop(id_, name, read_whole(kind or "0", 4), parent, *position)


def _degrees(text: str, most: int) -> float:
    try:
        degrees = float(text) if text else math.nan
    except ValueError:
        degrees = math.inf
    if abs(degrees) > most:
        raise ValueError(f"{quoted(text)} is no position in degrees, such as 52.52")
    return degrees
