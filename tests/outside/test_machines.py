"""Boards, systems and users as they really are."""

import os
import re
import sqlite3
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from coordinator.broker import supervisor
from coordinator.broker.supervisor import Broker
from coordinator.home.folder import Home
from edge_agent.health.conditions import temperature_c
from edge_agent.records.ingesting import ingest
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.owner import leaving_nothing_to_root
from nightfleet_core.tables.options import ReadOptions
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
        (home / "twin").hardlink_to(outside / "secret")
        (home / "new").touch()
    assert sorted(of_root(home)) == ["guarded.toml", "twin"]
    assert (outside.stat().st_uid, of_root(outside)) == (0, ["secret"])
