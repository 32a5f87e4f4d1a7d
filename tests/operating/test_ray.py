"""`simulate` on a local Ray cluster."""

import numpy as np
import pytest

import nightfleet
from nightfleet.local_fleet import free_ports

CASES = {
    "travel": {"devices": 3, "ratios": [0, 0.5], "compare": ["local"], "aggregation": "mean"},
    "traffic": {"devices": 3, "compare": [], "aggregation": "secure"},
    "vision": {"devices": 4, "compare": [], "dealing": {"groups": 2, "drift_every": 1}},
}


def test_an_address_without_a_cluster_is_refused_at_once():
    with pytest.raises(nightfleet.Refusal, match="No Ray cluster answers"):
        nightfleet.simulate("travel", ray=f"127.0.0.1:{free_ports(1)[0]}")


@pytest.mark.parametrize(
    "task",
    ["vision", *(pytest.param(task, marks=pytest.mark.slow) for task in ("travel", "traffic"))],
)
def test_the_results_are_those_of_one_process(task, monkeypatch):
    here = nightfleet.simulate(task, rounds=2, **CASES[task])
    for module in ("fleet", "on_threads"):  # nothing trains in here
        monkeypatch.setattr(f"nightfleet.simulation.{module}.Training", None)
    there = nightfleet.simulate(task, rounds=2, ray="local", **CASES[task])

    assert there.onnx() == here.onnx()
    np.testing.assert_equal(there.report, here.report)
