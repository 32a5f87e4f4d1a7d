"""A forgotten household stays out, whatever happens to the database of its records."""

import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from coordinator.members import backup as hub_backup
from coordinator.members import lockers
from coordinator.web.server import serving_http
from edge_agent.health.status import status_of
from edge_agent.home.forgotten_list import ForgottenEntry, ForgottenList
from edge_agent.records import backup
from edge_agent.records.forgetting import forget, readmit
from edge_agent.records.ingesting import ingest
from edge_agent.records.safekeeping import compare_with_coordinator
from edge_agent.training.workplace import workplace_of
from edge_agent.uplink.joining import join
from firmware_profiles.profile import find_profile
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.enrolment import Invite
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.travel.task import Travel
from tests.fleet.shell import ask, run
from tests.travel.builders import day, travel, trip, write

GONE = "a-secret-id"


@pytest.fixture
def load(tmp_path):
    def run(home, *villages):
        trips = [
            trip(who, offset, 7, village=village)
            for village in villages or ["east"]
            for who in (GONE, "stays")
            for offset in range(10)
        ]
        ingest(home, "travel", [write(tmp_path / "doors.csv", trips)], ReadOptions())

    return run


@pytest.fixture
def home(hub, joined, load, tmp_path):
    """It has records, and a backup of them."""
    with serving_http(hub):
        load(home := joined("east"))
    backup.back_up(home, tmp_path / "east.tar.gz")
    return home


@pytest.fixture
def restored(tmp_path):
    """On another machine, where the old home is not at hand."""
    file, folder = tmp_path / "east.tar.gz", tmp_path / "new/home"
    return lambda **more: backup.restore(file, folder, **more).home


def held(home):
    query = "SELECT household, count(*) FROM residents JOIN events ON resident = id GROUP BY 1"
    with home.records(Travel) as db:
        return dict(db.execute(query))


def trained_on(home):
    records = workplace_of(home).load_records(travel())
    return {who for community in records.values() for who in community.households}


def names_it(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if GONE.encode() in path.read_bytes()]


def move_records_aside(home):
    for path in home.folder.glob("records/travel.db*"):
        path.unlink()


def join_again(home, command, name):
    command("revoke", home.identity.name) if home.identity.name in devices(command) else None
    invite = Invite.from_text(command("invite", name)["invite"])
    return join(home.folder, invite, find_profile("generic"), again=True)


def devices(command):
    return [each["name"] for each in command("status")["devices"]]


def test_it_stays_out_after_the_cure_for_damaged_records(home, load):
    forget(home, GONE)
    move_records_aside(home)
    load(home)
    assert (held(home), names_it(home.folder)) == ({"stays": 10}, [])


@pytest.mark.parametrize("order", [("east", "west"), ("west", "east")])
def test_the_cure_spares_a_namesake_whose_village_came_later(home, load, order):
    forget(home, GONE)
    load(home, "west")
    move_records_aside(home)
    for village in order:
        load(home, village)
    assert held(home) == {GONE: 10, "stays": 20}


def test_a_new_tenant_survives_the_cure_and_a_later_backup(home, load, restored, tmp_path):
    forget(home, GONE)
    readmit(home, GONE, None, day(7))
    move_records_aside(home)
    load(home)
    backup.back_up(home, tmp_path / "east.tar.gz")
    assert held(home) == held(restored()) == {GONE: 3, "stays": 10}


def test_a_restored_device_trains_only_after_the_coordinator_has_told_it(hub, home, restored):
    with serving_http(hub):
        said = ask("agent", "forget", "--household", GONE, "--home", home.folder)
    assert said == {"erased": 10, "ids": [GONE], "pending": []}
    assert not names_it(hub.folder)

    new = restored()
    with pytest.raises(Refusal, match="It was restored"):
        trained_on(new)
    with serving_http(hub):
        assert trained_on(new) == {"stays"}
    assert (trained_on(new), names_it(new.folder)) == ({"stays"}, [])


def test_the_command_says_when_the_coordinator_has_no_copy(home):
    [pending] = ask("agent", "forget", "--household", GONE, "--home", home.folder)["pending"]
    assert "could not be asked" in pending


