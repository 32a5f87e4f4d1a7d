"""Removals outlive a restore, and what cannot be known after one stays off."""

import shutil
import sqlite3
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from coordinator.home.folder import Home
from coordinator.members import carrying, confirmation, removals
from coordinator.members.accounts import Access, removal_of
from coordinator.members.backup import back_up
from edge_agent.uplink.https import TurnedAway
from edge_agent.uplink.removals import carried_by, compare_lists
from edge_agent.uplink.renewal import renew
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.errors import Refusal
from tests.fleet.doors import add_villages
from tests.fleet.shell import ask, eventually, fetch, night_of, run

PASSWORD = "correct horse battery"


@pytest.fixture
def carriers(joined, listening):
    """Joins devices that have run, and so carry the list."""

    def join(*names):
        homes = [joined(name) for name in names]
        speak(*homes)
        return homes

    return join


def speak(*homes):
    for home in homes:
        compare_lists(home)


def off(hub):
    return hub.store().unconfirmed()


def names(hub):
    return [each.name for each in hub.store().devices()]


def audited(command):
    return [(each["action"], each["subject"]) for each in command("audit")]


def test_running_devices_bring_every_removal_to_a_new_machine(tmp_path):
    with LocalFleet(tmp_path / "fleet") as fleet:
        old, address = fleet.coordinator, fleet.coordinator.settings.dashboard
        add_villages(fleet, "east", "west")
        tokens = {name: Access(old.folder).add_token(name, "admin") for name in ("kept", "gone")}
        eventually(lambda: all(carried_by(each).is_witness for each in fleet.agents.values()))
        back_up(old, tmp_path / "fleet.tar.gz")
        fleet.stop_agent("west")  # so that it does not know, and cannot tell on itself
        run("coordinator", "revoke", "west", "--home", old.folder)
        run("coordinator", "token", "remove", "gone", "--home", old.folder)
        fleet.stop_agent("east")
        fleet.stop_coordinator()
        shutil.rmtree(old.folder)

        hub = ("--home", tmp_path / "elsewhere")
        run("coordinator", "restore", tmp_path / "fleet.tar.gz", *hub)
        fleet.coordinator, west = Home.open(hub[1]), fleet.agents["west"]
        fleet.start_coordinator()
        fleet.start_agent("west")
        eventually(lambda: west.activity() and "was restored" in str(west.activity().notices))

        def status(name):
            return fetch(f"{address}/api/status", Authorization=f"Bearer {tokens[name]}")[0]

        assert not west.activity().connected
        assert not any(each.connected for each in fleet.coordinator.store().devices())
        assert (status("kept"), status("gone")) == (401, 401)

        fleet.start_agent("east")
        eventually(lambda: names(fleet.coordinator) == ["east"])
        assert night_of(fleet, rounds=1).took_part == ("east",)
        assert ask("coordinator", "confirm", "--all", *hub)["confirmed"]["tokens"] == ["kept"]
        assert (status("kept"), status("gone")) == (200, 401)
        log = [(each["action"], each["subject"]) for each in ask("coordinator", "audit", *hub)]
        assert {("revoked", "west"), ("removed token", "gone")} < set(log)
        assert not west.activity().connected


def test_a_fleet_with_no_removal_comes_back_by_itself(hub, carriers, backed_up):
    homes = carriers("east", "north", "west")
    backed_up()()
    assert off(hub) == ["east", "north", "west"]
    speak(*homes)
    assert not off(hub)


def test_a_device_that_was_away_cannot_clear_a_revoked_one(hub, command, carriers, backed_up):
    east, north, west = carriers("east", "north", "west")
    restore = backed_up()
    command("revoke", "west")
    speak(east)
    [before] = (each for each in command("audit") if each["action"] == "revoked")
    restore()

    speak(north, west)
    assert "west" in off(hub)
    speak(east, east)
    assert (names(hub), off(hub)) == (["east", "north"], [])
    [after] = (each for each in command("audit") if each["action"] == "revoked")
    assert (after["who"], after["subject"]) == (before["who"], "west")
    with pytest.raises(TurnedAway, match="revoked"):
        renew(west)


def test_a_majority_waits_a_while_for_the_rest(hub, carriers, backed_up, monkeypatch):
    *running, _ = carriers("a", "b", "c", "dead")
    backed_up()()
    speak(*running)
    assert off(hub) == ["a", "b", "c"]
    monkeypatch.setattr(confirmation, "SETTLING_SECONDS", 0)
    speak(running[0])
    assert not off(hub)


def test_nobody_vouches_for_itself_or_without_a_list(hub, command, carriers, joined, backed_up):
    [east] = carriers("east")
    backed_up()()
    speak(east)
    assert off(hub) == ["east"]
    with pytest.raises(Refusal, match='No device called "eats" waits'):
        command("confirm", "--device", "east", "--device", "eats")
    assert command("status")["unconfirmed"]["devices"] == ["east"]

    west = joined("west")  # it has never run, as if its agent were too old to carry anything
    backed_up()()
    speak(west, west)
    assert off(hub) == ["east", "west"]
    command("confirm", "--device", "east")
    assert off(hub) == ["west"]
    assert ("confirmed device", "east") in audited(command)


