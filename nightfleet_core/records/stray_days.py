"""Which days of a feed to believe. A wrong clock or a mistyped date makes days that stand alone.

A day is believed if it lies among steady days, or can be reached from one over a gap that this
feed could really have. The wall clock only bounds the future, so old logs are judged like new.
"""

import math
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import numpy as np

from nightfleet_core.values import Array

BELIEVED, AHEAD, APART = 0, 1, 2
REASONS = {AHEAD: "that is still to come", APART: "no run of records leads up to that"}

_STEADY_DAYS, _STEADY_SPAN = 3, 7  # that many days that are not thin, within a span of days
_LONGEST_OUTAGE = 60  # that one full day ends; after a longer one the feed must be steady again
_LONGEST_LULL = 31  # between believed days, in which thin ones are real
_THIN_DAYS = 3  # that may follow the last ordinary one
_BUSY = 10  # records a day, from which a silent day is no accident
_MOST_DAYS_BEHIND = 3 * 365  # that a clock is taken to be, if all records lie ahead of it
_EARLIEST_CLOCK = date(2026, 1, 1)  # a clock before this has lost its power
_LONGEST_FILE = 100  # days with records that may share one mistyped date: a quarter, and some


def usual_size(sizes: Array) -> float:
    """The size of the day on which the median record falls. Neither strays nor a flood move it."""
    ordered = np.sort(sizes)
    ordered = np.minimum(ordered, ordered[-min(_STEADY_SPAN, len(ordered) // 3 + 1)])
    return float(ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)])


def judge_days(days: Array, sizes: Array, thin: Array, full: Array, latest: float) -> Array:
    """A verdict for each of these rising day numbers, of which none may be after `latest`.

    A `thin` day has too few records to vouch for anything, and a `full` one enough to end an
    outage.
    """
    verdicts, past = np.full(len(days), AHEAD), days <= latest
    if past.any():
        believed = _believed(days[past], sizes[past], thin[past], full[past])
        verdicts[past] = np.where(believed, BELIEVED, APART)
    return verdicts


def latest_possible(days: Array, sizes: Array) -> float:
    """The last day on which a record can lie by the wall clock, given all of a device's days."""
    today = datetime.now(UTC).date()
    if today < _EARLIEST_CLOCK:
        return math.inf
    tomorrow = (today - date(1970, 1, 1)).days + 1  # which is today in some zone
    is_behind = 100 * sizes[days <= tomorrow].sum() < sizes.sum()
    return tomorrow + (_MOST_DAYS_BEHIND if is_behind else 0)


def _believed(days: Array, sizes: Array, thin: Array, full: Array) -> Array:
    believed = _steady(days, thin)
    if not believed.any():
        believed = full.copy()
    if is_scattered := not believed.any():  # then no rhythm is known that a gap could break
        believed[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)] = True
    if believed.all():
        return believed
    silence = _LONGEST_OUTAGE if is_scattered else _longest_silence(days[~thin], usual_size(sizes))
    _spread(believed, days, thin, full, silence)
    _spread(believed[::-1], -days[::-1], thin[::-1], full[::-1], silence)
    bounds = np.concatenate([[-math.inf], days[believed], [math.inf]])
    after = np.searchsorted(bounds, days)
    return np.asarray(believed | (bounds[after] - bounds[after - 1] <= _LONGEST_LULL))


def _steady(days: Array, thin: Array) -> Array:
    places, reach = np.flatnonzero(~thin), _STEADY_DAYS - 1
    starts = np.flatnonzero(days[places[reach:]] - days[places[:-reach]] < _STEADY_SPAN)
    steady = np.zeros(len(days), bool)
    steady[places[starts[:, None] + np.arange(_STEADY_DAYS)]] = True
    return steady


def _longest_silence(days: Array, usual: float) -> int:
    """How many days may lie between two that have records: a weekend, or more in a tiny feed."""
    ordinary = int(np.quantile(np.diff(days), 0.9, method="lower")) if len(days) > 1 else 1
    return min(ordinary, 4) if usual >= _BUSY else min(max(3 * ordinary, math.ceil(7 / usual)), 28)


def _spread(believed: Array, days: Array, thin: Array, full: Array, silence: int) -> None:
    """Believe each day that follows on from a believed one."""
    last = last_ordinary = -math.inf
    for place, day in enumerate(days.tolist()):
        follows = day - last <= (_LONGEST_OUTAGE if full[place] else silence)
        if follows and (not thin[place] or day - last_ordinary <= max(_THIN_DAYS, silence)):
            believed[place] = True
        if believed[place]:
            last, last_ordinary = day, last_ordinary if thin[place] else day


def spells(days: Array, verdicts: Array) -> list[slice]:
    """The runs of doubted days that share a verdict, and that are near enough to tell of as one."""
    starts = np.flatnonzero((np.diff(verdicts) != 0) | (np.diff(days) > _LONGEST_OUTAGE)) + 1
    edges = [0, *starts.tolist(), len(days)] if len(days) else []
    return [slice(start, stop) for start, stop in pairwise(edges) if verdicts[start] != BELIEVED]


def first_to_keep(days: Array, keep_days: int) -> int | None:
    """Of these rising believed days, the one before which retention may delete, if any.

    A file with a wrong year looks like a feed that returns, so days after a long gap push out
    no earlier ones until they are too many for one file.
    """
    sure = days[: _count_sure(days)]
    return int(sure[-keep_days]) if len(sure) > keep_days else None


def gap_cautions(days: Array, records: str) -> list[str]:
    """Tells of the gap that retention does not cross yet. `records` says whose days these are."""
    if (sure := _count_sure(days)) == len(days):
        return []
    before, after = (date(1970, 1, 1) + timedelta(int(day)) for day in days[sure - 1 : sure + 1])
    return [
        f"The {records} stop on {before} and go on from {after}. If the dates on one side are "
        "mistyped, take that file back: see `nightfleet agent imports` and `agent undo`. The later "
        f"days count, but push out no older ones until they are more than {_LONGEST_FILE}."
    ]


def _count_sure(days: Array) -> int:
    """How many days lie before the first long gap that one file's days may follow."""
    after_gaps = np.flatnonzero(np.diff(days) > _LONGEST_LULL) + 1
    return int(min(after_gaps[len(days) - after_gaps <= _LONGEST_FILE], default=len(days)))
