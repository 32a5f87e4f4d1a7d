"""Scores the kept forecasts against the counts, and beside the usual counts."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.scores import Score, mark_outdated, put_scores
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.clock import DAY, as_date
from nightfleet_tasks.traffic.records.kept import HIGH, LOW, NUMBERS, PREDICTION, USUAL, as_numbers
from nightfleet_tasks.traffic.training.exposure import without_closed_measures
from nightfleet_tasks.traffic.training.grid import Grid, on_grid

_DAYS_AT_ONCE = 3
STEPS_AROUND = 8  # a lone reading does not show how long it lasts


class _Kept(NamedTuple):
    """Forecasts of one maker on one grid, with a row for each origin, station and channel."""

    maker: int
    grid: Grid
    steps: Array  # (rows, steps ahead)
    stations: Array
    channels: Array
    numbers: Array  # (rows, steps ahead, `NUMBERS`)


def score_days(db: Database, first_day: int, stop: int | None, reach: int) -> bool:
    """Score some days before `stop` whose readings have changed. Return whether more are left."""
    days = [day for (day,) in db.execute("SELECT day FROM unscored ORDER BY day")]
    days, left = [day for day in days if stop is None or day * DAY < stop], _DAYS_AT_ONCE
    for day in days:
        if day < first_day:
            mark_outdated(db, as_date(day))
        elif left:
            kept = _kept(db, day * DAY - reach, (day + 1) * DAY)
            put_scores(db, as_date(day), _scores(db, kept, day))
            left -= bool(kept)
        else:
            return True
        db.conn.execute("DELETE FROM unscored WHERE day = ?", [day])
    return False


def _kept(db: Database, start: int, end: int) -> list[_Kept]:
    query = """SELECT maker, seconds, length(numbers), start, station, channel, numbers
        FROM forecasts WHERE start >= ? AND start < ?"""
    alike = defaultdict(list)
    for row in db.execute(query, [start, end]):
        alike[*row[:3], row[3] % row[1]].append(row[3:])
    found = []
    for (maker, seconds, _, offset), rows in alike.items():
        starts, stations, channels, blobs = zip(*rows, strict=True)
        numbers = as_numbers(b"".join(blobs)).reshape(len(rows), -1, len(NUMBERS))
        grid = Grid(interval=seconds, offset=offset)
        steps = grid.step_at(np.array(starts))[:, None] + np.arange(numbers.shape[1])
        found.append(_Kept(maker, grid, steps, np.array(stations), np.array(channels), numbers))
    return found


def _scores(db: Database, kept: list[_Kept], day: int) -> dict[tuple[str, int], Score]:
    """A part for each step ahead. The cases, which are the day's steps, belong to none of them."""
    scores = defaultdict[tuple[str, int], Score](Score)
    for its in kept:
        truth = _truth(db, its, day)
        is_scored = ~np.isnan(truth + its.numbers[..., PREDICTION])
        for ahead, rows in enumerate(is_scored.T):
            numbers, counts = its.numbers[rows, ahead].T, truth[rows, ahead]
            covered = int(((numbers[LOW] <= counts) & (counts <= numbers[HIGH])).sum())
            score = Score.of_numbers(numbers[PREDICTION], numbers[USUAL], counts)
            score = score.with_(intervals=counts.size, covered=covered)
            scores[f"step {ahead + 1}", its.maker] += score
        errors = np.abs(its.numbers[is_scored] - truth[is_scored, None]).T
        _, case, sizes = np.unique(its.steps[is_scored], return_inverse=True, return_counts=True)
        losses = (np.bincount(case, errors[column]) / sizes for column in (PREDICTION, USUAL))
        scores["", its.maker] += Score.of_cases(*losses)
    return scores


def _truth(db: Database, kept: _Kept, day: int) -> Array:
    """Shaped like `kept.steps`. It is NaN on other days, and for counts that are set aside."""
    names = {id_: name for name, id_ in store.stations(db).items()}
    ids, place = np.unique(kept.stations, return_inverse=True)
    stations, around = (
        [names.get(id_, "") for id_ in ids.tolist()],
        STEPS_AROUND * kept.grid.interval,
    )
    records = store.read(db, [(day * DAY - around, (day + 1) * DAY + around)], set(stations))
    flows = on_grid(records, kept.grid, list(store.channels(db))).of(stations)
    flows = without_closed_measures(flows, kept.grid)
    steps = kept.grid.steps_of(range(day, day + 1))
    row = np.where(kept.grid.day(kept.steps) == day, kept.steps - steps[0], -1)
    counts = np.pad(flows.at(steps), [(0, 1), (0, 0), (0, 0)], constant_values=np.nan)
    column = np.searchsorted(store.channel_ids(db), kept.channels)
    return np.asarray(counts[row, place[:, None], column[:, None]])
