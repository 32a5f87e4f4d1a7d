"""How a profile becomes a ratio."""

import json
import subprocess
import sys
from dataclasses import astuple, replace
from datetime import date

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.jobs.jobs import make_job
from coordinator.records import Device, Night
from coordinator.rules.phases.ratios import choose_ratios, with_ratios
from coordinator.rules.phases.ratios import workload as without_model
from firmware_profiles.fitting import LADDER, fit
from firmware_profiles.profile import as_toml, find_profile, shipped_profiles
from nightfleet.cli.profile import profile as profile_command
from nightfleet.cli.profile import warn_of_misfits
from nightfleet.simulation.fleet import AMPLE, SimulatedFleet
from nightfleet.typical_costs import SHIPPED_TASKS as TASKS
from nightfleet.typical_costs import compiled_costs, stored_costs
from nightfleet_core.footprint import Footprint
from nightfleet_core.protocol.messages import Hello
from nightfleet_core.terms import Offer, Terms
from nightfleet_core.workdays import Calendar


def job(task="vision", method="fedavg", **settings):
    return make_job("job", task, method, settings, None)


def workload(job):
    return replace(without_model(job), costs=stored_costs(job))


def ample(**figures):
    return AMPLE.model_copy(update=figures)


def run(*arguments):
    return CliRunner().invoke(profile_command, arguments, catch_exceptions=False).stdout


@pytest.mark.parametrize("task", TASKS)
def test_no_shipped_profile_prunes_a_default_model(task):
    work = workload(job(task, None))
    assert {fit(profile, work).ratio for profile in shipped_profiles()} == {0}


@pytest.mark.parametrize(
    ("limit", "figures"),
    [
        ("memory", {"memory_mb": 270}),
        ("window", {"gflops": 10, "window_minutes": 15}),
        ("deadline", {"gflops": 1}),
        ("uplink", {"uplink_kbps": 160}),
        ("allowance", {"allowance_mb": 120}),
        ("latency", {"gflops": 100, "latency_ms": 0.4}),
    ],
)
def test_each_budget_can_bind_and_the_ratio_is_the_smallest_that_meets_it(limit, figures):
    work, profile = workload(job(size=4)), ample(**figures)

    found = fit(profile, work)

    assert (found.limit, found.ratio in LADDER[1:]) == (limit, True)
    assert all(budget.needed <= budget.allowed for budget in found.budgets)
    one_rung_down = round(found.ratio - 0.05, 2)
    assert fit(ample(**figures, least_ratio=one_rung_down), work) == found


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    task=st.sampled_from(["traffic", "travel", "vision"]),
    name=st.sampled_from([profile.name for profile in shipped_profiles()]),
    size=st.floats(1, 8),
    figure=st.sampled_from(["memory_mb", "gflops", "uplink_kbps", "latency_ms"]),
    least=st.floats(0, 0.9),
)
def test_a_better_device_never_prunes_more(task, name, size, figure, least):
    work = workload(job(task, None, size=size))
    worse = find_profile(name).model_copy(update={"least_ratio": least})
    better = worse.model_copy(update={figure: 2 * getattr(worse, figure)})

    ratios = [1 if (ratio := fit(each, work).ratio) is None else ratio for each in (better, worse)]

    assert least <= ratios[0] <= ratios[1]


def test_the_least_ratio_is_kept_as_given():
    found = fit(ample(least_ratio=0.33), workload(job()))
    assert (found.ratio, found.limit) == (0.33, "least_ratio")


def test_a_footprint_that_a_task_states_overrules_the_graphs(monkeypatch):
    def footprint(self, ratio, examples, details):
        return Footprint("stated", 10, 0, (1 - ratio) * 1000 * 2**20, 1, 1, 1, 1, 1, 1)

    work = workload(job())
    monkeypatch.setattr(type(work.task), "footprint", footprint)

    assert fit(ample(memory_mb=680), work).ratio == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_the_stored_costs_are_those_of_the_default_models(task):
    """If this fails, run `python -m nightfleet.typical_costs`."""
    wider = job(task, None, **({} if task == "series" else {"size": 1.5}))
    stored = workload(wider)
    compiled = replace(stored, costs=compiled_costs(wider))

    for ratio in (0, 0.5):
        assert stored.footprint(ratio).weights == compiled.footprint(ratio).weights
        _, *found = astuple(compiled.footprint(ratio))
        assert list(astuple(stored.footprint(ratio))[1:]) == pytest.approx(found, rel=0.1)


