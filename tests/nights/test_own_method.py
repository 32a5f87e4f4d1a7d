"""The methods of docs/guides/own-method.md, installed as a user installs them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nightfleet
from coordinator.jobs.jobs import make_job
from nightfleet import Refusal
from nightfleet_core.models.weights import flat, unpack
from nightfleet_core.privacy.budget import Budget
from tests.fleet.shell import run
from tests.installing import installed_in
from tests.nights.scenes import Fleet, calm, same_models, toy_job

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/own-methods"


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    with installed_in(tmp_path_factory.mktemp("site"), EXAMPLE):
        yield


def test_the_guide_shows_the_files_of_the_example():
    guide = (ROOT / "docs/guides/own-method.md").read_text()
    for name in ("clip_norm.py", "one_vote.py", "pyproject.toml"):
        assert (EXAMPLE / name).read_text() in guide
    assert len((EXAMPLE / "clip_norm.py").read_text().splitlines()) <= 25


def test_the_guides_command_runs_both_methods(tmp_path):
    doors = tmp_path / "doors.csv"
    doors.write_bytes(
        subprocess.check_output([sys.executable, ROOT / "examples/synthetic_doors.py"])
    )
    method = ("--method", "clip-norm", "--method-set", "limit=0.5", "--compare", "fedavg,one-vote")
    run("simulate", "travel", "--data", doors, *method, "--rounds", 2, "--out", tmp_path / "out")

    report = (tmp_path / "out/report.json").read_text()
    assert all(json.dumps(name) in report for name in ("clip-norm", "fedavg", "one-vote"))


def test_clipping_changes_only_gradients_that_are_too_long():
    assert same_models(calm("clip-norm", method_settings={"limit": 1e9}), calm())
    assert not same_models(calm("clip-norm"), calm())


def test_privacy_is_declared_and_never_inherited(monkeypatch):
    from one_vote import OneVote

    def private_job(method):
        budget = Budget(epsilon=8, delta=1e-5, nights=3)
        return make_job("a", "travel", method, {}, None, privacy=budget, aggregation="mean")

    for method in ("clip-norm", "one-vote", "local", "central"):
        with pytest.raises(Refusal, match="allows_privacy"):
            private_job(method)
    monkeypatch.setattr(OneVote, "allows_privacy", True)
    assert private_job("one-vote").privacy and private_job("fedavg").privacy


@pytest.mark.parametrize("compress", [False, True])
def test_an_own_combiner_decides_the_next_weights(compress):
    def after_a_round(method, size_of_east):
        fleet = Fleet()
        fleet.records["east"].size = size_of_east
        night = fleet.run_night(toy_job(method, 1, aggregation="mean", compress=compress))
        return flat(unpack(fleet.blobs.get(night.lineup.shared)))

    among_equals = pytest.approx(after_a_round("fedavg", 100), abs=1e-3 if compress else 1e-6)
    assert after_a_round("one-vote", 1000) == among_equals
    assert after_a_round("fedavg", 1000) != among_equals


def test_an_own_combiner_gets_pruned_updates_whole(monkeypatch):
    from one_vote import UnweightedMean

    shares, combine = set(), UnweightedMean.combine

    def watched(self, previous, updates):
        for update in updates:
            kept, is_moved = flat(update.kept) > 0, flat(update.weights) != flat(previous)
            assert is_moved[kept].any() and not is_moved[~kept].any()
            shares.add(kept.mean())
        return combine(self, previous, updates)

    monkeypatch.setattr(UnweightedMean, "combine", watched)
    nightfleet.simulate("travel", method="one-vote", rounds=1, ratios=[0, 0.5], compare=[])
    assert min(shares) < max(shares) == 1


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("aggregation", [None, "secure", "median"])
def test_an_own_combiner_needs_the_mean(aggregation, is_named, monkeypatch):
    from one_vote import OneVote

    if is_named:
        monkeypatch.setattr(OneVote, "combiner", "one_vote:UnweightedMean")
        monkeypatch.setattr(OneVote, "reads_updates", False)
    with pytest.raises(Refusal, match="--aggregation mean"):
        toy_job("one-vote", aggregation=aggregation)


def test_a_secure_job_whose_method_gained_a_combiner_fails_its_night_and_says_why():
    night = Fleet().run_night(toy_job().with_(method="one-vote"))
    assert night.state == "failed" and "--aggregation mean" in night.reason


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (lambda previous: None, "must return a dict"),
        (lambda previous: {}, "other names"),
        (lambda previous: {name: np.nan * each for name, each in previous.items()}, "not finite"),
    ],
)
def test_a_combiner_that_returns_no_model_is_named(rule, cause, monkeypatch):
    monkeypatch.setattr("one_vote.UnweightedMean.combine", lambda _, previous, __: rule(previous))
    night = Fleet().run_night(toy_job("one-vote", aggregation="mean"))
    assert "UnweightedMean.combine" in night.reason and cause in night.reason


@pytest.mark.parametrize(
    ("combiner", "cause"), [("one_vote:Missing", "does not load"), (dict, "must be a subclass")]
)
def test_a_wrong_combiner_is_refused_when_the_job_is_made(combiner, cause, monkeypatch):
    monkeypatch.setattr("one_vote.OneVote.combiner", combiner)
    with pytest.raises(Refusal, match=cause):
        toy_job("one-vote", aggregation="mean")
