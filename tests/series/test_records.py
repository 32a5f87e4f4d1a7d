"""Sensor rows on a device: imports, undo, doubts, removal and retention."""

import json
from datetime import datetime

import numpy as np
import pytest

from edge_agent.records.ingesting import ingest
from edge_agent.records.payloads import ingest_payloads
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.database import transaction
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.task import Series
from tests.series.builders import table, times


def held(home, **settings):
    with home.records(Series) as db:
        return {each.name: each for each in Series(SeriesSettings(**settings)).load(db)}


def hourly(path, hours, start=datetime(2025, 3, 3), machine="p"):
    rows = ((machine, t, 20 + row % 17 / 4) for row, t in enumerate(times(hours, 3600, start)))
    return table(path, "machine,time,flow", rows)


def test_a_correction_and_a_second_logger_join_the_rows_and_can_be_undone(agent, home, tmp_path):
    first, second = times(2)
    agent("ingest", "series", table(tmp_path / "a.csv", "time,flow", [(first, 1), (second, 2)]))
    rows = [(first, "", 7, "idle"), (second, 5, 8, "busy")]
    agent("ingest", "series", table(tmp_path / "b.csv", "time,flow,heat,state", rows))
    columns = {name: cells.tolist() for name, cells in held(home)[""].columns.items()}
    assert columns == {"flow": [1, 5], "heat": [7, 8], "state": ["idle", "busy"]}

    agent("undo", 2, "--yes")
    assert {name: its.tolist() for name, its in held(home)[""].columns.items()} == {"flow": [1, 2]}


def test_a_file_without_times_adds_only_what_it_has_grown_by(agent, home, tmp_path):
    for name, count in (("a", 3), ("a", 5), ("b", 2)):
        agent("ingest", "series", table(tmp_path / name, "flow,heat", [(1, 2)] * count))
    assert held(home)[""].since_gap(5).tolist() == [0, 1, 2, 3, 4, 0, 1]
    with pytest.raises(Refusal, match="have times, and those on this device have none"):
        ingest(
            home, "series", [table(tmp_path / "c", "time,flow", [(*times(1), 1)])], ReadOptions()
        )


def test_live_messages_follow_each_other_with_or_without_a_time(home):
    messages = [{"machine": "bare", "flow": flow} for flow in (1, 1, 2)]
    for time in ("2025-03-03T08:00:00Z", "2025-03-03T08:00:01Z", "2025-03-03T08:00:01Z"):
        messages += [{"machine": "long", "time": time, "sensor": s, "value": 3} for s in "ab"]
    for message in messages:
        ingest_payloads(home, "series", [json.dumps(message).encode()], ReadOptions(), "a feed")
    bare, long = held(home).values()
    assert (bare.columns["flow"].tolist(), bare.since_gap(1).tolist()) == ([1, 1, 2], [0, 1, 2])
    assert [long.columns[name].tolist() for name in "ab"] == [[3, 3], [3, 3]]


def test_a_stray_day_and_a_failure_code_are_set_aside_but_a_far_reading_is_not(
    agent, home, tmp_path
):
    agent("ingest", "series", hourly(tmp_path / "week.csv", 7 * 24))
    rows = [
        ("p", "2025-03-09 23:10", -9999),
        ("p", "2025-03-09 23:20", 480),
        ("p", "2026-03-09", 21),
    ]
    agent("ingest", "series", table(tmp_path / "odd.csv", "machine,time,flow", rows))
    stray, code = agent("doubts")["doubts"]
    assert (stray["first"], stray["records"], code["first"]) == ("2026-03-09", 1, "2025-03-09")
    np.testing.assert_equal(held(home)["p"].columns["flow"][-2:], [np.nan, 480])
    assert str(home.holdings()["series"].newest) == "2025-03-09"

    for doubt in (stray, code):
        agent(*doubt["command"].split()[2:], "--yes")
    assert held(home)["p"].columns["flow"][-3:].tolist() == [-9999, 480, 21]
    assert not agent("doubts")["doubts"]


def test_a_machine_or_a_day_is_removed_and_old_days_go(agent, home, tmp_path):
    agent("ingest", "series", *(hourly(tmp_path / name, 5 * 24, machine=name) for name in "pq"))
    agent("ingest", "series", table(tmp_path / "r", "a,b", [(1, 2)] * 3), "--station", "r")
    day = ["--from", "2025-03-04", "--to", "2025-03-04"]
    assert agent("remove", "series", "--station", "p", *day, "--yes") == {"removed": 24}
    with home.records(Series) as db, transaction(db):
        assert Series.drop_old(db, keep_days=2) == 2 * 24 + 3 * 24
    assert {name: len(its) for name, its in held(home).items()} == {"p": 48, "q": 48, "r": 3}
    assert agent("remove", "series", "--station", "r", "--yes") == {"removed": 3}
    assert list(held(home)["p"].columns) == ["flow"]


def test_a_rename_holds_for_later_files_and_merges_only_what_agrees(agent, home, tmp_path):
    def add(header, *rows):
        file = table(tmp_path / f"{len([*tmp_path.iterdir()])}.csv", f"time,{header}", rows)
        return ingest(home, "series", [file], ReadOptions())[0].number

    def rename(*names):
        return agent("rename", "series", *names, "--yes")

    def stored():
        return {(n, c): its.tolist() for n, m in held(home).items() for c, its in m.columns.items()}

    first, second, third, fourth = times(4)
    add("fluss", (first, 1))
    assert rename("--station", "", "--to", "p") == {"renamed": 1}
    number = add("machine,flow", (second, "q", 2))
    rename("--channel", "Fluss", "--to", "flow")
    rename("--station", "q", "--to", "p")
    add("machine,fluss,flow", (third, "q", 3, ""))
    assert stored() == {("p", "flow"): [1, 2, 3]}
    agent("undo", number, "--yes")
    assert stored() == {("p", "flow"): [1, 3]}

    with pytest.raises(Refusal, match="--channel fluss --lift"):
        add("fluss,flow", (fourth, 4, 5))
    with pytest.raises(Refusal, match="--station q --lift"):
        add("machine,flow", (fourth, "p", 4), (fourth, "q", 5))
    rename("--station", "q", "--lift")
    assert [each["old"] for each in rename("--list")["renames"]] == ["", "fluss"]
    add("machine,flow,heat", (first, "q", 7, 8))
    for names in (("--station", "q", "--to", "p"), ("--channel", "heat", "--to", "flow")):
        with pytest.raises(Refusal, match="a merge would lose"):
            rename(*names)


def test_a_night_loads_the_newest_rows_or_the_first(agent, home, tmp_path):
    agent("ingest", "series", hourly(tmp_path / "rows.csv", 72))
    assert held(home, history=50)["p"].time_of(0) == "2025-03-03T22:00:00"
    assert held(home, train_rows=50)["p"].time_of(-1) == "2025-03-05T01:00:00"
