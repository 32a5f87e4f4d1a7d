"""Boards, systems and users as they really are."""

import os
import re
import sqlite3
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from coordinator.broker import supervisor
from coordinator.broker.supervisor import Broker
from coordinator.home.folder import Home
from edge_agent.health.conditions import temperature_c
from edge_agent.records.ingesting import ingest
from edge_agent.serving.live.forgetting import renew_from_a_command
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.errors import Refusal
from nightfleet_core.logs import LOG_FILE, _File
from nightfleet_core.processes import start_child
from nightfleet_core.storage.lock import is_running
from nightfleet_core.storage.owner import leaving_nothing_to_root
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Answer
from tests.fleet.doors import household, write_doors
from tests.fleet.shell import eventually, log_of
from tests.outside.commands import here
from tests.records.homes import new_home

ROOT, SERVICE = Path(__file__).parents[2], 54321

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")


def test_a_jetson_nanos_zone_that_always_reads_100_degrees_is_left_out(tmp_path):
    zones = {"AO-therm": 41500, "CPU-therm": 36000, "PMIC-Die": 100_000}
    for number, (kind, reading) in enumerate(zones.items()):
        (zone := tmp_path / f"sys/class/thermal/thermal_zone{number}").mkdir(parents=True)
        (zone / "type").write_text(f"{kind}\n")
        (zone / "temp").write_text(f"{reading}\n")
    assert temperature_c(tmp_path) == 41.5
    (zone.with_name("thermal_zone1") / "temp").write_text("100000\n")
    assert temperature_c(tmp_path) == 100


def test_debian_11s_sqlite_is_named_and_costs_no_invite(listening, command, joined, monkeypatch):
    invite = command("invite", "east")["invite"]
    with monkeypatch.context() as old:
        old.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
        old.setattr(sqlite3, "sqlite_version", "3.34.1")
        for act in (lambda: joined(invite), lambda: command("status")):
            with pytest.raises(Refusal, match=r"^This Python has SQLite 3\.34\.1.*3\.35"):
                act()
    assert joined(invite).identity.name == "east"


