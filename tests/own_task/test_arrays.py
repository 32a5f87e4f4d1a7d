"""The example whose records are no table, installed as a user installs it."""

import io
import json
import struct
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import nightfleet
from nightfleet.experiment import Experiment
from nightfleet.simulation.fleet import AMPLE, SimulatedFleet
from nightfleet_core import plugins
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.method import Step
from nightfleet_core.models.graphs import Port
from nightfleet_core.plugins import make_task
from nightfleet_core.records.upkeep import Selection
from nightfleet_core.seeds import rng_for
from nightfleet_core.study import Study
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.arrays.evaluation import ArrayStudy
from nightfleet_tasks.arrays.records import as_file
from nightfleet_tasks.arrays.task import ArrayTask
from tests.arrivals import Device
from tests.fleet.shell import ask, refusal, run
from tests.installing import installed_in

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/knocks"


@pytest.fixture(scope="module", autouse=True)
def task(tmp_path_factory):
    with installed_in(tmp_path_factory.mktemp("site"), EXAMPLE):
        yield make_task("knocks", {})


def knocks(path, states, pitch=0.5):
    """Synthetic knocks, which differ in how fast they fade."""
    time = np.arange(64)
    waves = (np.sin(pitch * time) * np.exp(-time / (30 + n)) * 12000 for n in range(len(states)))
    parts = (struct.pack("<b64h", state, *next(waves).astype(int)) for state in states)
    path.write_bytes(b"KNOK" + b"".join(parts))
    return path


def test_the_guide_shows_the_whole_example_in_at_most_100_lines():
    guide = (ROOT / "docs/guides/own-task.md").read_text()
    texts = [file.read_text() for file in (EXAMPLE / "pyproject.toml", *EXAMPLE.glob("*/*.py"))]
    assert all(text in guide for text in texts)
    assert sum(text.count("\n") for text in texts) <= 100


def test_devices_get_their_ratios_from_their_profiles_without_a_line_of_code(tmp_path):
    experiment = Experiment("knocks", None, {}, rounds=None, seed=0)
    experiment.synthesise(tmp_path)
    records = experiment.study.partition(experiment.records, 5)
    shown = ask("profile", "show", "generic", "--task", "knocks")["tasks"]["knocks"]
    whole_mb = shown["needs"]["data_mb"]
    profiles = {
        "device-1": AMPLE.with_(allowance_mb=0.9 * whole_mb),
        "device-2": AMPLE.with_(allowance_mb=0.1 * whole_mb),
    }

    night = SimulatedFleet(records, profiles=profiles).run_night(experiment.job)

    assert night.state == "released" and night.limits["device-1"] == "allowance"
    assert 0.2 < night.pruned["device-1"] < 0.5 and list(night.pruned) == ["device-1"]
    assert "over its allowance budget" in night.absences["device-2"]
    assert len(night.took_part) == 4


def test_a_simulation_says_how_much_its_ratios_pruned(tmp_path):
    (data := tmp_path / "all.knk").write_bytes(make_task("knocks", {}).synthetic_file(rng_for(0)))
    options = "--rounds", 1, "--ratios", "0,0.5", "--compare", "none"

    said = run("simulate", "knocks", "--data", data, "--out", tmp_path, *options)

    assert (
        "50% at ratio 0.5" in said and "50% at ratio 0.5" in (tmp_path / "report.html").read_text()
    )
    assert json.loads((tmp_path / "report.json").read_text())["pruned_by_ratio"] == {"0.5": 0.499}


def test_the_example_runs_a_secure_night_answers_and_takes_an_import_back(tmp_path):
    said = run("demo", "knocks", "--rounds", 2, "--devices", 3, "--out", tmp_path)
    assert "Release 1 is out" in said
    assert "agent predict knocks" in said
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["aggregation"] == "secure"
    assert report["accuracy"]["fedavg"] > 0.9 > 0.5 > report["accuracy"]["simple baseline"]

    home = ("--home", tmp_path / "fleet/devices/device-1")
    unlabelled = knocks(tmp_path / "new.knk", [-1, -1])
    assert run("agent", "predict", "knocks", "--file", unlabelled, *home).split() == ["loose"] * 2
    assert "KNOK" in refusal("agent", "predict", "knocks", "--file", __file__, *home)
    assert 'it has no "state"' in refusal("agent", "ingest", "knocks", unlabelled, *home)

    labelled = knocks(tmp_path / "monday.knk", [1] * 5)
    assert ask("inspect", "knocks", labelled)["examples"] == 5
    assert ask("agent", "ingest", "knocks", labelled, *home)["added"] == 5
    number = ask("agent", "imports", *home)["imports"][-1]["number"]
    assert ask("agent", "undo", number, "--yes", *home)["removed"] == 5
    run("agent", "report", "--out", tmp_path / "device.html", *home)
    assert "examples" in (tmp_path / "device.html").read_text()


