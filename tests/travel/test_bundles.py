"""A day's bundle holds what its rows hold, whatever has happened to them."""

import numpy as np
import pytest

from edge_agent.records import changes
from edge_agent.records.ingesting import ingest
from edge_agent.records.payloads import ingest_payloads
from edge_agent.records.retention import drop_old_records
from nightfleet_core.records.upkeep import Selection
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.travel.records import bundles, loading, store
from nightfleet_tasks.travel.records.communities import DAY, day_number
from nightfleet_tasks.travel.task import Travel
from tests.records.homes import new_home
from tests.travel.builders import HEADER, day, device, random_trips, trip, write


def unbundled_days(db):
    """Also holds each bundle against its rows."""
    stored = {(village, at): its for village, at, its in db.execute("SELECT * FROM bundles")}
    lacking = set()
    for village in store.villages(db):
        events = bundles.from_rows(db, village, store.FOREVER)
        days = events["time"] // DAY
        assert bundles.read(db, village, store.FOREVER, {*days}).tobytes() == events.tobytes()
        for at in {*days.tolist()}:
            if (its := stored.pop((village, at), None)) is None:
                lacking.add(at)
            else:
                assert its == events[days == at].tobytes()
    assert not stored, "a bundle has outlived its day"
    return lacking


@pytest.mark.parametrize("seed", range(3))
def test_bundles_follow_imports_corrections_undos_removals_and_forgets(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "_READ_AT_ONCE", 25)
    home, rng = new_home(tmp_path / "home"), np.random.default_rng(seed)

    def add(step):
        rows = random_trips(seed, 8, 5, rng.choice(["east", "west"]), int(rng.integers(4)))
        rows = [(*row, rng.choice(["in", "out"])) for row in rows if rng.random() < 0.7]
        file = write(tmp_path / f"{step}.csv", rows, (*HEADER, "direction"))
        return ingest(home, "travel", [file], ReadOptions())[0].number

    def forget(db):
        return Travel.forget(db, "home-3", store.villages(db)[0])

    first, second = add(0), add(1)
    steps = [
        lambda: add(2),
        lambda: add(3),
        lambda: changes.undoing(home, changes.find_import(home, first)).make(),
        lambda: changes.undoing(home, changes.find_import(home, second)).make(),
        changes.removing(home, "travel", Selection(first=day(4), last=day(5))).make,
        changes.Change(home, Travel, forget).make,
        changes.Change(home, Travel, lambda db: Travel.drop_old(db, 7)).make,
    ]
    add(4)
    for step in rng.permutation(steps):
        step()
        with home.records(Travel) as db:
            assert store.count_events(db) and unbundled_days(db) == set()


def test_a_nearly_full_disk_stops_neither_an_upgrade_nor_a_removal(tmp_path, monkeypatch):
    home = new_home(tmp_path / "home")
    ingest(home, "travel", [write(tmp_path / "a.csv", random_trips(0, 8, 5))], ReadOptions())
    with home.records(Travel) as db:
        before = loading.community(db, "east").events
        db.executescript(
            """DROP TRIGGER drop_bundle; DROP TABLE bundles;
            DELETE FROM _sqlite_migrations WHERE name = 'bundle_days'"""
        )

    with monkeypatch.context() as full:
        full.setattr(bundles, "free_bytes", lambda _: before.nbytes)
        with home.records(Travel) as db:
            assert loading.community(db, "east").events.tobytes() == before.tobytes()
        assert changes.removing(home, "travel", Selection(first=day(4), last=day(4))).make()
        with home.records(Travel) as db:
            assert unbundled_days(db) and not db["bundles"].count

    drop_old_records(home)
    with home.records(Travel) as db:
        assert not unbundled_days(db)


def test_a_feed_leaves_only_its_newest_day_unbundled(tmp_path):
    home = new_home(tmp_path / "home")
    for offset, hour in [(0, 7), (0, 9), (1, 7), (0, 23), (1, 8)]:
        message = write(tmp_path / "message.csv", [trip("ann", offset, hour)]).read_bytes()
        ingest_payloads(home, "travel", [message], ReadOptions(), "the local API")
        with home.records(Travel) as db:
            assert unbundled_days(db) == {day_number(day(offset))}


def test_events_of_one_second_lie_in_order_of_their_names_whichever_came_first(tmp_path):
    rows = [trip("bo", 0, 7, "park"), trip("bo", 0, 7, "gym"), trip("ann", 0, 7, "shop")]
    community = loading.community(device(write(tmp_path / "a.csv", rows)), "east")
    assert [community.names[place] for place in community.events["place"]] == [
        "shop",
        "gym",
        "park",
    ]