@pytest.mark.parametrize(("minor", "fits"), [(10, False), (11, True), (14, True), (15, False)])
def test_pip_and_make_admit_only_a_python_that_has_a_runtime(minor, fits, monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (f"3.{minor}.2" in SpecifierSet(project["requires-python"])) == fits
    [check] = re.findall(r"-c '(.*version_info.*)'", (ROOT / "Makefile").read_text())
    with monkeypatch.context() as other, pytest.raises(SystemExit) as ended:
        other.setattr(sys, "version_info", (3, minor, 2))
        exec(check)
    assert (not ended.value.code) == fits


def test_a_mosquitto_that_apparmor_confines_gives_way_to_the_embedded_broker(
    hub, tmp_path, monkeypatch
):
    (confined := tmp_path / "mosquitto").write_text(
        '#!/bin/sh\necho "Error: Unable to open config file $2." >&2\nexit 3\n'
    )
    confined.chmod(0o755)
    monkeypatch.setattr(supervisor, "find_mosquitto", lambda: str(confined))
    with Broker(hub) as broker:
        assert broker.kind == "embedded (amqtt)"
    insisting = Home(hub.folder, hub.settings.with_(broker="mosquitto"))
    with pytest.raises(Refusal, match="AppArmor"), Broker(insisting):
        pass


def given_to_the_service(folder):
    for path in (folder, *folder.rglob("*")):
        os.chown(path, SERVICE, SERVICE)
    return folder


def of_root(folder):
    return [path.name for path in folder.rglob("*") if path.lstat().st_uid == 0]


@as_root
def test_roots_commands_leave_a_services_homes_to_the_service(listening, hub, command, tmp_path):
    given_to_the_service(hub.folder)
    for name in ("east", "again", "hub again"):
        (tmp_path / name).mkdir()
        given_to_the_service(tmp_path / name)
    east, doors = ("--home", tmp_path / "east"), write_doors(tmp_path / "doors.csv", "east")
    for words in (
        ("join", command("invite", "east")["invite"], "--profile", "generic"),
        ("status",),
        ("ingest", "travel", doors),
        ("forget", "--household", household("east", 1)),
        ("report",),
        ("backup", tmp_path / "east.tar.gz"),
    ):
        here("agent", *words, *east)
        assert not of_root(tmp_path / "east"), words[0]
    here("agent", "restore", tmp_path / "east.tar.gz", "--home", tmp_path / "again")
    for words in ("token add t", "webhook --stale-days 2", "move --http-port 9", "replace-key"):
        command(*words.split())
        assert not of_root(hub.folder), words
    command("backup", tmp_path / "hub.tar.gz")
    command("restore", tmp_path / "hub.tar.gz", home=tmp_path / "hub again")
    assert not of_root(tmp_path / "again") + of_root(tmp_path / "hub again")
    assert (tmp_path / "east.tar.gz").stat().st_uid == 0


@as_root
def test_a_running_service_can_open_the_records_before_roots_import_has_ended(tmp_path):
    given_to_the_service((home := new_home(tmp_path / "east")).folder)
    ingest(home, "travel", [write_doors(tmp_path / "doors.csv", "east")], ReadOptions())
    assert (home.folder / "records/travel.db").exists()
    assert not [name for name in of_root(home.folder) if not name.endswith(".changed")]


@as_root
def test_a_coordinator_that_root_ran_and_killed_leaves_nothing_of_roots(tmp_path):
    folder = given_to_the_service((fleet := LocalFleet(tmp_path)).coordinator.folder)
    with fleet:
        eventually(lambda: "Connected to the broker" in log_of(fleet.coordinator))
        fleet.processes[folder].kill()
    assert (folder / "broker.log").exists()
    assert not of_root(folder)


@as_root
def test_no_file_is_given_away_that_was_roots_before_or_lies_outside(tmp_path):
    (home := tmp_path / "home").mkdir()
    (outside := tmp_path / "system").mkdir()
    given_to_the_service(home)
    for file in (home / "guarded.toml", outside / "secret"):
        file.touch()
    with leaving_nothing_to_root(home):
        (home / "folder").symlink_to(outside)
        os.lchown(home / "folder", SERVICE, SERVICE)
        (home / "twin").hardlink_to(outside / "secret")
        (home / "new").touch()
    assert sorted(of_root(home)) == ["guarded.toml", "twin"]
    assert (outside.stat().st_uid, of_root(outside)) == (0, ["secret"])


@pytest.fixture
def served():
    """A service's home, beside a folder of root's. The service can reach both."""
    with tempfile.TemporaryDirectory() as both:
        Path(both).chmod(0o755)
        (system := Path(both, "system")).mkdir()
        (system / "secret").write_text("root's")
        given_to_the_service((home := new_home(Path(both, "east"))).folder)
        yield home, system


@as_root
def test_a_link_that_takes_the_homes_place_during_a_command_gains_nothing(served):
    home, system = served
    with leaving_nothing_to_root(home.folder):
        (home.folder / "new").write_text("for the service")
        moved = home.folder.rename(home.folder.with_name("moved"))
        home.folder.symlink_to(system)
    assert (of_root(system), of_root(moved)) == (["secret"], [])


@as_root
def test_roots_file_stays_roots_under_any_name(served):
    home, _ = served
    (home.folder / "guarded.toml").write_text("root's")
    with leaving_nothing_to_root(home.folder):
        (home.folder / "guarded.toml").rename(home.folder / "run.lock")
        is_running(home.folder)
    assert of_root(home.folder) == ["run.lock"]


@as_root
@pytest.mark.parametrize("target", ["secret", "absent"])
def test_root_writes_through_no_link_in_a_services_home(served, target):
    home, system = served
    writers = {
        "run.lock": lambda: is_running(home.folder),
        LOG_FILE: lambda: _File(home.folder / LOG_FILE).close(),
        "broker.log": lambda: start_child(["true"], home.folder / "broker.log").wait(),
        "outputs.due": lambda: home.note_forgetting("travel"),
    } | ({"agent.db": home.store} if target == "absent" else {})
    for name, write in writers.items():
        (home.folder / name).symlink_to(system / target)
        with pytest.raises(Refusal, match=f"{name} is a link"):
            write()
    assert [(each.name, each.read_text()) for each in system.iterdir()] == [("secret", "root's")]


class Said(Answer):
    def in_words(self):
        return "at seven"


@as_root
def test_roots_forget_renews_only_the_outputs_that_the_service_may_write(served):
    home, system = served
    (home.folder / "settings.toml").write_text(
        "".join(
            f'[[outputs]]\ntask = "travel"\nfile = "{file}"\n'
            for file in (system / "secret", "answer.json")
        )
    )
    before = os.geteuid(), os.getegid(), os.getgroups()
    renew_from_a_command(home, lambda *_: Said(release=1))
    assert ((system / "secret").read_text(), of_root(system)) == ("root's", ["secret"])
    assert (home.folder / "answer.json").stat().st_uid == SERVICE
    assert (os.geteuid(), os.getegid(), os.getgroups()) == before