def test_a_folder_makes_each_file_a_device(task, tmp_path):
    for name in ("east", "north", "west"):
        (tmp_path / f"{name}.knk").write_bytes(task.synthetic_file(rng_for(name)))
    night = nightfleet.simulate("knocks", tmp_path, rounds=2, compare=["central"])

    assert set(night.onnx()) == {"east", "north", "west"}
    rows = night.predictions()
    right = np.mean([row["truth"] == row["prediction"] for row in rows])
    assert right == pytest.approx(night.report["accuracy"]["fedavg"])
    assert night.report["test_examples"] == len(rows)


def test_other_targets_correct_an_example_until_they_are_undone(task, tmp_path):
    device = Device(task)
    device.ingest(knocks(tmp_path / "first", [0, 0, 0]))
    assert device.ingest(knocks(tmp_path / "second", [2, 0]), day=2).replaced == 1
    assert task.load(device.db).targets.sum(0).tolist() == [2, 0, 1]

    device.undo(device.last)
    assert task.load(device.db).targets.sum(0).tolist() == [3, 0, 0]
    with pytest.raises(Refusal, match="It has 3 examples, and a night needs 20"):
        task.offer(task.load(device.db))


def test_a_night_and_retention_keep_the_newest_imports(tmp_path):
    device = Device(task := make_task("knocks", {"window": 20}))
    device.ingest(knocks(tmp_path / "old", [0] * 25))
    device.ingest(knocks(tmp_path / "new", [1] * 20, pitch=0.6), day=2)

    assert task.load(device.db).targets.sum(0).tolist() == [0, 20, 0]
    assert device.drop_old(keep_days=1) == 25
    assert device.remove(Selection()) == 20
    assert not len(task.load(device.db))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "does not start with KNOK"),
        (b"KNOK", "There is no example in"),
        (b"KNOK" + bytes(200), "at example 1: .* multiple of 129 bytes"),
        (b"KNOK" + bytes(129) + b"\7" + bytes(128), "at example 2: index 7"),
        (b"nightfleet examples\n123", "Check that it is whole"),
        (None, "Cannot open .* No such file"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(task, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.knk").write_bytes(content)
    with pytest.raises(Refusal, match=cause) as refused:
        task.inspect(tmp_path / "bad.knk", ReadOptions())
    assert "bad.knk" in str(refused.value)


@pytest.mark.parametrize(
    ("wave", "cause"),
    [
        (np.zeros(63), r'"wave" has the shape \(63,\), and must have \(64,\)'),
        (np.full(64, np.nan), "missing or too large"),
        (np.full(64, 1e60), "missing or too large"),
    ],
)
def test_an_example_that_does_not_fit_is_refused(task, wave, cause):
    class Odd(type(task)):
        read_examples = classmethod(lambda cls, file: [{"wave": wave, "state": [1, 0, 0]}])

    with pytest.raises(Refusal, match=cause):
        Odd.inspect(Path(__file__), ReadOptions())


def test_a_mistake_in_the_task_is_named(task, tmp_path):
    with pytest.raises(Refusal, match="Bare has no `inputs`"):
        type("Bare", (ArrayTask,), {"name": "bare"})
    with pytest.raises(Refusal, match="needs @classmethod"):
        type("Plain", (type(task),), {"read_examples": lambda self, file: []})
    with pytest.raises(Refusal, match="fixed lengths"):
        type("Free", (type(task),), {"inputs": {"x": Port(shape=("batch", "time"), meaning="")}})

    with pytest.raises(Refusal, match="an input and a target"):
        type("Echo", (type(task),), {"targets": task.inputs})

    (device := Device(task)).ingest(knocks(tmp_path / "some", [0] * 30))
    mean = type("Mean", (type(task),), {"measure": lambda self, batch, outputs: {"loss": 0.5}})
    dataset = mean(task.settings).dataset(task.load(device.db), None)
    with pytest.raises(Refusal, match='"loss" as one number for each example'):
        dataset.measure(batch := next(dataset.batches(rng_for(), rng_for())), batch)


def test_a_question_in_the_demos_own_format_is_read_without_its_targets(task, tmp_path):
    (device := Device(task)).ingest(knocks(tmp_path / "some", [0] * 64))
    file = io.BytesIO(as_file(examples := task.load(device.db)))
    rows = task.shapes().read(file, task.read_examples, "the file", with_targets=False)
    np.testing.assert_array_equal(list(rows), examples.features)


class Strokes(ArrayTask):
    name, model = "strokes", "none:None"
    inputs = {"path": Port(shape=("batch", 3), meaning="")}
    targets = {"size": Port(shape=("batch",), meaning="")}

    @classmethod
    def read_examples(cls, file):
        return ({"path": row[:3], "size": row[3]} for row in np.load(file))

    def measure(self, batch, outputs):
        return {"error": batch["size"]}


def strokes(path, rows=slice(0), column=0, junk=0):
    """The largest value of a clean path never varies."""
    numbers = np.random.default_rng(0).uniform(0, 1, (600, 4))
    numbers[:, 2] = 1
    numbers[rows, column] = junk
    np.save(path, numbers)
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("count", "column", "junk", "said"),
    [
        (20, 3, -9999, "20 examples with a size of -9999, where"),
        (40, 3, 999.9, "40 examples with a size of 999.9, where"),
        (1, 0, 1e30, "1 example with a path of 1e+30, where"),
    ],
)
def test_far_examples_are_set_aside_until_they_are_accepted(tmp_path, count, column, junk, said):
    file, task = (
        strokes(tmp_path / "a.npy", slice(count), column, junk),
        Strokes(Strokes.settings_type()),
    )
    (device := Device(task)).ingest(file)
    [doubt], study = task.inspect(file, ReadOptions()).doubts, ArrayStudy(task)
    assert doubt.text.startswith(said)
    kept = task.load(device.db)
    assert len(kept) == 600 - count
    np.testing.assert_array_equal(study.read(file, ReadOptions()).keys, kept.keys)
    assert said in study.notes[0]

    assert device.accept(Selection()) == count
    assert (len(task.load(device.db)), task.upkeep.doubts(device.db)) == (600, [])
    device.remove(Selection())
    device.ingest(file, day=2)
    assert len(task.load(device.db)) == 600 - count


@pytest.mark.parametrize(
    ("reader", "cause"),
    [
        (lambda cls, file: [{}["points"]], r"'points' \(KeyError in .*test_arrays.py, line \d+\)"),
        (lambda cls, file: [(1, 2)], "test_arrays gave a tuple, and must yield a dict"),
    ],
)
def test_a_slip_in_the_reader_is_placed(reader, cause):
    slip = type("Slip", (Strokes,), {"read_examples": classmethod(reader)})
    with pytest.raises(Refusal, match=cause):
        slip.inspect(Path(__file__), ReadOptions())


def test_other_slips_name_their_fix(tmp_path):
    device = Device(task := Strokes(Strokes.settings_type()))
    with pytest.raises(Refusal, match="--skip-bad-rows is for tables"):
        device.ingest(strokes(tmp_path / "a.npy"), skip_bad_rows=True)
    device.ingest(tmp_path / "a.npy", timezone="Asia/Shanghai")
    dataset = task.dataset(examples := task.load(device.db), None)
    with pytest.raises(Refusal, match='gives no "loss"'):
        dataset.measure(batch := next(dataset.held_out()), batch)
    with pytest.raises(Refusal, match="It has 1 example,"):
        task.offer(examples.take([0]))
    with pytest.raises(ValueError, match="Give --file"):
        task.question_type.model_validate({})

    silent = type("Silent", (FedAvg,), {"adjust_gradients": lambda *given: None})
    with pytest.raises(Refusal, match="must return the gradients"):
        next(silent()._adjusted({})(Mock(run=lambda *given: {}), {}, Step({}, 0, False)))


@pytest.mark.parametrize(
    ("base", "name", "hook"),
    [
        (FedAvg, "adjust_gradient", "adjust_gradients"),
        (Strokes, "descibe", "describe"),
        (FedAvg, "_adjust_gradient", None),
        (FedAvg, "clip_gradients", None),
        (Strokes, "predict_one", None),
        (Strokes, "offers", None),  # which this file uses, as in self.offers()
    ],
)
def test_a_misspelt_hook_is_refused_and_a_helper_is_not(monkeypatch, base, name, hook):
    own = type("Own", (base,), {name: lambda self: None, "__module__": __name__})
    monkeypatch.setattr(plugins, "entry_points", lambda **which: [Mock(load=lambda: own)])
    if hook is None:
        assert plugins.find_method(name) is own
    else:
        with pytest.raises(Refusal, match=f"Rename it to `{hook}`"):
            plugins.find_method(name)


class LeastStudy(Study):
    is_dealt = True

    def partition(self, records, devices):
        return {f"hand-{hand}": records.take(records.keys // 10 % 3 == hand) for hand in range(3)}

    def before(self, records, day):
        return records


def test_a_study_of_two_methods_reads_tests_and_reports(task, tmp_path, monkeypatch):
    monkeypatch.setattr(type(task), "study", f"{__name__}:LeastStudy")
    (data := tmp_path / "all.knk").write_bytes(task.synthetic_file(rng_for()))
    night = nightfleet.simulate("knocks", data, rounds=2, compare=[])

    assert night.report["accuracy"]["fedavg"] > 0.9
    assert {row["metric"] for row in night.predictions()} == {"loss", "accuracy"}
    with pytest.raises(Refusal, match="no synthetic records"):
        nightfleet.simulate("knocks")
    monkeypatch.setattr(type(task), "study", "")
    with pytest.raises(Refusal, match="names no study"):
        nightfleet.simulate("knocks", data)
