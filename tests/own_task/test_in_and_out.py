"""A job starts from a checkpoint of the user's module, and its release loads back into it."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file, save_file, save_model

from coordinator.home.folder import Home
from coordinator.members import backup
from nightfleet import Refusal
from nightfleet.cli import nightfleet
from nightfleet.experiment import Experiment
from nightfleet.simulation.fleet import AMPLE, SimulatedFleet
from nightfleet_core.models.runtime import Session
from nightfleet_core.models.weights import unpack
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.arrays.records import Examples
from tests.own_task import tangled
from tests.own_task.tables import csv

RAW = np.random.default_rng(0).uniform((20, 10), (120, 60), (800, 2))
POWER = RAW[:, 0] * RAW[:, 1] / 100


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (info := site / "tangled-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: tangled\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[nightfleet.tasks]\ntangled = tests.own_task.tables:Tangled\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        yield


@pytest.fixture(scope="module")
def new_home(tmp_path_factory):
    run("coordinator", "init", "--home", folder := tmp_path_factory.mktemp("new") / "home")
    return folder


@pytest.fixture
def home(new_home, tmp_path):
    return Home.open(shutil.copytree(new_home, tmp_path / "home"))


@pytest.fixture
def module():
    torch.manual_seed(7)
    made = tangled.build(2, 1)
    made(torch.randn(16, 2))  # which moves its statistics and its counter
    return made


def run(*arguments):
    done = CliRunner().invoke(nightfleet, list(map(str, arguments)), standalone_mode=False)
    if done.exception:
        raise done.exception
    return done.stdout


def add_job(home, *options):
    run("job", "add", "t", "--task", "tangled", "--rounds", 2, *options, "--home", home.folder)


def four_devices():
    """Four devices, one of them pruned."""
    rows = Examples(np.arange(800), np.full(800, "", object), RAW, POWER)
    records = {f"d{n}": rows.take(np.arange(800) // 200 == n) for n in range(4)}
    fleet = SimulatedFleet(records, profiles={"d0": AMPLE.with_(least_ratio=0.5)})
    fleet.blobs.keep_only = lambda blobs: None
    return fleet


def night_in(home, fleet):
    job = home.store().job("t")
    for blob in job.blobs():
        fleet.blobs.put(home.blobs().get(blob))
    night = fleet.run_night(job)
    for release in fleet.store.releases():
        home.store().save([release])
        for blob in release.blobs():
            home.blobs().put(fleet.blobs.get(blob))
    return night


def exported(home, *options):
    out = home.folder.parent / "-".join(map(str, ("out", *options)))
    done = run("release", "export", "t", "--out", out, *options, "--json", "--home", home.folder)
    return json.loads(done)


@pytest.mark.parametrize("method", ["fedprox", "fedadam"])
def test_a_checkpoint_goes_in_and_the_release_comes_back(home, module, tmp_path, method):
    save_model(module.bfloat16(), file := tmp_path / "start.safetensors")
    given = {name: each.float() for name, each in module.state_dict().items()}
    add_job(home, "--start-from", file, "--method", method)
    file.write_bytes(b"changed since")
    fleet = four_devices()
    night = night_in(home, fleet)

    assert night.state == "released" and night.ratios["d0"] == 0.5 and night.layout.layers
    first = unpack(fleet.blobs.get(night.untrained))
    assert np.array_equal(first["network.3.weight"], given["3.weight"])
    assert np.array_equal(
        first["statistic/network.0.norm.running_var"], given["0.norm.running_var"]
    )

    files, back = exported(home), tangled.build(2, 1).eval()
    back.load_state_dict(state := load_file(files["weights"]), strict=True)
    same = {name for name in state if torch.equal(state[name].float(), given[name])}
    assert same == {"0.frozen.weight", "0.frozen.bias", "0.shift", "0.order"}
    x = np.random.default_rng(1).normal(size=(5, 2)).astype(np.float32)
    served = Session(onnx.load(files["model"]).SerializeToString()).run({"features": x})
    np.testing.assert_allclose(served["prediction"], back(torch.tensor(x)).detach(), atol=1e-5)


@pytest.mark.slow
def test_later_nights_go_on_from_the_release_until_the_checkpoint_changes(home, module, tmp_path):
    save_model(module, file := tmp_path / "start.safetensors")
    add_job(home, "--start-from", file)
    fleet = four_devices()
    assert [night_in(home, fleet).base is None for _ in range(2)] == [True, False]

    module[3].bias.data += 1
    save_model(module, file)
    run("job", "edit", "t", "--start-from", file, "--home", home.folder)
    assert "started afresh" in night_in(home, fleet).reason


def test_the_coordinators_copy_outlasts_a_tidying_and_a_restore(home, module, tmp_path):
    save_model(module, file := tmp_path / "start.safetensors")
    add_job(home, "--start-from", file)
    run("job", "edit", "t", "--rounds", 3, "--home", home.folder)
    backup.back_up(home, tmp_path / "backup.tar.gz")
    restored = backup.restore(tmp_path / "backup.tar.gz", tmp_path / "new", now=2e9)
    [copy] = (job := restored.store().job("t")).blobs()

    fleet = SimulatedFleet({})
    fleet.blobs.put(restored.blobs().get(copy))
    fleet.store.save([job])
    fleet.run_night(job.with_(name="other", start=None))
    assert fleet.blobs.has(copy)


def with_(changes):
    def save(module, file):
        state = {name: each.clone() for name, each in module.state_dict().items()} | changes
        save_file({name: each for name, each in state.items() if each is not None}, file)

    return save


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda module, file: torch.save(module.state_dict(), file), "is a pickle"),
        (lambda _, file: file.write_bytes(b""), "not a whole safetensors file"),
        (lambda _, file: file.mkdir(), "is a folder"),
        (lambda _, file: None, "is not there"),
        (with_({"1.bias": None}), "It lacks 1.bias"),
        (with_({"fc.bias": torch.ones(1)}), "The model lacks fc.bias"),
        (with_({"3.bias": torch.ones(9)}), r"shape \(9,\).* \(1,\).* --start-without 3$"),
        (with_({"3.bias": torch.tensor([torch.inf])}), "3.bias .* is not finite"),
        (with_({"3.bias": torch.ones(1, dtype=torch.int8)}), "is int8"),
        (with_({"3.bias": torch.ones(1).to(torch.float8_e5m2)}), "is F8_E5M2"),
        (with_({"0.second.weight": torch.ones(8, 8)}), "The model ties"),
    ],
)
def test_a_wrong_checkpoint_is_refused_and_no_job_is_added(home, module, tmp_path, save, cause):
    save(module, file := tmp_path / "start.safetensors")
    with pytest.raises(Refusal, match=cause):
        add_job(home, "--start-from", file)
    assert not home.store().jobs()


def test_a_method_that_would_shuffle_the_checkpoint_is_refused(home, module, tmp_path):
    save_model(module, file := tmp_path / "start.safetensors")
    ifca = "--method", "ifca", "--method-set", "groups=2", "--aggregation", "mean"
    with pytest.raises(Refusal, match="the checkpoint would be lost"):
        add_job(home, "--start-from", file, *ifca)


def test_a_simulation_starts_from_all_but_the_head_and_gives_the_whole_model_back(tmp_path):
    other = torch.nn.DataParallel(tangled.build(2, 5).half())
    save_model(other, file := tmp_path / "start.safetensors")
    options = {"rounds": 1, "seed": 0, "ratios": (0, 0.5), "start_from": file}
    experiment = Experiment("tangled", None, {}, **options, start_without=["3"])
    (rows := tmp_path / "rows").mkdir()
    experiment.read(csv(rows, np.c_[RAW, POWER].tolist(), "flow,head,power"), ReadOptions())

    state = experiment.simulate("fedavg").trained.state_dict
    tangled.build(2, 1).load_state_dict({name: torch.tensor(each) for name, each in state.items()})
    assert np.array_equal(state["0.frozen.weight"], other.module[0].frozen.weight)


def test_an_export_for_an_npu_takes_and_gives_numbers_as_they_are_recorded(home):
    add_job(home)
    night_in(home, four_devices())
    plain = onnx.load(exported(home)["model"])
    about = {each.key: each.value for each in plain.metadata_props}
    means, spreads = (np.array(json.loads(about[key])) for key in ("means", "spreads"))
    scaled = Session(plain.SerializeToString()).run(
        {"features": (RAW[:4] - means[:2]) / spreads[:2]}
    )

    model = onnx.load(exported(home, "--batch", 4, "--opset", 13, "--fold-scaling")["model"])
    onnx.checker.check_model(model, full_check=True)
    assert (model.opset_import[0].version, model.ir_version) == (13, 7)
    assert [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim] == [4, 2]
    assert "means" not in {each.key for each in model.metadata_props}
    said = Session(model.SerializeToString()).run({"features": RAW[:4]})["prediction"]
    np.testing.assert_allclose(said, scaled["prediction"] * spreads[2] + means[2], rtol=1e-4)
    np.testing.assert_allclose(said[:, 0], POWER[:4], atol=POWER.std() / 2)
    with pytest.raises(Refusal, match="--batch of at most"):
        exported(home, "--batch", 10**9)
