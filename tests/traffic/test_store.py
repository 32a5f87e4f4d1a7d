import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.records import series as records_module
from nightfleet_tasks.traffic.records.clock import DAY, day_number
from nightfleet_tasks.traffic.records.series import Records, natural_order
from nightfleet_tasks.traffic.records.stations import tables_of
from nightfleet_tasks.traffic.task import Traffic
from tests.traffic.builders import (
    assert_same,
    database,
    day,
    device,
    ingest,
    keeping,
    owner,
    scaled,
    together,
    traffic,
)


@pytest.mark.parametrize("chosen", [{}, {"window_days": 9}, {"held_out_from": day(12)}])
def test_a_device_loads_what_a_simulation_gives_it(tmp_path, chosen):
    task, study = traffic(**chosen)
    records = together(owner(["gate 10", 'x, "y"'], range(30)), owner(["gate 2"], range(5, 40)))
    records = scaled(records, lambda times: np.where(times % 7 == 0, 1 / 3, 1))
    records.series["gate 2"].counts[::5, 0] = np.nan
    records = Records(records.channels, records.series, (("gate 10", "gate 2"),))
    ingested = keeping(records, lambda times: times < day_number(day(25)) * DAY)

    loaded = task.load(device(ingested, tmp_path))

    assert list(loaded.series) == ["gate 2", "gate 10", 'x, "y"']
    assert len(loaded.tallies()) == chosen.get("window_days", 25)
    assert_same(loaded, study.before(records, day(25)))


def test_a_repeated_file_adds_nothing(tmp_path):
    db = database()
    [counts] = traffic()[1].write(owner(days=range(2)), tmp_path)

    first, again = ingest(db, counts), ingest(db, counts)

    assert (first.added, first.known, again.added, again.known) == (96, 0, 0, 96)
    assert not any("replace" in note for note in again.notes)
    holdings = Traffic.holdings(db)
    assert holdings.counts == {"stations": 2, "readings": 96, "links": 0}
    assert holdings.newest == day(1)


def test_a_later_file_corrects_a_count_but_its_blanks_erase_nothing(file):
    db = database()
    ingest(db, file("station_id,time,in,out", "a,2025-03-03T08:00,1,2", "a,2025-03-03T09:00,3,4"))

    later = file("station_id,time,out,in", "a,2025-03-03T08:00,20,", "a,2025-03-03T09:00,4,3")
    ingested = ingest(db, later)

    assert (ingested.added, ingested.known, ingested.replaced) == (0, 2, 1)
    assert "1 known reading had other counts" in ingested.notes[-1]
    assert traffic()[0].load(db).series["a"].counts.tolist() == [[1, 20], [3, 4]]


def test_a_channel_may_be_named_like_sql(file):
    db = database()
    name = "x); drop table readings; --"
    ingest(db, file(f'station_id,time,"{name}"', "a,2025-03-03T08:00,1", "a,2025-03-03T09:00,3"))
    assert traffic()[0].load(db).channels == (name,)


@pytest.mark.parametrize("stray", [-19_000, 27_000])
def test_a_stray_date_does_not_move_the_window(stray):
    _, study = traffic()
    mistyped = owner(["c"], range(stray, stray + 1), minutes=1440)
    records = together(owner(), mistyped)

    assert_same(study.before(records, day(30_000)), owner())
    assert study.default_test_from(records) in (day(11), day(12))


def test_readings_that_resume_after_months_are_no_strays():
    _, study = traffic(window_days=14)
    resumed = owner(["c", "d"], range(200, 203))
    assert_same(study.before(together(owner(), resumed), day(300)), resumed)


def test_links_count_once_and_only_between_known_stations(tmp_path, file):
    db = device(owner(), tmp_path)
    ingested = ingest(db, file("from_station,to_station", "b,a", "a,b", "a,far", name="links.csv"))

    assert (ingested.kind, ingested.added) == ("links", 2)
    assert '"far"' in ingested.notes[-1]
    assert traffic()[0].load(db).links == (("a", "b"),)


def test_too_many_stations_are_refused_and_nothing_is_kept(tmp_path, monkeypatch):
    db = database()
    [counts] = traffic()[1].write(owner(["a", "b", "c"], range(1)), tmp_path)
    monkeypatch.setattr(records_module, "MOST_STATIONS", 2)

    with pytest.raises(Refusal, match="stations to 3"):
        ingest(db, counts)
    assert Traffic.holdings(db).counts == {"stations": 0, "readings": 0, "links": 0}


def test_inspect_tells_the_commonest_step_and_a_whole_total(file):
    rows = ["b,2025-03-03T09:00,5,", "a,2025-03-03T08:00,1,2", "a,2025-03-03T08:15,0,4"]
    rows += ["a,2025-03-03T08:30,1,1", "a,2025-03-03T10:00,1,1"]
    facts = Traffic.inspect(file("station_id,time,in,out", *rows), ReadOptions()).facts

    assert (facts["stations"], facts["interval_minutes"], facts["total"]) == (2, 15, 16)
    assert (facts["first"], facts["last"]) == ("2025-03-03T08:00:00", "2025-03-03T10:00:00")
    assert isinstance(facts["total"], int)


def test_inspect_sees_past_stamps_that_are_seconds_off(file):
    rows = [f"a,2025-03-03T{time},1" for time in ("08:00:01", "08:15:03", "08:29:58", "08:45:02")]
    facts = Traffic.inspect(file("station_id,time,in", *rows), ReadOptions()).facts
    assert facts["interval_minutes"] == 15


@settings(derandomize=True, max_examples=50)
@given(st.text("ab -"), st.lists(st.integers(0, 10**30), unique=True))
def test_stations_sort_by_the_value_of_their_numbers(prefix, numbers):
    names = sorted((f"{prefix}{number}" for number in numbers), key=natural_order)
    assert names == [f"{prefix}{number}" for number in sorted(numbers)]


@pytest.mark.parametrize("odd_count", [np.nan, 0.1, 2.0**40])
def test_stations_that_are_read_together_get_the_rows_that_each_gets_alone(tmp_path, odd_count):
    records = together(owner(["a", "b"], range(2)), owner(["c"], range(1), late=7))
    records.series["b"].counts[5, 0] = odd_count
    db, period = device(records, tmp_path), (0, day_number(day(1)) * DAY + 7200)
    for station, table in zip([1, 3, 2, 9], tables_of(db, [1, 3, 2, 9], period), strict=True):
        np.testing.assert_array_equal(table, *tables_of(db, [station], period), strict=True)
