"""`simulate` with its devices in other processes: its own, or those of a local Ray cluster."""

import signal
import threading

import numpy as np
import psutil
import pytest

import nightfleet
from nightfleet.local_fleet import free_ports
from nightfleet_tasks.vision.evaluation.study import VisionStudy

CASES = {
    "travel": {"devices": 3, "ratios": [0, 0.5], "compare": ["local"], "aggregation": "mean"},
    "traffic": {"devices": 3, "compare": [], "aggregation": "secure"},
    "vision": {"devices": 4, "compare": [], "dealing": {"groups": 2, "drift_every": 1}},
}


def simulate(task="vision", **options):
    return nightfleet.simulate(task, rounds=2, **CASES[task], **options)


def count_any_fleet_as_large(monkeypatch):
    monkeypatch.setattr("nightfleet.simulation.train.PROCESSES_FROM_DEVICES", 1)
    monkeypatch.setattr("nightfleet.simulation.train.usable_cores", lambda quota: 2)


def hosts():
    children = (child for child in psutil.Process().children() if child.status() != "zombie")
    return [child for child in children if "nightfleet.simulation.on_processes" in child.cmdline()]


@pytest.mark.parametrize(
    ("task", "ray"),
    [("vision", None), *(pytest.param(task, "local", marks=pytest.mark.slow) for task in CASES)],
)
def test_the_results_are_those_of_one_process(task, ray, monkeypatch):
    here = simulate(task)
    for module in ("fleet", "on_threads"):  # nothing trains in here
        monkeypatch.setattr(f"nightfleet.simulation.{module}.Trainer", None)
    count_any_fleet_as_large(monkeypatch)

    for there in (simulate(task, ray=each) for each in dict.fromkeys([None, ray])):
        assert there.onnx() == here.onnx()
        np.testing.assert_equal(there.report, here.report)
    assert not hosts()


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "out of memory"), (signal.SIGTERM, "--one-process")]
)
def test_a_process_that_dies_ends_the_simulation_with_the_cause(number, cause, monkeypatch):
    count_any_fleet_as_large(monkeypatch)

    def kill_a_host(line):
        if len(running := hosts()) == 2:
            running[0].send_signal(number)

    with pytest.raises(nightfleet.Refusal, match=f"The simulation lost .*{cause}"):
        simulate(tell=kill_a_host)
    assert not hosts()


def test_records_that_cannot_leave_the_process_are_trained_in_it(monkeypatch):
    count_any_fleet_as_large(monkeypatch)
    before, seen = VisionStudy.before, []

    def with_a_lock(study, records, day):
        known = before(study, records, day)
        vars(known)["lock"] = threading.Lock()
        return known

    monkeypatch.setattr(VisionStudy, "before", with_a_lock)

    assert simulate(tell=lambda line: seen.append(hosts())).onnx()
    assert seen and not any(seen)


def test_one_process_can_be_asked_for(monkeypatch):
    count_any_fleet_as_large(monkeypatch)
    seen = []

    assert simulate(one_process=True, tell=lambda line: seen.append(hosts())).onnx()
    assert seen and not any(seen)
    with pytest.raises(nightfleet.Refusal, match="Drop one"):
        simulate(one_process=True, ray="local")


def test_an_address_without_a_cluster_is_refused_at_once():
    with pytest.raises(nightfleet.Refusal, match="No Ray cluster answers"):
        nightfleet.simulate("travel", ray=f"127.0.0.1:{free_ports(1)[0]}")
