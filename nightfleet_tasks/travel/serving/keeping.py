"""Keeps each resident's forecast for every day, asked or not, and scores it once the day is whole.

A day's forecast is the one that the release gives when the day's first record arrives. Like any
answer, it reads only earlier days.
"""

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.scores import KEPT_DAYS, Score, maker_id, mark_outdated, put_scores
from nightfleet_core.day.tables import keep_note, noted
from nightfleet_core.models.served import Served
from nightfleet_core.values import Array, Value
from nightfleet_tasks.travel.records import kept, loading, store
from nightfleet_tasks.travel.records.communities import Timeline, day_date
from nightfleet_tasks.travel.serving.forecast import Forecast, forecast
from nightfleet_tasks.travel.serving.leaving import Leaving, leaving
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.diary import (
    COMMUNITY_LOOKBACK,
    LOOKBACK,
    MOST_UNFINISHED,
    Diary,
    Past,
    trips_of,
    whole_days,
)
from nightfleet_tasks.travel.training.features import features
from nightfleet_tasks.travel.training.habit import rules

_BARELY_BEGUN = 0.1  # of a usual day's records: most residents hear of a release that comes by then
_SCORED_BY = {"slot_edges", "direction", "reminder_chance"}
_TINY = 1e-6


class Keeping(Value):
    """By village, the first day that the maker in service has not seen."""

    maker: int
    since: dict[str, int]


def keep_score(db: Database, served: Served, settings: TravelSettings) -> bool:
    if not (timelines := loading.timelines(db)):
        return False
    keeping, maker = noted(db, Keeping), maker_id(db, served)
    if keeping is None or keeping.maker != maker:
        since = {village: _first_unseen(line) for village, line in timelines.items()}
        keep_note(db, keeping := Keeping(maker=maker, since=since))
        query = "UPDATE forecast_days SET is_provisional = 1 WHERE village = ? AND day >= ?"
        db.conn.executemany(query, since.items())
    for village, line in timelines.items():
        due = _due(db, village, line, keeping.since.get(village, max(keeping.since.values())))
        if due is not None:
            _keep(db, served, settings, village, due)
        until = line.newest() if due is None else due
        if _score_days(db, settings, village, line, until) or due is not None:
            kept.erase(db, village, store.FOREVER[0], until - KEPT_DAYS)
            return True
    return False


def _first_unseen(line: Timeline) -> int:
    usual = np.median(line.events[-COMMUNITY_LOOKBACK:])
    return line.newest() + int(line.events[-1] >= _BARELY_BEGUN * usual)


def _due(db: Database, village: str, line: Timeline, since: int) -> int | None:
    query = "SELECT day FROM forecast_days WHERE village = ? AND NOT is_provisional"
    made = {day for (day,) in db.execute(query, [village])}
    first = max(since, max(made, default=since) - KEPT_DAYS)
    days = line.days[(line.days >= first) & (line.events > 0)].tolist()
    return next((day for day in days if day not in made), None)


def _keep(db: Database, served: Served, settings: TravelSettings, village: str, day: int) -> None:
    kept.erase(db, village, day, day + 1)
    row = [village, day, maker_id(db, served), settings.model_dump_json(include=_SCORED_BY)]
    db.execute("INSERT INTO forecast_days VALUES (?, ?, ?, ?, 0)", row)
    db.execute("UPDATE days SET is_scored = 0 WHERE village = ? AND day = ?", [village, day])
    first = loading.timeline(db, village).start_of_last(LOOKBACK + MOST_UNFINISHED, day)
    community = whole_days(loading.community(db, village, (first, day)).before(day), settings)
    past = Diary(community, settings, served.terms.calendar).past(day)
    if not (residents := past.residents()).size:
        return
    made = features(past, residents)
    told = (forecast(run, made) for run in (served.run, rules))
    numbers = np.hstack([_as_numbers(past, residents, each) for each in told])
    ids = dict(db.execute("SELECT household, id FROM residents WHERE village = ?", [village]))
    rows = (
        (day, ids[community.households[resident]], its.astype("<f4").tobytes())
        for resident, its in zip(residents, numbers, strict=True)
    )
    db.conn.executemany("INSERT INTO forecasts VALUES (?, ?, ?)", rows)


