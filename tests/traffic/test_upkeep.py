"""Readings are taken back, removed and renamed. All counts here are synthetic."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlite_utils import Database

from edge_agent.records import ingesting
from nightfleet_core.errors import Refusal
from nightfleet_core.records import imports, sourced
from nightfleet_core.records.upkeep import Selection
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.clock import DAY, as_time
from nightfleet_tasks.traffic.serving.history import held_names
from nightfleet_tasks.traffic.task import Traffic
from tests.traffic.builders import (
    assert_same,
    change,
    counts_file,
    database,
    day,
    device,
    ingest,
    keeping,
    owner,
    seconds,
    traffic,
    with_counts,
)

TASK, _ = traffic()
EVER = [(-(2**40), 2**40)]


def state(db):
    records = store.read(db, EVER)
    return {
        "counts": {
            name: (its.times.tolist(), np.nan_to_num(its.counts, nan=-1).tolist())
            for name, its in records.series.items()
        },
        "names": (sorted(store.stations(db)), sorted(store.channels(db)), sorted(store.links(db))),
        "days": store.tallies(db),
        "holdings": Traffic.holdings(db),
        "doubts": Traffic.upkeep.doubts(db),
    }


def undo(db, number):
    with db.atomic():
        sourced.undo(db, Traffic.upkeep.tables(db), number)
        Traffic.upkeep.tidy(db)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """They overlap, disagree, and bear each other out across the edges of the reviewed spells."""

    def some(stations, first, last, seed=0, **more):
        return owner(stations, range(first, last), minutes=180, seed=seed, **more)

    def one(station, time, count):
        alone = keeping(some([station], 0, 70), lambda times: times == seconds(time))
        return with_counts(alone, station, time, count)

    sets = [
        some("ab", 0, 20),
        some("ab", 15, 32, seed=1),
        some("bc", 30, 50, seed=2, channels=["in", "vans"]),
        with_counts(some("a", 17, 22), "a", "2025-03-01", 0, 999),
        with_counts(some("a", 22, 26), "a", "2025-03-01", 0, 999),
        with_counts(some("b", 5, 19), "b", "2025-03-01", 77, 999),
        one("a", "2025-03-19T09:00", 900),
        one("a", "2025-03-19T12:00", 1000),
        one("b", "2025-04-06T09:00", 120),
        some("c", 13_514, 13_518),
    ]
    made = [counts_file(each, tmp_path_factory.mktemp("counts")) for each in sets]
    (links := tmp_path_factory.mktemp("links") / "links.csv").write_text("from,to\na,b\nc,b\n")
    return [*made, links]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(-5, 10), min_size=4, max_size=10))
def test_any_imports_and_undos_equal_importing_what_is_left(files, steps):
    db, standing, made = database(), {}, 0
    for step in steps:
        if step >= 0:
            ingest(db, files[step])
            standing[made := made + 1] = files[step]
        elif standing:
            undo(db, number := list(standing)[step % len(standing)])
            del standing[number]
    fresh = database()
    for file in standing.values():
        ingest(fresh, file)
    assert state(db) == state(fresh)

    with fresh.atomic():
        store.mark_stale(fresh, "readings")
        Traffic.upkeep.tidy(fresh)
    assert state(db) == state(fresh), "reviews of what changed must equal one review of all"


def test_readings_of_the_first_format_become_one_import_and_are_reviewed(tmp_path):
    records = with_counts(owner(), "a", "2025-03-12T08:00", 65_535)
    old = Database(memory=True)
    Traffic.migrations.apply(old, stop_before="give_records_a_source")
    for id_, name in enumerate(records.series, 1):
        old.execute("INSERT INTO stations VALUES (?, ?)", [id_, name])
        old.execute("INSERT INTO channels VALUES (?, ?)", [id_, records.channels[id_ - 1]])
        old.execute(f"ALTER TABLE readings ADD channel_{id_} REAL")
    for id_, series in enumerate(records.series.values(), 1):
        for time, counts in zip(series.times.tolist(), series.counts.tolist(), strict=True):
            old.execute("INSERT INTO readings VALUES (?, ?, ?, ?)", [time, id_, *counts])
    old.execute(f"INSERT INTO days SELECT time / {DAY}, count(*), 2 FROM readings GROUP BY 1")
    old.execute("INSERT INTO links VALUES ('a', 'b')")

    Traffic.migrations.apply(old)

    assert state(old) == state(device(replace(records, links=(("a", "b"),)), tmp_path))
    assert len(state(old)["doubts"]) == 1
    assert [each.added for each in imports.all_imports(old)] == [2 * 14 * 24 + 1]
    undo(old, 1)
    assert state(old) == state(database())


def test_remove_takes_a_period_or_a_station_with_its_links(tmp_path):
    db = device(replace(owner("abc"), links=(("a", "b"), ("b", "c"))), tmp_path)

    assert change(db, "remove", Selection("a")) == 14 * 24 + 1
    assert change(db, "remove", Selection(first=day(10))) == 2 * 4 * 24

    left = keeping(owner("abc").of("bc"), lambda times: times < seconds("2025-03-13"))
    assert_same(TASK.load(db), replace(left, links=(("b", "c"),)))
    with pytest.raises(Refusal, match=r'no station "a"\. It has "b", "c"'):
        change(db, "remove", Selection("a"))


def test_a_station_merges_into_another_and_later_files_follow(tmp_path, file):
    db = device(owner(["old"], range(7)), tmp_path / "old")
    ingest(db, counts_file(owner(["new", "other"], range(7, 14), seed=1), tmp_path / "new"))
    ingest(db, file("from,to", "old,other", "old,new", "new,other", name="links.csv"))

    assert change(db, "rename", "station", "old", "new") == 7 * 24
    later = ingest(db, file("station_id,time,in,out", "old,2025-03-17T00:00,99,98"))

    loaded = TASK.load(db)
    assert (list(loaded.series), store.links(db)) == (["new", "other"], [("new", "other")])
    assert loaded.series["new"].times.size == 14 * 24 + 1
    assert 'the station "old" as "new"' in later.notes[-1]
    undo(db, 2)
    np.testing.assert_array_equal(
        store.read(db, EVER).series["new"].counts[: 7 * 24],
        owner(["old"], range(7)).series["old"].counts,
    )


@pytest.mark.parametrize("subject", ["station", "channel"])
@pytest.mark.parametrize("names", [("south", "north"), ("south", "west", "north"), ("south", "x")])
def test_a_name_that_no_file_has_used_is_free_again(file, subject, names):
    def counts(name, count):
        station, channel = (name, "in") if subject == "station" else ("a", name)
        lines = (f"{station},2025-03-03T{hour:02}:00,{count}" for hour in range(9))
        return ingest(db, file(f"station_id,time,{channel}", *lines), column=(f"count={channel}",))

    db = database()
    counts("north", 10)
    for old, new in zip(("north", *names), names, strict=False):
        change(db, "rename", subject, old, new)

    assert counts("south", 20).replaced == 0
    assert held_names(db, ["north"]) == (names[-1] if subject == "channel" else "north",)
    held = store.stations if subject == "station" else store.channels
    assert set(held(db)) == {names[-1], "south"}
    change(db, "rename", subject, "south", "east")
    counts("south", 20)
    assert set(held(db)) == {names[-1], "east"}


def test_a_channel_merges_into_another(tmp_path):
    records = owner(channels=["in"])
    early, late = (
        keeping(records, lambda t, s=side: (t < seconds("2025-03-10")) == s) for side in (1, 0)
    )
    db = device(early, tmp_path / "early")
    ingest(db, counts_file(replace(late, channels=("entries",)), tmp_path / "late"))

    assert change(db, "rename", "channel", "entries", "in") == 2 * 7 * 24

    assert state(db) == state(device(records, tmp_path))
    with pytest.raises(Refusal, match="were merged"):
        ingest(db, counts_file(owner(channels=["in", "entries"]), tmp_path))


@pytest.mark.parametrize(
    ("subject", "old", "new", "cause"),
    [
        ("station", "z", "y", 'no station "z"'),
        ("channel", "z", "y", 'no channel "z"'),
        ("station", "a", " ", "blank"),
        ("channel", "in", "IN", "another name"),
        ("village", "a", "b", "no village"),
    ],
)
def test_a_renaming_that_cannot_be_is_refused(tmp_path, subject, old, new, cause):
    with pytest.raises(Refusal, match=cause):
        change(device(owner(days=range(1)), tmp_path), "rename", subject, old, new)


def export(seed, header="time,count", zone=""):
    [series] = owner(["a"], range(6), seed=seed).series.values()
    rows = zip(series.times, series.counts[:, 0], strict=True)
    return [header, *(f"{as_time(time).isoformat()}{zone},{count:.0f}" for time, count in rows)]


def test_a_second_counters_file_with_the_same_header_is_asked_for_its_station(agent, file):
    north, south = file(*export(0), name="north.csv"), file(*export(1), name="south.csv")
    agent("ingest", "traffic", north)

    with pytest.raises(Refusal, match=r"north\.csv differ.*--station NAME"):
        agent("ingest", "traffic", south)
    agent("ingest", "traffic", south, "--station", "south")
    agent("ingest", "traffic", file("time,count", "2025-03-08T23:00,91", name="correction.csv"))

    assert agent("status")["records"]["traffic"]["counts"]["readings"] == 2 * 6 * 24


def test_an_owner_accepts_renames_removes_and_undoes_at_the_command_line(agent, home, tmp_path):
    agent("ingest", "traffic", counts_file(with_counts(owner(), "a", "2025-03-12", 9999), tmp_path))
    assert "counted 9999" in str(agent("doubts"))

    agent("rename", "traffic", "--station", "a", "--to", "north", "--yes")
    agent("accept", "traffic", "--station", "north", "--yes")
    agent("remove", "traffic", "--station", "b", "--yes")

    [(name, series)] = TASK.load(home.records(Traffic)).series.items()
    assert (name, series.counts.max()) == ("north", 9999)
    agent("undo", "1", typed="y\n")
    assert state(home.records(Traffic)) == state(database())


def test_a_file_read_in_the_wrong_zone_and_then_in_the_right_one_counts_once(agent, home, file):
    utc, right = file(*export(0, zone="Z")), database()
    ingest(right, utc, timezone="Asia/Shanghai")

    agent("ingest", "traffic", utc, "--timezone", "Europe/London")
    agent("ingest", "traffic", utc, "--timezone", "Asia/Shanghai")

    assert state(home.records(Traffic)) == state(right)


def test_another_export_in_another_zone_is_noticed(file):
    db = database()
    lines = [f"a,{line}" for line in export(0, zone="Z")[1:]]
    ingest(db, file("station_id,time,in", *lines), timezone="Europe/London")
    ingest(db, file("station_id,time,in", *lines[1:]), timezone="Asia/Shanghai")
    assert "8 hours later" in imports.overlap_cautions(db)[0]


def test_an_old_watched_file_does_not_revert_a_later_correction(home, file):
    old = file("station_id,time,in", "a,2025-03-03T08:00,1", "a,2025-03-03T09:00,2")
    correction = file("station_id,time,in", "a,2025-03-03T09:00,3", name="later.csv")
    for each in (old, correction, old):
        ingesting.ingest(home, "traffic", [each], ReadOptions(), is_watched=True)
    assert TASK.load(home.records(Traffic)).series["a"].counts.tolist() == [[1], [3]]