def test_a_home_that_was_moved_aside_is_read_at_once(home, restored, tmp_path):
    forget(home, GONE)
    with pytest.raises(Refusal, match="does not hold the keys"):
        restored(old_home=tmp_path)
    assert held(restored(old_home=home.folder)) == {"stays": 10}

    home.folder.rename(home.folder.with_name("damaged"))
    said = ask("agent", "restore", tmp_path / "east.tar.gz", "--home", home.folder)
    assert (len(said["old_homes"]), said["forgets"], said["erased"]) == (1, 1, 10)
    assert (held(home), names_it(home.folder)) == ({"stays": 10}, [])


def test_it_stays_out_when_both_sides_are_restored(hub, home, backed_up, restored, tmp_path):
    restore_coordinator = backed_up()
    forget(home, GONE)
    with serving_http(hub):
        compare_with_coordinator(home)
    with closing(sqlite3.connect(hub.folder / "access.db")) as db, db:
        db.execute("insert into lockers select locker, 'dam aged', device from lockers")
    restore_coordinator(aside=tmp_path / "hub.old")
    with serving_http(hub):
        assert trained_on(restored()) == {"stays"}


def test_both_restores_say_so_when_no_old_folder_can_tell_of_a_forget(hub, home, command, tmp_path):
    command("backup", file := tmp_path / "fleet.tar.gz")
    told = []
    hub_backup.restore(file, tmp_path / "far/hub", time.time(), tell=told.append)
    assert "forget those again" in told[0]
    said = run("agent", "restore", tmp_path / "east.tar.gz", "--home", tmp_path / "far/east")
    assert "No old folder" in said
    assert "forget those households again" in said


def test_the_list_outlasts_new_keys_and_new_names(hub, home, command, restored):
    with serving_http(hub):
        home = join_again(home, command, "second")
        forget(home, GONE)
        assert compare_with_coordinator(home) is None
        assert "turns this device away" in compare_with_coordinator(new := restored())
        assert trained_on(join_again(new, command, "third")) == {"stays"}


def test_a_damaged_entry_comes_back_and_a_restored_coordinator_gets_its_copy_again(
    hub, home, load, backed_up
):
    restore_coordinator = backed_up()
    forget(home, GONE)
    with serving_http(hub):
        compare_with_coordinator(home)
    restore_coordinator()
    with serving_http(hub):
        compare_with_coordinator(home)
        [entry] = home.credentials.folder.glob("forgotten-*")
        entry.write_bytes(b"\xff" + entry.read_bytes()[1:])
        compare_with_coordinator(home)
    move_records_aside(home)
    load(home)
    assert held(home) == {"stays": 10}


def test_a_village_that_the_backup_lacks_is_barred_when_it_comes(home, load, restored):
    load(home, "west")
    forget(home, GONE, "west")
    load(new := restored(old_home=home.folder), "west")
    assert held(new) == {GONE: 10, "stays": 20}


def test_a_forget_whose_village_is_in_doubt_stops_the_training_until_it_is_settled(home, load):
    load(home, "west")
    ForgottenList(home).add(ForgottenEntry(task="travel", household=GONE, village=None))
    with pytest.raises(Refusal, match="may have records") as refused:
        trained_on(home)
    assert GONE not in str(refused.value)
    assert any("--village" in each for each in status_of(home)["notices"])
    forget(home, GONE, "west")
    assert trained_on(home) == {GONE, "stays"}


def test_a_long_list_travels_in_pages_and_within_its_limit(hub, home, restored, monkeypatch):
    listed = ForgottenList(home)
    for number in range(30):
        listed.add(
            ForgottenEntry(task="travel", household=f"{number}", village="\N{HOUSE BUILDING}" * 450)
        )
    with serving_http(hub):
        assert compare_with_coordinator(home) is compare_with_coordinator(new := restored()) is None
        assert ForgottenList(new).sealed() == listed.sealed()

        monkeypatch.setattr(lockers, "MAX_LOCKER_BYTES", sum(map(len, listed.sealed())))
        forget(home, GONE)
        assert "keeps at most" in compare_with_coordinator(home)
    with closing(sqlite3.connect(hub.folder / "access.db")) as db:
        assert db.execute("select count(*) from lockers").fetchone() == (30,)


def test_another_device_gets_nothing_and_can_open_nothing(hub, home, joined, tmp_path):
    forget(home, GONE)
    with serving_http(hub):
        compare_with_coordinator(home)
        compare_with_coordinator(other := joined("west"))
    assert not ForgottenList(other).ids()
    for path in home.credentials.folder.glob("forgotten-*"):
        shutil.copy(path, other.credentials.folder)
    assert not ForgottenList(other).entries()
