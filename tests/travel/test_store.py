from datetime import date

import numpy as np
import pytest

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.travel.records import loading, store
from nightfleet_tasks.travel.records.communities import day_number
from nightfleet_tasks.travel.task import Travel
from tests.travel.builders import HEADER, day, device, trip, write


def test_overlapping_downloads_add_each_event_once(tmp_path):
    rows = [trip("ann", offset, 7) for offset in range(5)]
    db = device(write(tmp_path / "a.csv", rows[:3]))

    ingested = Travel.ingest(db, write(tmp_path / "b.csv", rows[1:] + rows[4:]), ReadOptions())

    assert (ingested.kind, ingested.added, ingested.known) == ("events", 2, 3)
    assert Travel.holdings(db).counts == {"events": 5, "residents": 1, "registered": 0}
    assert Travel.holdings(db).newest == day(4)


def test_inspect_counts_repeats_once_and_a_household_of_two_villages_twice(tmp_path):
    rows = [trip("1", 3, 7.5), trip("1", 0, 6), trip("1", 0, 6), trip("1", 0, 6, village="west")]
    facts = Travel.inspect(write(tmp_path / "a.csv", rows), ReadOptions()).facts
    assert [facts[name] for name in ("events", "residents", "first", "last")] == [
        3,
        2,
        "2024-01-01T06:00:00",
        "2024-01-04T07:30:00",
    ]


def test_a_newer_register_replaces_an_entry_and_a_repeat_adds_nothing(tmp_path):
    header = ("village_id", "household_id", "gender", "age")
    old = write(tmp_path / "old.csv", [("east", "ann", "F", 59), ("east", "bo", "", "")], header)
    new = write(tmp_path / "new.csv", [("east", "ann", "F", 60), ("east", "bo", "", "")], header)
    db = device(write(tmp_path / "a.csv", [trip("ann", 0, 7)]), old)

    ingested = Travel.ingest(db, new, ReadOptions())

    assert (ingested.added, ingested.known) == (1, 1)
    assert loading.community(db, "east").ages(0).tolist() == [60]


def test_a_register_without_villages_describes_the_households_of_the_records(tmp_path):
    register = write(tmp_path / "r.csv", [("ann", "F", 1950)], ("household_id", "gender", "born"))
    db = device(write(tmp_path / "a.csv", [trip("ann", 0, 7), trip("bo", 0, 8)]), register)
    community = loading.community(db, "east")
    assert community.people["female"].tolist() == [True, False]
    np.testing.assert_equal(community.ages(day_number(day(0))), [74, np.nan])


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_two_files_does_not_decide_an_events_direction(tmp_path, order):
    silent = write(tmp_path / "a.csv", [trip("ann", 0, 7)])
    said = write(tmp_path / "b.csv", [(*trip("ann", 0, 7), "in")], (*HEADER, "direction"))
    db = device(*[silent, said][::order])
    assert loading.community(db, "east").events["leaving"].tolist() == [0]


def test_an_evening_before_1970_belongs_to_its_own_day(tmp_path):
    db = device(write(tmp_path / "a.csv", [("east", "ann", "1969-03-02 23:00:00", "gate")]))
    assert Travel.holdings(db).newest == date(1969, 3, 2)


def test_a_village_column_that_names_every_row_is_refused(tmp_path):
    rows = [trip("ann", 0, 7, village=f"v{number}") for number in range(store.MAX_VILLAGES + 1)]
    with pytest.raises(Refusal, match="more than 1,000 villages"):
        device(write(tmp_path / "a.csv", rows))
