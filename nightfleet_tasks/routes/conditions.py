"""Turns the traffic task's forecasts into how slow and how crowded each station will be."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.channel_kinds import Kind, kind_of
from nightfleet_tasks.traffic.serving.questions import Forecast

DAY = 1440  # minutes

_EPOCH = datetime(1970, 1, 1)
_BEFORE, _AFTER = 120, 360  # minutes around the wished time; outside them, the edge holds
_SLOWEST = 20  # times a link's own minutes, so that a forecast of standstill has a cost
_BUSY_QUANTILE = 0.95
_SHOWS_FREE_FLOW = DAY / 2  # forecasts that span less may lie wholly within a jam


def minutes_of(time: datetime) -> float:
    return (time.replace(tzinfo=None) - _EPOCH) / timedelta(minutes=1)


class Outlook(NamedTuple):
    """One station's forecasts of one channel, in order. Times are minutes since 1970."""

    starts: Array
    ends: Array
    values: Array  # NaN while the station is closed

    def where(self, is_kept: Array) -> "Outlook":
        return Outlook(*(its[is_kept] for its in self))

    def over(self, other: "Outlook") -> "Outlook":
        """These steps, and the other's before and after them."""
        before, after = other.ends <= self.starts[0], other.starts >= self.ends[-1]
        pairs = zip(self, other, strict=True)
        return Outlook(*(np.concatenate([its[before], own, its[after]]) for own, its in pairs))

    def covers(self, minute: float) -> bool:
        """The step before a forecast counts too: the newest reading may be of this very minute."""
        lengths = self.ends - self.starts
        return bool(((self.starts - lengths <= minute) & (minute < self.ends)).any())


Outlooks = dict[tuple[str, str], Outlook]  # by station and channel


def outlooks_of(forecasts: Iterable[Forecast]) -> Outlooks:
    rows = defaultdict[tuple[str, str], list[tuple[float, float, float]]](list)
    for each in forecasts:
        if each.minutes > 0:
            start = minutes_of(each.time)
            row = start, start + each.minutes, np.nan if each.closed else max(each.prediction, 0)
            rows[each.station, each.channel].append(row)
    return {key: Outlook(*np.array(sorted(its)).T) for key, its in rows.items()}


def layered(best_first: Iterable[Outlooks]) -> Outlooks:
    """Each answer fills in the times that the ones before it leave open."""
    joined: Outlooks = {}
    for outlooks in best_first:
        for key, outlook in outlooks.items():
            joined[key] = joined[key].over(outlook) if key in joined else outlook
    return joined


class _Pace(NamedTuple):
    slowdown: Array  # by minute: 1 at the quickest that is forecast
    top_speed: float | None


