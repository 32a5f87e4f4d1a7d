"""`simulate --seeds`"""

import json
import math
import statistics

import pytest

import nightfleet
from nightfleet.experiment import Experiment
from nightfleet.spread import report_over, scores_in

SMALL = {"device_images": 40, "test_images": 40, "size": 0.25, "epochs": 1}


@pytest.mark.slow
def test_each_seed_gives_what_it_gives_alone(tmp_path):
    data = Experiment("vision", None, {}, rounds=1, seed=0)
    data.synthesise(tmp_path)
    options = {"method": "fedadam", "rounds": 2, "devices": 4, "settings": SMALL}
    both = nightfleet.simulate("vision", data.data, seed=1, seeds=2, **options)
    second = nightfleet.simulate("vision", data.data, seed=2, **options).report
    both.save(tmp_path / "out")

    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["seeds"] == [1, 2] and "over_seeds" not in second
    for method in ("fedadam", "fedavg"):
        values = [each["accuracy"][method] for each in (report, second)]
        assert report["over_seeds"]["accuracy"][method]["values"] == values
        words = f"{statistics.mean(values):.4g} ± {statistics.stdev(values):.2g}"
        assert words in repr(both) and words in (tmp_path / "out/report.html").read_text()


def test_the_spread_is_of_each_figure_that_has_a_number_for_each_method():
    def figures(mae):
        return {
            "accuracy": {"fedavg": 0.5, "habit": None},
            "methods": {"fedavg": {"mae": mae, "by_step": [1]}, "usual": {"mae": 9}},
            "by_device": {"fedavg": {"east": 1}},
            "owners": {"east": 3},
        }

    made = report_over({seed: scores_in(figures(seed), "fedavg") for seed in (1, 2, 3)})
    found = made.figures["over_seeds"]
    assert list(found) == ["accuracy", "mae"] and math.isnan(found["accuracy"]["habit"]["mean"])
    assert found["mae"]["fedavg"] == {"mean": 2, "deviation": 1, "values": [1, 2, 3]}
    assert made.summary[-1] == "  mae: fedavg 2 ± 1, usual 9 ± 0"


@pytest.mark.parametrize(("seed", "seeds"), [(0, 0), (0, 101), (2**32 - 1, 2)])
def test_seeds_out_of_range_are_refused_before_any_work(seed, seeds):
    with pytest.raises(nightfleet.Refusal, match="--seeds from 1 to 100"):
        nightfleet.simulate("travel", seed=seed, seeds=seeds)
