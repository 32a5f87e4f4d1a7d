"""The homes of the other tasks keep opening, and give the answers that they gave.

Each archive holds a coordinator and one of two agents after a short night on the task's synthetic
records. Never rewrite one. Before a stored format changes, add others:
`python -m tests.saved.test_saved_tasks TASK tests/saved/format-N-TASK.tar.gz`.
"""

import json
import os
import pkgutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from coordinator.home.folder import Home
from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from coordinator.records import Night
from coordinator.rules.phases.survey import brief
from export.building.declared import build, layout_of
from nightfleet.experiment import Experiment
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.plugins import find_task
from nightfleet_core.protocol.messages import Plan
from nightfleet_core.tables.options import ReadOptions
from tests.fleet.shell import ask

EXAMPLE = Path(__file__).parents[2] / "examples/pumps"
ARCHIVES = [(1, "traffic"), (1, "vision"), (1, "pumps")]


def readings(folder, task):
    hub, device = ("--home", folder / "coordinator"), ("--home", folder / "devices/0")
    question = json.loads((folder / "question.json").read_text())
    options = [
        each
        for option, value in question.items()
        for each in (f"--{option}", folder / option if value is None else value)
    ]
    return {
        "release": ask("release", "list", task, *hub)[0]["metrics"],
        "records": ask("agent", "status", *device)["records"],
        "answer": ask("agent", "predict", task, *options, *device),
    }


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        place: leaf for key, each in items for place, leaf in leaves(each, (*path, key)).items()
    }


@pytest.fixture
def example_is_installed(tmp_path, monkeypatch):
    (info := tmp_path / "site/pumps-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: pumps\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[nightfleet.tasks]\npumps = pumps_task.task:Pumps\n")
    monkeypatch.setenv("PYTHONPATH", f"{info.parent}{os.pathsep}{EXAMPLE}", prepend=os.pathsep)


@pytest.mark.usefixtures("example_is_installed")
@pytest.mark.parametrize(("version", "task"), ARCHIVES)
def test_a_saved_home_holds_and_answers_what_it_did(version, task, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"format-{version}-{task}.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    then = leaves(json.loads((tmp_path / "readings.json").read_text()))
    now = leaves(readings(tmp_path, task))

    # Cautions say how old the records are.
    kept = {place: value for place, value in then.items() if "cautions" not in place}
    for place, value in kept.items():
        close = pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value
        assert now.get(place) == close, place
    assert len(ask("agent", "imports", "--home", tmp_path / "devices/0")["imports"]) == 1
    job = ask("job", "show", task, "--home", tmp_path / "coordinator")
    assert job["aggregation"] == "secure"


@pytest.mark.parametrize(
    "name", ["format-1", "format-1-traffic", "format-1-vision", "format-1-pumps"]
)
def test_a_saved_job_goes_on_from_its_release(name, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.syspath_prepend(EXAMPLE)
    home = Home.open(tmp_path / "coordinator")
    [job], [release] = home.store().jobs(), home.store().releases()
    kind = (
        pkgutil.resolve_name("pumps_task.task:Pumps")
        if job.task == "pumps"
        else find_task(job.task)
    )
    task = kind(kind.settings_type(**job.settings))
    plan = Plan.model_validate_json(home.blobs().get(release.plan))

    assert task.blueprint(plan.terms) == release.blueprint
    assert Night(number=2, name="next", job=job, brief=brief(job, task)).learns_as(plan.brief)


def test_a_saved_table_job_finds_the_layers_that_its_devices_hold_masks_of(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format-1-pumps.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.syspath_prepend(EXAMPLE)
    home = Home.open(tmp_path / "coordinator")
    [release] = home.store().releases()
    saved = Plan.model_validate_json(home.blobs().get(release.plan)).layout.layers

    assert list(saved) == ["layer_0", "layer_2"]
    assert layout_of(build(release.blueprint, 0)).layers == saved


def save(task, archive_path, folder, scratch):
    experiment = Experiment(task, None, {}, rounds=4, seed=0)
    if task == "pumps":
        table = subprocess.check_output([sys.executable, EXAMPLE / "synthetic_readings.py"])
        (scratch / "pumps.csv").write_bytes(table)
        experiment.read(scratch / "pumps.csv", ReadOptions())
    else:
        experiment.synthesise(scratch)
    study = experiment.study
    parts = [*study.partition(experiment.records, None).values()][:2]
    known = [study.before(each, experiment.test_from) for each in parts]
    with LocalFleet(folder) as fleet:
        for name, records in zip("01", known, strict=True):
            (scratch / name).mkdir()
            fleet.add_device(name, task, study.write(records, scratch / name))
            fleet.start_agent(name)
        fleet.wait_until_connected()
        store = fleet.coordinator.store()
        jobs.add(store, job := experiment.job.with_(paused=True))
        wait_for_night(fleet.coordinator, store.add_night(job).number, lambda night: None)
    question = dict(study.sample_question(known[0]))
    for option, value in question.items():
        if isinstance(value, bytes):
            (folder / option).write_bytes(value)
            question[option] = None
    (folder / "question.json").write_text(json.dumps(question))
    (folder / "readings.json").write_text(json.dumps(readings(folder, task)))

    def is_kept(entry):
        is_noise = entry.name.endswith((".txt", ".log", ".conf")) or "devices/1" in entry.name
        return None if is_noise else entry

    with tarfile.open(archive_path, "w:gz") as archive:
        archive.add(folder, ".", filter=is_kept)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as homes, tempfile.TemporaryDirectory() as spare:
        save(sys.argv[1], sys.argv[2], Path(homes), Path(spare))
