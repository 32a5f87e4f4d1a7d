"""Screens a station's readings a spell at a time, by their times and then by their counts."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.clock import DAY, to_minute
from nightfleet_tasks.traffic.records.rhythm import commonest_interval
from nightfleet_tasks.traffic.records.screening.counts import (
    NEW_NORMAL,
    Channel,
    Verdict,
    is_sure_code,
)
from nightfleet_tasks.traffic.records.screening.neighbours import other_days
from nightfleet_tasks.traffic.records.screening.times import find_lone
from nightfleet_tasks.traffic.records.series import Series

# Readings are judged a spell at a time, from those of that spell and so far around it. So a
# verdict is the same whichever way the readings came, and a new one reopens only a few spells.
SPELL, LOOKS_BACK, LOOKS_AHEAD = 14 * DAY, 21 * DAY, NEW_NORMAL


def screen(series: Series, spells: Iterable[int] | None = None, *, hindsight: bool = True) -> Array:
    """A `Verdict` for each count, or only for those of some spells (a time // `SPELL`).

    Without `hindsight`, it is the verdict that held when the count was the newest.
    """
    return Screener(hindsight=hindsight).screen(series, spells)


class Screener:
    """Screens station after station. Most have the same times, which are then studied once."""

    def __init__(self, *, hindsight: bool = True) -> None:
        self._hindsight = hindsight
        # A new reading reopens at most two spells.
        self._studied = lru_cache(2)(lambda key: _Times(np.frombuffer(key, np.int64), hindsight))

    def screen(self, series: Series, spells: Iterable[int] | None = None) -> Array:
        verdicts = np.zeros(series.counts.shape, np.int8)
        for spell in np.unique(series.times // SPELL).tolist() if spells is None else spells:
            edges = [spell * SPELL, (spell + 1) * SPELL, *reach_of(spell)]
            start, stop, first, last = np.searchsorted(series.times, edges)
            if start < stop:
                around = slice(first, last if self._hindsight else stop)
                times = self._studied(to_minute(series.times[around]).astype(np.int64).tobytes())
                wanted = slice(start - first, stop - first)
                verdicts[start:stop] = times.screen(series.counts[around], wanted)
        return verdicts


def reach_of(spell: int) -> tuple[int, int]:
    """The times of the readings by which that spell's are judged."""
    return spell * SPELL - LOOKS_BACK, (spell + 1) * SPELL + LOOKS_AHEAD


def spells_that_see(day: int) -> range:
    return range((day * DAY - LOOKS_AHEAD) // SPELL, (day * DAY + LOOKS_BACK) // SPELL + 1)


class _Times:
    """What a station's times say, whatever was counted at them."""

    def __init__(self, times: Array, hindsight: bool) -> None:
        self._times, self._hindsight, self._interval = times, hindsight, commonest_interval(times)
        self._lone = np.zeros(len(times), bool)
        if self._interval:
            self._lone = find_lone(times, self._interval, hindsight)
        self._others: dict[bytes, Array] = {}  # most channels have their counts in the same rows

    def screen(self, counts: Array, wanted: slice) -> Array:
        """The verdicts of the wanted rows."""
        verdicts = np.zeros(counts.shape, np.int8)
        interval, hindsight = self._interval, self._hindsight
        if not interval:
            verdicts[is_sure_code(counts)] = Verdict.SPIKE
            return verdicts[wanted]
        for channel, its in enumerate(counts.T):
            # A misdated count must not vouch for another, but only hindsight can tell which it is.
            rows = np.flatnonzero(~np.isnan(its) & ~(self._lone & hindsight))
            if (key := rows.tobytes()) not in self._others:
                self._others = {key: other_days(self._times[rows], interval, hindsight)}
            if rows.size:
                judged = Channel(
                    self._times[rows], its[rows], self._others[key], interval, hindsight
                )
                if judged.may_doubt((rows >= wanted.start) & (rows < wanted.stop)):
                    verdicts[rows, channel] = judged.verdicts()
        verdicts[self._lone] = Verdict.LONE
        return np.where(np.isnan(counts), np.int8(Verdict.BELIEVED), verdicts)[wanted]