def test_old_secrets_stay_dead_even_after_a_hasty_confirmation(hub, command, carriers, backed_up):
    [east], access = carriers("east"), Access(hub.folder)
    for name in ("kept", "reset", "gone", "renewed"):
        access.add_operator(name, "admin", PASSWORD)
    session, restore = access.log_in("kept", PASSWORD), backed_up()
    command("operator", "add", "reset", "--replace", "--role", "read-only")
    for name in ("gone", "renewed"):
        command("operator", "remove", name)
    speak(east)
    assert b"gone" not in (east.credentials.folder / "removals.json").read_bytes()
    restore()

    assert access.log_in("kept", PASSWORD) is None
    command("operator", "add", "renewed", "--replace")
    command("confirm", "--all")
    speak(east)
    assert [each.name for each in access.accounts("operator")] == ["kept", "renewed"]
    assert access.log_in("kept", PASSWORD)
    assert access.by_session(session) is None
    assert {("replaced operator", "reset"), ("removed operator", "gone")} < set(audited(command))


def test_an_heir_that_the_backup_lacks_brings_its_forerunners_removal(
    hub, command, carriers, backed_up
):
    [old] = carriers("east")
    command("tag", "east", "coast")
    restore = backed_up()
    [heir] = carriers(command("invite", "east", "--replace")["invite"])
    restore()

    speak(heir)
    with pytest.raises(TurnedAway, match="revoked or replaced"):
        renew(old)
    assert hub.store().device("east").tags == ("coast",)
    assert len(carried_by(heir).entries) == 1


def test_a_revoked_device_learns_of_no_later_removal_and_can_forge_none(hub, command, carriers):
    east, west = carriers("east", "west")
    command("revoke", "west")
    command("token", "add", "later")
    command("token", "remove", "later")
    speak(east, west)
    [own] = carried_by(west).entries
    assert carried_by(east).entries[0] == own

    altered = carried_by(west).with_(entries=(own[:-8] + "AAAAAAAA", "A" * 24))
    (west.credentials.folder / "removals.json").write_text(altered.model_dump_json())
    before = audited(command)
    speak(west)
    assert (names(hub), audited(command)) == (["east"], before)


def test_a_long_list_travels_in_pages_and_its_oldest_entries_make_way(
    hub, carriers, backed_up, monkeypatch
):
    [east], restore = carriers("east"), backed_up()
    with Access(hub.folder).opened() as db, db.atomic():
        for number in range(60):
            removals.add(db, removal_of("token", "𝕏" * 64, str(number), False, "𝕏" * 200))
    speak(east)
    restore()
    speak(east)
    with Access(hub.folder).opened() as db:
        assert len(removals.secrets_in(db)) == 60

    whole = carried_by(east).entries
    monkeypatch.setattr(carrying, "MAX_CARRIED", 50)
    monkeypatch.setattr(carrying, "_DROPPED_AT_ONCE", 20)
    speak(east)
    assert carried_by(east).entries == whole[20:]


@pytest.mark.parametrize("is_beside", [True, False])
def test_the_old_folder_gives_the_removals_that_no_device_heard_of(
    hub, command, carriers, backed_up, tmp_path, is_beside
):
    carriers("east", "west")
    command("token", "add", "gone")
    restore = backed_up()
    command("revoke", "west")
    command("token", "remove", "gone")
    for each in hub.folder.glob("coordinator.db*"):
        each.write_bytes(b"damaged" * 1000)

    aside = tmp_path / ("hub.old" if is_beside else "devices/hub.old")
    said = restore(*[] if is_beside else ["--old-home", aside], aside=aside)
    assert said["unconfirmed"] == {"devices": ["east"], "operators": [], "tokens": []}
    assert {("revoked", "west"), ("removed token", "gone")} < set(audited(command))

    with pytest.raises(Refusal, match="does not hold the keys"):
        command("restore", tmp_path / "fleet.tar.gz", "--old-home", tmp_path, home=tmp_path / "new")
    assert not any((tmp_path / "new").iterdir())


def test_an_older_versions_backup_and_old_folder_are_read(command, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "saved/format-1.tar.gz") as saved:
        saved.extractall(tmp_path, filter="data")
    old, file = tmp_path / "coordinator", tmp_path / "old.tar.gz"
    with closing(sqlite3.connect(old / "coordinator.db")) as db:
        db.execute("pragma wal_checkpoint(truncate)")
    (old / "backup.json").write_text(f'{{"made_at": {time.time()}}}')
    with tarfile.open(file, "w:gz") as archive:
        for pattern in ("*.json", "*.db", "keys/*", "files/*"):
            for path in old.glob(pattern):
                archive.add(path, str(path.relative_to(old)))

    assert command("restore", file, home=tmp_path / "a")["unconfirmed"]["devices"] == ["east"]
    command("confirm", "--all", home=tmp_path / "a")
    assert command("status", home=tmp_path / "a")["jobs"][0]["release"] == 1

    with closing(sqlite3.connect(old / "coordinator.db")) as db, db:
        db.execute("update keys set revoked = true")
    assert command("restore", file, home=tmp_path / "b")["devices"] == 0
