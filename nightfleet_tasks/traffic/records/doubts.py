"""Tells a device's owner which readings are set aside, and why."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

import numpy as np
from sqlite_utils import Database

from nightfleet_core.records.stray_days import REASONS, spells
from nightfleet_core.records.upkeep import Doubt
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.clock import DAY, as_seconds, as_time
from nightfleet_tasks.traffic.records.condition_store import are_closed
from nightfleet_tasks.traffic.records.screening import Verdict

_WHY = {
    Verdict.SPIKE: "far more than on other days, and than the readings beside it",
    Verdict.ZERO: "other days had counts then, and a closure is believed after a week",
    Verdict.STUCK: "the counter seems stuck",
    Verdict.LONE: "no run of readings leads up to that time",
}
_EVER = -(2**62)


class _Stretch(NamedTuple):
    """Counts of one station that are set aside for one reason."""

    station: str
    reason: Verdict
    times: list[int]
    counts: dict[str, float]  # by channel, the first


def find(db: Database, since: int = _EVER, stations: Collection[str] | None = None) -> list[Doubt]:
    """The newest first."""
    strays = store.stray_days(db)
    found = [
        _of_stretch(stretch)
        for stretch in _stretches(db, since, strays)
        if (stations is None or stretch.station in stations) and not _is_closure(db, stretch)
    ]
    days = sorted({*strays, *store.tallies(db)})
    verdicts = np.array([strays.get(day, 0) for day in days])
    for spell in spells(np.array(days), verdicts):
        start, end = max(days[spell][0] * DAY, since), (days[spell][-1] + 1) * DAY
        found += _of_days(db, start, end, REASONS[verdicts[spell][0]], stations)
    present = store.end_of_present(db)
    found = [replace(each, is_ahead=_start_of(each) >= present) for each in found]
    return sorted(found, key=lambda doubt: (doubt.last, doubt.text), reverse=True)


def _is_closure(db: Database, stretch: _Stretch) -> bool:
    """Zeros that a closure explains count as missing all the same, but are no news."""
    is_zero = stretch.reason == Verdict.ZERO
    # A quiet night may lead into it.
    return is_zero and are_closed(db, stretch.station, np.array(stretch.times), 1).mean() > 0.5


def _start_of(doubt: Doubt) -> int:
    return as_seconds(datetime.fromisoformat(doubt.first or ""))


def _stretches(db: Database, since: int, strays: Collection[int]) -> Iterator[_Stretch]:
    query = """SELECT stations.name, reason, time, channels.name, count FROM doubts
        JOIN stations ON stations.id = station JOIN channels ON channels.id = channel
        WHERE time >= ? ORDER BY 1, 2, 3, 4"""
    # A day that is not believed is told of as a whole, but for its lone readings.
    rows = (
        row
        for row in db.execute(query, [since])
        if row[1] == Verdict.LONE or row[2] // DAY not in strays
    )
    for (station, reason), its in groupby(rows, lambda row: row[:2]):
        reach = DAY if reason in (Verdict.ZERO, Verdict.STUCK) else 0
        stretch = _Stretch(station, Verdict(reason), [], {})
        for *_, time, channel, count in its:
            goes_on = not stretch.times or time - stretch.times[-1] <= reach
            if not goes_on or stretch.counts.get(channel, count) != count:
                yield stretch
                stretch = _Stretch(station, Verdict(reason), [], {})
            if stretch.times[-1:] != [time]:
                stretch.times.append(time)
            stretch.counts[channel] = count
        yield stretch


def _of_stretch(stretch: _Stretch) -> Doubt:
    what = f"station {quoted(stretch.station)} counted {_counts(list(stretch.counts.items()))}"
    first, last, size = stretch.times[0], stretch.times[-1], len(stretch.times)
    times = f" {size:,} times" if size > 1 else ""
    text = f"{what}{times} {_when(first, last)}: {_WHY[stretch.reason]}."
    return _doubt(stretch.station, first, last, size, text)


def _doubt(station: str, first: int, last: int, size: int, text: str) -> Doubt:
    start, end = (as_time(time).isoformat() for time in (first, last))
    return Doubt(station, start, end, size, text, "station" if station else None)


def _of_days(
    db: Database, start: int, end: int, why: str, stations: Collection[str] | None
) -> list[Doubt]:
    columns, same = store.channels(db), "its.time = readings.time AND its.station = id"
    query = f"""SELECT name, count(*), min(time), max(time), {", ".join(columns.values())}
        FROM readings JOIN stations ON id = station WHERE time >= ? AND time < ?
        AND NOT EXISTS (SELECT 1 FROM accepted its WHERE {same})
        AND NOT EXISTS (SELECT 1 FROM doubts its WHERE {same} AND reason = {Verdict.LONE:d})
        GROUP BY name"""
    rows = [row for row in db.execute(query, [start, end]) if not stations or row[0] in stations]
    if not rows:
        return []
    names, sizes, firsts, lasts, *_ = zip(*rows, strict=True)
    first, last, size = min(firsts), max(lasts), sum(sizes)
    if size == 1:
        counts = [each for each in zip(columns, rows[0][4:], strict=True) if each[1] is not None]
        what = f"station {quoted(names[0])} counted {_counts(sorted(counts))}"
    elif len(names) == 1:
        what = f"{size:,} readings of station {quoted(names[0])}"
    else:
        what = f"{size:,} readings of {len(names):,} stations, such as {listed(names[:3])},"
    subject, text = "" if names[1:] else names[0], f"{what} {_when(first, last)}: {why}."
    return [_doubt(subject, first, last, size, text)]


def _counts(counts: Sequence[tuple[str, float]]) -> str:
    return " and ".join(f"{count:.15g} ({channel})" for channel, count in counts)


def _when(first: int, last: int) -> str:
    start, end = (as_time(time).isoformat(" ", "minutes") for time in (first, last))
    return f"at {start}" if first == last else f"from {start} to {end}"
