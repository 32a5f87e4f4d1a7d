"""`agent forget` erases one household, all of it, and says only what is true."""

import resource
import signal

import pytest

from edge_agent.records.forgetting import forget
from nightfleet_core.errors import Refusal
from nightfleet_tasks.travel.task import Travel
from tests.travel.builders import day, random_trips, trip, write


def households(home):
    with home.records(Travel) as db:
        return sorted(db.execute("SELECT village, household FROM residents"))


def test_it_asks_which_village_and_spares_the_namesake(agent, home, tmp_path):
    file = write(tmp_path / "a.csv", [trip("17", 0, 7, village=name) for name in ("east", "west")])
    agent("ingest", "travel", file)
    with pytest.raises(Refusal, match="--village"):
        agent("forget", "--household", 17)

    assert agent("forget", "--household", 17, "--village", "east")["erased"] == 1
    agent("ingest", "travel", file)
    assert households(home) == [("west", "17")]


def test_it_covers_the_spellings_of_an_id(agent, home, tmp_path):
    ids = ["A17", "a17", "a-17", "\uff2117", "A170", "A1-7"]
    agent("ingest", "travel", write(tmp_path / "a.csv", [trip(each, 0, 7) for each in ids]))
    assert agent("forget", "--household", "A17")["erased"] == 4
    agent("ingest", "travel", write(tmp_path / "b.csv", [trip("A 17", 1, 7)]))
    assert households(home) == [("east", "A1-7"), ("east", "A170")]


@pytest.mark.parametrize(("asked", "gone"), [("17", ["17"]), ("1-17", ["1-17", "1_17"])])
def test_it_spares_ids_that_differ_by_a_mark_and_names_those_that_went(
    agent, home, tmp_path, asked, gone
):
    ids = ["17", "-17", "17-", "17#", "17*", "1-17", "1_17", "1.17", "1/17"]
    file = write(tmp_path / "a.csv", [trip(each, 0, 7) for each in ids])
    agent("ingest", "travel", file)
    assert agent("forget", "--household", asked)["ids"] == gone
    agent("ingest", "travel", file)
    assert {each for _, each in households(home)} == {*ids} - {*gone}


def test_the_register_brings_the_new_tenant_and_never_the_old_one(agent, home, tmp_path):
    def ages_after(name, **ages):
        rows = [("east", who, age) for who, age in ages.items()]
        file = write(tmp_path / f"{name}.csv", rows, ("village_id", "household_id", "age"))
        ages_after.said = str(agent("ingest", "travel", file))
        with home.records(Travel) as db:
            return dict(db.execute("SELECT household, age FROM register"))

    def change_tenants():
        agent("forget", "--household", "a")
        agent("readmit", "--household", "a")

    ages_after("all", a=83, b=30)
    change_tenants()
    assert ages_after("all", a=83, b=30) == {"b": 30}
    assert "only the new tenants' entries" in ages_after.said
    assert ages_after("a year on", a=84, b=31) == {"b": 31}

    assert ages_after("tenant", a=25) == {"a": 25, "b": 31}
    assert ages_after("all", a=83, b=30)["a"] == 25
    ages_after("mended", a=25, b=31)
    assert "old tenants" not in ages_after.said

    change_tenants()
    assert "a" not in ages_after("tenant", a=25)


def test_a_new_tenant_gets_in_and_the_old_one_stays_out(agent, tmp_path):
    file = write(tmp_path / "a.csv", [trip("17", offset, 7) for offset in range(10)])
    agent("ingest", "travel", file)
    with pytest.raises(Refusal, match="was not forgotten"):
        agent("readmit", "--household", 17)
    agent("forget", "--household", 17)
    agent("readmit", "--household", 17, "--from", day(7))
    assert agent("ingest", "travel", file)["added"] == 3


def test_no_undo_brings_a_forgotten_household_back(agent, home, tmp_path):
    for years in (59, 60):
        rows, header = [("east", "a-secret-id", years)], ("village_id", "household_id", "age")
        agent("ingest", "travel", write(tmp_path / f"{years}.csv", rows, header))
    agent("forget", "--household", "a-secret-id")
    assert agent("undo", 2)["returned"] == 0
    files = [path for path in home.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if b"a-secret-id" in path.read_bytes()]


def test_on_a_full_disk_it_says_that_the_records_are_gone(agent, home, tmp_path):
    rows = [*random_trips(0, days=400, residents=60), trip("17", 3, 7)]
    agent("ingest", "travel", write(tmp_path / "a.csv", rows))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        with pytest.raises(Refusal, match=r"Deleted 1 record of .17.,.*still on the disk"):
            forget(home, "17")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert ("east", "17") not in households(home)
    assert forget(home, "17").records == 0
