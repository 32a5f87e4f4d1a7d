"""Commands on stored records lose nothing unasked, and say what is true. The data is synthetic."""

import os
import shlex

import pytest

from edge_agent.records.watched_folder import WatchedFolder, refusals_in_words
from nightfleet_core.errors import Refusal
from nightfleet_core.records.wording import counted
from nightfleet_core.tables.options import ReadOptions
from tests.traffic.builders import counts_file, owner, with_counts
from tests.travel.builders import day, random_trips, trip, write

COUNTS = ("station_id", "time", "inflow", "outflow")
EIGHT, NINE = "2025-03-03T08:00", "2025-03-03T09:00"


@pytest.fixture
def count(agent, tmp_path):
    def ingest(name, *rows):
        return agent("ingest", "traffic", write(tmp_path / f"{name}.csv", rows, COUNTS))

    return ingest


def held(agent):
    return agent("status")["records"]["traffic"]["counts"]


def run(agent, command, *more, **options):
    return agent(*shlex.split(command.partition("nightfleet agent ")[2]), *more, **options)


def test_names_that_disagree_are_not_merged_until_one_gives_way(agent, count):
    count("a", ("a", EIGHT, 1, 2), ("b", EIGHT, 3, 4), ("a", "2025-03-04T08:00", 5, 6))
    with pytest.raises(Refusal, match="different counts in 3 readings"):
        agent("rename", "traffic", "--channel", "inflow", "--to", "outflow", "--yes")
    with pytest.raises(Refusal, match="different counts in 1 reading ") as refused:
        agent("rename", "traffic", "--station", "a", "--to", "b", "--yes")
    assert (held(agent)["readings"], agent("rename", "traffic", "--list")["renames"]) == (3, [])

    run(agent, str(refused.value), "--yes")
    assert agent("rename", "traffic", "--station", "a", "--to", "b")["renamed"] == 1


@pytest.mark.parametrize(
    ("subject", "old", "new"), [("station", "a", "b"), ("channel", "inflow", "outflow")]
)
def test_a_file_that_tells_merged_names_apart_waits_for_the_lift(agent, count, subject, old, new):
    agreeing = [("a", EIGHT, 1, ""), ("b", NINE, "", 2)]
    unlike = [("a", EIGHT, 1, 2), ("b", EIGHT, 3, 4)]
    count("agreeing", *agreeing)
    agent("rename", "traffic", f"--{subject}", old, "--to", new)
    agent("undo", 1)
    assert "as renamed before" in str(count("agreeing", *agreeing))
    assert held(agent)["readings"] == 2
    agent("undo", 2)

    with pytest.raises(Refusal, match="were merged") as refused:
        count("unlike", *unlike)
    renames = agent("rename", "traffic", "--list")["renames"]
    assert renames == [{"subject": subject, "old": old, "new": new}]
    run(agent, str(refused.value).splitlines()[0])
    assert count("unlike", *unlike)["added"] == 2
    with pytest.raises(Refusal, match="They rename none"):
        agent("rename", "traffic", f"--{subject}", old, "--lift")


def test_accept_asks_first_and_an_undo_takes_it_back(agent, tmp_path):
    spiked = with_counts(with_counts(owner(), "a", "2025-03-12", 9999), "b", "2025-03-12", 65_535)
    agent("ingest", "traffic", file := counts_file(spiked, tmp_path))
    [command] = [each["command"] for each in agent("doubts")["doubts"] if each["subject"] == "a"]
    with pytest.raises(Refusal, match="add --yes"):
        run(agent, command)

    assert run(agent, command, "--yes")["accepted"] == 1
    assert ("counted 9999" in agent.said, "65535" in agent.said) == (True, False)
    assert len(agent("doubts")["doubts"]) == 1
    agent("undo", 1)
    agent("ingest", "traffic", file)
    assert len(agent("doubts")["doubts"]) == 2


def test_days_still_to_come_cannot_be_accepted(agent, count, tmp_path):
    agent("ingest", "traffic", counts_file(owner(), tmp_path))
    count("ahead", ("a", "2099-01-01T08:00", 1, 2))
    rows = [*random_trips(0, days=20, residents=20), trip("17", 27_000, 7)]
    agent("ingest", "travel", write(tmp_path / "doors.csv", rows))
    for task in ("traffic", "travel"):
        assert agent("accept", task, "--yes")["accepted"] == 0
    assert [each["command"] for each in agent("doubts")["doubts"]] == [None, None]


def test_a_watched_folder_names_its_newest_refused_files(home, tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    watched = WatchedFolder(home, "travel", folder)
    for age, name in enumerate("dbcae", 1):
        os.utime(write(folder / f"{name}.csv", [("no", "doors")], ("x", "y")), (age, age))
        refusals = [watched.look(ReadOptions()) for _ in range(2)][-1]
    words = refusals_in_words(refusals)
    assert words.index("e.csv") < words.index("a.csv") < words.index("c.csv")
    assert ("d.csv" in words, "Nothing was imported" in words) == (False, False)


def test_readmit_leaves_no_earlier_records_and_remarks_on_a_far_day(agent, tmp_path):
    file = write(tmp_path / "a.csv", [trip("17", offset, 7) for offset in range(10)])
    agent("ingest", "travel", file)
    agent("forget", "--household", 17)
    agent("readmit", "--household", 17, "--from", "2099-01-01")
    assert "days ahead" in agent.said
    agent("readmit", "--household", 17, "--from", day(4))
    agent("ingest", "travel", file)
    with pytest.raises(Refusal, match="let in 3 records"):
        agent("readmit", "--household", 17, "--from", day(7))


def test_imports_count_a_record_once_and_show_corrections(agent, count):
    for _ in range(2):
        count("a", ("a", EIGHT, 1, 2), ("b", EIGHT, 3, 4))
        agent("remove", "traffic", "--station", "a", "--yes")
    count("fix", ("b", EIGHT, 5, 4))
    listed = agent("imports")["imports"]
    assert [(each["added"], each["replaced"]) for each in listed] == [(2, 0), (0, 1)]


def test_forget_and_remove_say_what_the_device_has(agent, tmp_path):
    rows = [trip("17", 0, 7, village=name) for name in ("east", "East", "west")]
    agent("ingest", "travel", write(tmp_path / "a.csv", rows))
    with pytest.raises(Refusal, match="None of the villages"):
        agent("forget", "--household", 999)
    agent("forget", "--household", 17, "--village", "east")
    assert ("--village East" in agent.said, "west" in agent.said) == (True, False)
    agent("undo", 1)
    with pytest.raises(Refusal, match="It has none"):
        agent("remove", "travel", "--village", "west")


def test_one_of_a_kind_is_singular():
    said = [counted(1, each) for each in ("stations", "classes", "registered")]
    assert [*said, counted(1200)] == ["1 station", "1 class", "1 registered", "1,200 records"]