class Conditions:
    """Delays and crowding around one time. A clock counts the minutes since the day's midnight.

    A station's crowding is 1 where it is as busy as the network's busiest twentieth.
    """

    def __init__(
        self, outlooks: Outlooks, locate: Callable[[str], str | None], day: date, wish: float
    ) -> None:
        """`locate` gives the network's station for a name in the forecasts, if it has one."""
        midnight = minutes_of(datetime.combine(day, datetime.min.time()))
        self._first = int(wish) - _BEFORE
        self._minutes = midnight + self._first + np.arange(_BEFORE + _AFTER)
        found = defaultdict[Kind, dict[str, list[Outlook]]](dict)
        self._closed: dict[str, Array] = {}  # by minute
        for (name, channel), outlook in outlooks.items():
            if (station := locate(name)) is not None and outlook.covers(midnight + wish):
                self._note_closures(station, outlook.where(np.isnan(outlook.values)))
                # A travel time of 0 is no measurement.
                is_known = outlook.values > 0 if kind_of(channel) == "time" else outlook.values >= 0
                if is_known.any():
                    found[kind_of(channel)].setdefault(station, []).append(outlook.where(is_known))

        self._paces = self._paces_of(found["speed"], "speed") | self._paces_of(
            found["time"], "time"
        )
        self.is_brief = any(
            each.ends[-1] - each.starts[0] < _SHOWS_FREE_FLOW
            for kind in ("speed", "time")
            for its in found[kind].values()
            for each in its
        )
        # Few cars pass in a jam, so where a speed is known it tells all.
        crowds = self._levels(found["count"], True) | self._levels(found["occupancy"], False)
        self._crowds = {name: its for name, its in crowds.items() if name not in self._paces}
        # A station without a forecast is not taken for an empty one.
        self._usual_crowd: Array = np.mean([*self._crowds.values()] or [0 * self._minutes], 0)

    @property
    def stations(self) -> set[str]:
        return self._paces.keys() | self._crowds.keys() | self._closed.keys()

    @property
    def has_crowding(self) -> bool:
        return bool(self._crowds)

    @property
    def has_closures(self) -> bool:
        return bool(self._closed)

    def is_closed(self, point: str, clock: float) -> bool:
        return point in self._closed and bool(self._closed[point][self._index(clock)])

    def slowdown(self, points: Sequence[str], clock: float, speed: float | None) -> float:
        """By how much a link's minutes grow. `speed` is the one at which they hold, if known."""
        total, count, index = 0.0, 0, self._index(clock)
        for point in points:
            if pace := self._paces.get(point):
                scale = speed / pace.top_speed if speed and pace.top_speed else 1
                total, count = total + scale * pace.slowdown.item(index), count + 1
        return total / count if count else 1

    def crowding(self, points: Sequence[str], clock: float) -> float:
        if not self._crowds:
            return 0
        total, index = 0.0, self._index(clock)
        for point in points:
            if point not in self._paces:
                total += self._crowds.get(point, self._usual_crowd).item(index)
        return total / len(points)

    def _note_closures(self, station: str, closed: Outlook) -> None:
        if closed.starts.size:
            begun = np.searchsorted(closed.starts, self._minutes, "right")
            is_closed = (begun > 0) & (self._minutes < closed.ends[begun - 1])
            self._closed[station] = is_closed | self._closed.get(station, False)

    def _index(self, clock: float) -> int:
        return min(max(round(clock) - self._first, 0), _BEFORE + _AFTER - 1)

    def _by_minute(self, outlook: Outlook, values: Array) -> Array:
        return np.asarray(np.interp(self._minutes, (outlook.starts + outlook.ends) / 2, values))

    def _paces_of(self, stations: dict[str, list[Outlook]], kind: Kind) -> dict[str, _Pace]:
        paces = {}
        for station, outlooks in stations.items():
            if not (usable := [each for each in outlooks if each.values.any()]):
                paces[station] = _Pace(np.full(self._minutes.size, float(_SLOWEST)), None)
                continue
            now = np.mean([self._by_minute(each, each.values) for each in usable], 0)
            if kind == "speed":
                top = float(np.mean([each.values.max() for each in usable]))
                paces[station] = _Pace(top / now.clip(top / _SLOWEST), top)
            else:
                least = np.mean([each.values.min() for each in usable])
                paces[station] = _Pace((now / least).clip(1, _SLOWEST), None)
        return paces

    def _levels(self, stations: dict[str, list[Outlook]], adds_up: bool) -> dict[str, Array]:
        """A station's counts add up, each as a rate. Its occupancies average."""
        levels, all_steps = {}, []
        for station, outlooks in stations.items():
            rates = [
                each.values / (each.ends - each.starts if adds_up else len(outlooks))
                for each in outlooks
            ]
            levels[station] = np.sum([*map(self._by_minute, outlooks, rates)], 0)
            times = outlooks[0].starts
            pairs = zip(outlooks, rates, strict=True)
            all_steps.append(np.sum([np.interp(times, its.starts, rate) for its, rate in pairs], 0))
        busy = np.quantile(np.concatenate(all_steps), _BUSY_QUANTILE) if all_steps else 0
        return {station: its / busy for station, its in levels.items()} if busy > 0 else {}


NO_FORECASTS = Conditions({}, lambda _: None, _EPOCH.date(), 0)
