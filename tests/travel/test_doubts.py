"""Door records with wrong dates, and days that are not over, change no answer."""

from datetime import date

import numpy as np
import pytest

from nightfleet_core.records.upkeep import Selection
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.travel.records import store
from nightfleet_tasks.travel.task import Travel
from tests.travel.builders import MONDAY, ask, day, device, random_trips, read, travel, trip, write

DAYS = 60
ROWS = random_trips(0, days=DAYS, residents=40)
IN_2062, IN_2099 = ((date(year, 3, 1) - MONDAY).days for year in (2062, 2099))
STRAYS = {
    "ten rows in 2099": [trip(f"home-{n}", IN_2099, 7) for n in range(10)],
    "one row 30 days ahead": [trip("home-1", DAYS + 30, 7)],
    "a mistyped year": [trip("home-1", 365 + 20, 7)],
    "a clock that lost its power": [trip(f"home-{n}", -8000, 1 + n / 60) for n in range(9)],
    "a month in 2062": random_trips(1, days=30, residents=40, start=IN_2062),
}


@pytest.fixture
def clean(tmp_path):
    return device(write(tmp_path / "clean.csv", ROWS))


@pytest.mark.parametrize("strays", STRAYS.values(), ids=STRAYS)
def test_misdated_rows_are_set_aside_and_named(clean, tmp_path, strays):
    dirty = device(file := write(tmp_path / "dirty.csv", ROWS + strays))

    for question in ({}, {"household": "home-1"}):
        answer = ask(dirty, **question)
        assert answer.with_(cautions=[]) == ask(clean, **question)
        assert strays[0][2][:10] in answer.cautions[0]
    assert Travel.holdings(dirty).newest == day(DAYS - 1)
    assert travel().offer(travel().load(dirty)) == travel().offer(travel().load(clean))
    assert travel().offer(read(file)) == travel().offer(travel().load(clean))
    assert [each.records for each in Travel.inspect(file, ReadOptions()).doubts] == [len(strays)]


@pytest.mark.parametrize("strays", STRAYS.values(), ids=STRAYS)
def test_retention_deletes_no_real_day_for_them(tmp_path, strays):
    dirty = device(write(tmp_path / "dirty.csv", ROWS + strays))
    Travel.drop_old(dirty, DAYS)
    assert store.count_events(dirty) == len(ROWS + strays)


@pytest.mark.parametrize("start", [DAYS + 40, 730, -730])
def test_a_month_in_another_past_year_costs_no_real_day_and_is_named(tmp_path, start):
    mistyped = [trip(f"home-{n}", start + offset, 7) for offset in range(28) for n in range(30)]
    db = device(write(tmp_path / "a.csv", ROWS + mistyped))
    assert Travel.drop_old(db, DAYS) == 0
    [caution] = Travel.upkeep.cautions(db)
    assert f"go on from {day(max(start, 0))}" in caution


def test_retention_crosses_a_gap_once_the_later_days_outlast_one_file(tmp_path):
    db = device(
        write(tmp_path / "a.csv", ROWS + random_trips(1, days=100, residents=40, start=200))
    )
    assert Travel.drop_old(db, DAYS - 1) == sum(row[2][:10] == str(day(0)) for row in ROWS)

    file = write(tmp_path / "b.csv", random_trips(1, days=1, residents=40, start=300))
    Travel.ingest(db, file, ReadOptions())
    Travel.drop_old(db, DAYS)
    assert (db["days"].count, Travel.upkeep.cautions(db)) == (DAYS, [])


def test_a_feed_that_returns_after_months_is_believed_once_it_is_steady(clean, tmp_path):
    newest = []
    for offset in range(200, 203):
        file = write(tmp_path / "later.csv", random_trips(0, days=1, residents=40, start=offset))
        Travel.ingest(clean, file, ReadOptions())
        newest.append(Travel.holdings(clean).newest)
    assert newest == [day(DAYS - 1), day(DAYS - 1), day(202)]
    assert Travel.upkeep.doubts(clean) == []


def test_an_owner_can_accept_what_is_set_aside(tmp_path):
    db = device(write(tmp_path / "a.csv", ROWS + STRAYS["one row 30 days ahead"]))
    assert Travel.upkeep.accept(db, Selection(last=day(DAYS))) == 0
    assert Travel.upkeep.accept(db, Selection()) == 1
    assert (Travel.holdings(db).newest, Travel.upkeep.doubts(db)) == (day(DAYS + 30), [])


@pytest.mark.parametrize("hour", [3, 9, 15, 20])
def test_an_unfinished_day_is_not_taken_for_a_whole_one(clean, tmp_path, hour):
    today = random_trips(0, days=1, residents=40, start=DAYS)
    so_far = [row for row in today if int(row[2][11:13]) < hour]
    partial = device(write(tmp_path / "partial.csv", ROWS + so_far))

    answer = ask(partial)
    assert (answer.date, "stop early" in answer.cautions[0]) == (day(DAYS + 1), True)
    np.testing.assert_allclose(answer.departures, ask(clean, date=day(DAYS + 1)).departures)
    assert travel().offer(travel().load(partial)).last == day(DAYS - 1)


def test_a_register_that_matches_nobody_is_named(clean, tmp_path):
    file = write(tmp_path / "r.csv", [("east", "0017", 60)], ("village_id", "household_id", "age"))
    assert "matches nobody" in Travel.ingest(clean, file, ReadOptions()).notes[-1]


@pytest.mark.parametrize("village", ["east", "west"])
def test_the_crowd_is_those_of_whom_the_newest_date_tells(clean, tmp_path, village):
    assert Travel.upkeep.recent_crowd(clean) == len(
        {row[1] for row in ROWS if row[2] >= str(day(DAYS - 7))}
    )
    alone = [
        trip("last", DAYS + n, 6 + m / 4, village=village) for n in range(9) for m in range(40)
    ]
    db = device(write(tmp_path / "a.csv", ROWS + alone + STRAYS["ten rows in 2099"]))
    assert (Travel.holdings(db).newest, Travel.upkeep.recent_crowd(db)) == (day(DAYS + 8), 1)
