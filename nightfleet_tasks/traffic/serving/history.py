"""What a forecast by day reads from the store, and where it starts."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sqlite_utils import Database

from nightfleet_core.models.served import Served
from nightfleet_core.records import renamings
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.clock import DAY
from nightfleet_tasks.traffic.records.reading import Readings
from nightfleet_tasks.traffic.records.rhythm import newest_end
from nightfleet_tasks.traffic.records.screening import SPELL, reach_of, screen
from nightfleet_tasks.traffic.records.series import Records, gather
from nightfleet_tasks.traffic.training.dataset import Notes
from nightfleet_tasks.traffic.training.grid import present_intervals
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import Track, by_step, windows_type

_STEPS_AROUND = 2


class Group(NamedTuple):
    """The stations of one track."""

    terms: TrafficTerms
    stations: Collection[str]


class History:
    """A device's readings before `time` or, without one, all that are believed."""

    def __init__(self, db: Database, terms: TrafficTerms, time: int | None = None) -> None:
        self._db, self._time = db, time
        end = (max(store.tallies(db), default=0) + 1) * DAY if time is None else time
        self._recent = store.recent_times(db, end)
        groups = by_step(terms, self._recent, present_intervals(self._recent))
        self.groups = [Group(its, set(stations)) for its, stations in groups]

    def origins(self, group: Group) -> Iterator[int]:
        """The one asked for; or else the next, and for stations that have closed, their opening."""
        grid = group.terms.grid
        yield (origin := self.next_origin(group))
        if self._time is None:
            earlier = (int(grid.start(origin)) - days * DAY for days in range(1, 8))
            firsts = {time: store.first_time(self._db, time, self._only(group)) for time in earlier}
            waits = [first - time for time, first in firsts.items() if first is not None]
            yield origin + min(waits, default=0) // grid.interval

    def next_origin(self, group: Group) -> int:
        """The step after the newest reading's, or that step itself while parts of it are to come.

        A track that lags goes by the first that is up to date. One that is ahead moves no other.
        """
        if self._time is not None:
            return int(group.terms.grid.step_at(self._time))
        return int(group.terms.grid.step_at(max(self.present(), self._end(group))))

    def present(self) -> int:
        """When the newest reading of the first track that is up to date ends."""
        ends = [self._end(each) for each in self.groups]
        return next(end for end in ends if end >= max(ends) - DAY)

    def newest_times(self) -> dict[str, int]:
        return {name: int(times[-1]) for name, times in self._recent.items()}

    def track(self, group: Group, origins: Array, unseen_from: int | None = None) -> Track:
        """With all that forecasts from these origins depend on.

        From the time `unseen_from` on, a count is believed if it was while it was the newest.
        """
        terms = group.terms
        needed = [windows_type(terms).steps_read(terms, origin) for origin in origins.tolist()]
        steps = np.unique(np.concatenate(needed))
        # A lone reading does not show how long it lasts, so those around it are read too.
        around = np.unique(steps[:, None] + np.arange(-_STEPS_AROUND, _STEPS_AROUND + 1))
        periods, ahead = terms.grid.periods(around), terms.steps_out * terms.grid.interval
        records = store.read(self._db, periods, self._only(group), ahead=ahead)
        if unseen_from is not None:
            end = int(terms.grid.start(origins.max() + _STEPS_AROUND))
            records = self._as_first_seen(records, group, unseen_from, end)
        return Track.of(records, terms, held_names(self._db, terms.channels))

    def _as_first_seen(self, believed: Records, group: Group, start: int, end: int) -> Records:
        period = reach_of(start // SPELL)[0], end
        held = store.read(self._db, [period], self._only(group), with_doubts=True)
        channels = sorted({*believed.channels, *held.channels})
        parts = []
        for records in (believed, held):
            columns = [channels.index(name) for name in records.channels]
            for name, series in records.series.items():
                rows, counts = series.times < start, series.counts
                if records is held:
                    spells = range(start // SPELL, end // SPELL + 1)
                    is_doubted = screen(series, spells, hindsight=False) > 0
                    rows, counts = ~rows, np.where(is_doubted, np.nan, counts)
                wide = np.full((rows.sum(), len(channels)), np.nan)
                wide[:, columns] = counts[rows]
                parts.append(Readings([name] * len(wide), series.times[rows], wide))
        return replace(
            gather(channels, parts, store.links(self._db)),
            conditions=believed.conditions,
            shared=believed.shared,
        )

    def _end(self, group: Group) -> int:
        return newest_end(
            (self._recent[name] for name in group.stations), group.terms.grid.interval
        )

    def _only(self, group: Group) -> Collection[str] | None:
        return group.stations if len(self.groups) > 1 else None


def under_present_names(db: Database, served: Served) -> Served:
    """A renamed station keeps what the release learned of it."""
    private = served.private
    rows = _present(private.rows, renamings.former_names(db, "station"), store.stations(db))
    if rows == private.rows:
        return served
    names = dict(zip(private.rows, rows, strict=True))
    notes = Notes.model_validate(private.notes).renamed(names).model_dump(mode="json")
    return replace(served, private=replace(private, rows=rows, notes=notes))


def held_names(db: Database, channels: Sequence[str]) -> tuple[str, ...]:
    """What this device calls a release's channels."""
    return _present(channels, renamings.former_names(db, "channel"), store.channels(db))


def _present(
    names: Sequence[str], aliases: Mapping[str, str], held: Collection[str]
) -> tuple[str, ...]:
    present, taken = [], set(names)
    for name in names:
        new = aliases.get(name, name)
        present.append(name if name in held or new in taken else new)
        taken.add(present[-1])
    return tuple(present)