def test_stored_costs_stand_in_for_no_other_model():
    assert stored_costs(job(epochs=1, size=2)) is not None
    assert stored_costs(job(side=16)) is None


def test_pruning_cannot_save_the_memory_of_a_method_that_runs_the_whole_model():
    small = ample(memory_mb=270)
    assert fit(small, workload(job(size=4))).ratio
    assert fit(small, workload(job(method="mscfl", size=4))).ratio is None


def test_a_device_with_more_examples_prunes_more_and_wrong_details_do_no_harm():
    day, slow = date(2025, 1, 1), ample(gflops=0.5)
    offers = {
        name: Offer(first=day, last=day, examples=examples, details={"height": "tall"})
        for name, examples in (("few", 100), ("many", 4000))
    }
    ratios = choose_ratios(
        job(size=4), offers, dict.fromkeys(offers, slow), stored_costs(job(size=4))
    ).by_device
    assert ratios["few"] == 0 < ratios["many"]


def test_a_device_that_fits_at_no_ratio_is_left_out_of_the_night_with_the_reason(experiment_of):
    experiment = experiment_of("travel")
    records = dict(list(experiment.study.partition(experiment.records, None).items())[-3:])
    small, *others = records

    night = SimulatedFleet(records, profiles={small: ample(memory_mb=64)}).run_night(experiment.job)

    assert list(night.took_part) == others
    assert "fits at no ratio" in night.absences[small]
    assert "of 64 MB" in night.absences[small]
    assert night.ratios[small] == 0.9, "it serves the smallest model"


def test_a_ratio_is_fitted_to_the_shape_that_the_night_agreed():
    tiny = {"height": 8, "width": 8, "channels": 1, "classes": ["a", "b"]}
    offers = {"one": Offer(first=date.min, last=date.min, examples=40_000, details=tiny)}
    hello = Hello.model_construct(profile=ample(memory_mb=385).model_dump())
    large = job(size=4, window=40_000)

    def ratio(agreed):
        terms = Terms(seed=0, calendar=Calendar(first=date.min, last=date.min), details=agreed)
        night = Night(number=1, name="", job=large, devices=("one",), offers=offers, terms=terms)
        device = Device.model_construct(name="one", hello=hello)
        return with_ratios(night, [device], stored_costs(large)).ratios["one"]

    assert ratio(tiny) == 0 < ratio(tiny | {"height": 32, "width": 32, "channels": 3}) < 0.9


def test_it_is_told_so_when_it_joins_and_when_its_profile_is_shown(tmp_path, capsys):
    tiny = find_profile("generic").model_copy(update={"memory_mb": 64})
    (file := tmp_path / "tiny.toml").write_text(as_toml(tiny))

    warn_of_misfits(tiny)

    for words in (capsys.readouterr().err, run("show", str(file))):
        assert all(f"cannot train {task}" in words for task in TASKS)
        assert "over its memory budget" in words


def test_the_documented_size_gives_three_profiles_three_ratios():
    def shown(name):
        tasks = json.loads(run("show", name, "--task", "vision", "--set", "size=8", "--json"))
        return tasks["tasks"]["vision"]["ratio"], tasks["tasks"]["vision"]["limit"]

    assert shown("raspberry-pi-5") == (0, None)
    assert shown("jetson-nano") == (0.3, "latency")
    assert shown("raspberry-pi-3") == (0.2, "deadline")
    assert shown("raspberry-pi-zero-2w") == (None, "memory")


def test_a_setting_shows_the_tasks_that_have_it():
    assert list(json.loads(run("probe", "--set", "epochs=2", "--json"))["tasks"]) == ["vision"]


def test_a_probe_needs_nothing_that_a_plain_install_lacks():
    absent = ["torch", "onnx", "holidays", "tzlocal", "apscheduler", "scipy", "PIL"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
        "from nightfleet.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "profile", "probe", "--json"]

    shown = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert {task: shown["tasks"][task]["ratio"] for task in TASKS} == dict.fromkeys(TASKS, 0)
    assert all(shown["tasks"][task]["counts_model"] for task in TASKS)
