import pytest
from click.testing import CliRunner

from nightfleet.cli import paper as command
from nightfleet.paper import outcome_cache as lab_module
from nightfleet.paper.experiments import EXPERIMENTS
from nightfleet.paper.outcome_cache import Effort, Lab
from nightfleet.paper.setups import MASKS, METHODS, TRUE_GROUPS, Alarms
from nightfleet_core.errors import Refusal
from tests.grouping.scenes import write_stripes

TINY = Effort(devices=12, rounds=2, drift_rounds=2, seeds=1, settings={"size": 0.5, "epochs": 1})


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    return write_stripes(tmp_path_factory.mktemp("images") / "stripes.npz", seed=0)


def lab_of(data, folder):
    return Lab([data], folder / "runs", TINY, METHODS, lambda line: None)


@pytest.mark.slow
def test_training_in_the_true_groups_is_mscfl_when_that_finds_them(stripes, tmp_path):
    lab = lab_of(stripes, tmp_path)
    [ours], [oracle] = (lab.outcomes(method, split="labels") for method in ("mscfl", TRUE_GROUPS))
    assert ours.clustering == {1: 1, 2: 1}
    assert ours.accuracy == pytest.approx(oracle.accuracy, abs=0.05), "under secure sums"


def test_alarms_count_each_device_at_each_drift(stripes, tmp_path):
    lab = lab_of(stripes, tmp_path)
    [ours], [frozen] = (
        lab.outcomes(method, split="labels", drift_every=1) for method in ("mscfl", "oneshot")
    )
    assert ours.alarms == Alarms(drifted=4, regrouped=4, steady=8, false_alarms=0)
    assert frozen.clustering[2] < ours.clustering[2] == 1


def test_a_setup_is_run_again_only_for_other_images_or_a_damaged_file(
    stripes, tmp_path, monkeypatch
):
    first = lab_of(stripes, tmp_path).outcomes("fedavg")
    monkeypatch.setattr(lab_module, "run_setup", lambda setup, images: 1 / 0)
    assert lab_of(stripes, tmp_path).outcomes("fedavg") == first
    with pytest.raises(ZeroDivisionError):
        lab_of(write_stripes(tmp_path / "stripes.npz", seed=1), tmp_path).outcomes("fedavg")
    [kept] = (tmp_path / "runs").iterdir()
    kept.write_text("{")
    with pytest.raises(ZeroDivisionError):
        lab_of(stripes, tmp_path).outcomes("fedavg")


@pytest.mark.slow
def test_the_timing_reads_whole_updates_although_a_secure_sum_is_the_default(stripes, tmp_path):
    [_, table] = EXPERIMENTS["timing"](lab_of(stripes, tmp_path)).parts
    assert {"mscfl", "oneshot"} <= {row[0] for row in table.rows}


def test_two_sets_of_one_name_are_refused(stripes, tmp_path):
    with pytest.raises(Refusal, match='called "stripes"'):
        Lab([stripes, stripes], tmp_path, TINY, METHODS, print)


@pytest.mark.slow
def test_the_command_draws_every_experiment(stripes, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "QUICK", TINY)
    options = ["--data", stripes, "--out", tmp_path, "--quick", "--method", "mscfl"]
    result = CliRunner().invoke(
        command.paper, [*map(str, options), "--method", MASKS], catch_exceptions=False
    )
    page = (tmp_path / "report.html").read_text()
    assert result.exit_code == 0 and "A quick run" in page
    assert page.count("<h2") == 1 + len(EXPERIMENTS)
