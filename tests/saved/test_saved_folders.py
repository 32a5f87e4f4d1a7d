"""Folders that earlier versions wrote keep opening, whole.

Each archive holds the homes of a coordinator and of one agent after a night of travel, on the
synthetic records of `tests/fleet/doors.py`. Never rewrite one. Before a stored format changes,
add another: `python -m tests.saved.test_saved_folders tests/saved/format-N.tar.gz`.
"""

import json
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from coordinator.home.folder import Home
from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from nightfleet.local_fleet import LocalFleet
from tests.fleet.doors import DAY_AFTER, household, write_doors
from tests.fleet.shell import ask

ARCHIVES = ["format-1.tar.gz"]


def readings(folder):
    hub, east = ("--home", folder / "coordinator"), ("--home", folder / "devices/east")
    question = ("--household", household("east", 1), "--date", DAY_AFTER)
    [device] = ask("coordinator", "status", *hub)["devices"]
    [release] = ask("release", "list", "doors", *hub)
    return {
        "serving": device["serving"],
        "reason": ask("job", "show", "doors", *hub)["last_night"]["reason"],
        "metrics": release["metrics"],
        "records": ask("agent", "status", *east)["records"],
        "probabilities": ask("agent", "predict", "travel", *question, *east)["probabilities"],
    }


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_saved_folder_gives_what_it_gave_when_it_was_written(name, tmp_path):
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extractall(tmp_path, filter="data")
    then, now = json.loads((tmp_path / "readings.json").read_text()), readings(tmp_path)

    assert now.pop("probabilities") == pytest.approx(then.pop("probabilities"), abs=1e-5)
    assert now == then
    ask("release", "export", "doors", "--out", tmp_path, "--home", tmp_path / "coordinator")


def test_stored_jobs_become_secure_unless_they_need_or_chose_otherwise(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    others = {
        "firm": {"aggregation": "median"},
        "reads": {"method": "flhc"},
        "few": {"sample": 2},
    }
    with closing(sqlite3.connect(tmp_path / "coordinator/coordinator.db")) as db, db:
        job = json.loads(db.execute("select record from jobs").fetchone()[0])
        rows = [(name, json.dumps(job | each | {"name": name})) for name, each in others.items()]
        db.executemany("insert into jobs values (?, ?)", rows)

    store = Home.open(tmp_path / "coordinator").store()
    found = [store.job(name).aggregation for name in ("doors", *others)]
    assert (job["aggregation"], found) == ("mean", ["secure", "median", "mean", "secure"])
    assert store.job("few").sample == 3


def save(archive_path, folder):
    with LocalFleet(folder) as fleet:
        fleet.add_device("east", "travel", [write_doors(folder / "doors.csv", "east")])
        fleet.start_agent("east")
        store = fleet.coordinator.store()
        jobs.add(store, job := jobs.make_job("doors", "travel", None, {}, None, paused=True))
        wait_for_night(fleet.coordinator, store.add_night(job).number, lambda night: None)
    (folder / "readings.json").write_text(json.dumps(readings(folder)))

    def is_kept(entry):
        return None if entry.name.endswith((".txt", ".log", ".conf", ".csv")) else entry

    with tarfile.open(archive_path, "w:gz") as archive:
        archive.add(folder, ".", filter=is_kept)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        save(sys.argv[1], Path(scratch))