def _as_numbers(past: Past, residents: Array, told: Forecast) -> Array:
    when = leaving(past, residents, told.probabilities)
    times = when.time, when.start, when.end
    return np.column_stack([told.chance, told.probabilities, told.trips, *times])


def _score_days(
    db: Database, settings: TravelSettings, village: str, line: Timeline, until: int
) -> bool:
    """Score the first whole day whose records have changed. Return whether there was one."""
    changed = db.execute(
        """SELECT day, maker, settings FROM days LEFT JOIN forecast_days USING (village, day)
        WHERE village = ? AND day <= ? AND NOT is_scored ORDER BY day""",
        [village, until],
    )
    for day, maker, scored_by in changed.fetchall():
        if maker is None:
            mark_outdated(db, day_date(day), village)
        elif day in line.days and _is_whole(db, settings, village, line, day):
            score = _score(db, TravelSettings.model_validate_json(scored_by), village, day)
            put_scores(db, day_date(day), {(village, maker): score}, village)
        else:
            put_scores(db, day_date(day), {}, village)
            continue
        db.execute("UPDATE days SET is_scored = 1 WHERE village = ? AND day = ?", [village, day])
        if maker is not None:
            return True
    return False


def _is_whole(
    db: Database, settings: TravelSettings, village: str, line: Timeline, day: int
) -> bool:
    if day not in line.days[-MOST_UNFINISHED:]:
        return True
    end = store.FOREVER[1]
    days = line.start_of_last(COMMUNITY_LOOKBACK + MOST_UNFINISHED, end), end
    return day <= whole_days(loading.nameless(db, village, line, days), settings).timeline.newest()


def _score(db: Database, settings: TravelSettings, village: str, day: int) -> Score:
    """Departures count newcomers too, since the answer stands for all who will leave."""
    rows = db.execute(
        """SELECT household, numbers FROM forecasts JOIN residents ON id = resident
        WHERE day = ? AND village = ?""",
        [day, village],
    ).fetchall()
    if not rows:
        return Score()
    community, slots = loading.community(db, village, (day, day + 1)), settings.slots
    trips = trips_of(community, settings)
    firsts = trips.firsts()
    row_of = {community.households[resident]: row for row, resident in enumerate(firsts.resident)}
    trip = np.array([row_of.get(household, -1) for household, _ in rows])
    actual, minutes = (np.append(column, -1)[trip] for column in (firsts.slot, firsts.minute))
    numbers = np.frombuffer(b"".join(its for _, its in rows), "<f4").reshape(len(rows), 2, -1)
    cuts = [1, 1 + slots, 1 + 2 * slots]
    chance, probabilities, expected, times = np.split(numbers.swapaxes(0, 1), cuts, axis=2)
    # The chance of each slot, and last, of staying at home.
    outcomes = np.concatenate([chance * probabilities, 1 - chance], axis=2)
    is_right = probabilities.argmax(axis=2) == actual
    is_reminded = outcomes[0, :, :slots].max(axis=1) >= settings.reminder_chance
    departures = np.bincount(trips.slot, minlength=slots)
    ours, rule = expected.sum(axis=1, dtype=np.float64)
    score = Score.of_numbers(ours, rule, departures)
    score += Score.of_choices(*is_right[:, actual >= 0])
    score += Score.of_cases(*-np.log(outcomes[:, np.arange(len(rows)), actual].clip(_TINY)))
    if times.size:  # a forecast that was kept before an upgrade may have none
        score += _score_times(times[:, actual >= 0], minutes[actual >= 0])
    right = int((is_reminded & is_right[0]).sum())
    return score.with_(reminders=int(is_reminded.sum()), right_reminders=right)


def _score_times(times: Array, minutes: Array) -> Score:
    ours, rule = (Leaving(*each.T) for each in times)
    return Score(
        times=minutes.size,
        right_times=ours.is_right(minutes).sum(),
        baseline_right_times=rule.is_right(minutes).sum(),
        intervals=minutes.size,
        covered=ours.covers(minutes).sum(),
    )
