"""From rows to a night's terms and examples."""

import numpy as np
import pytest

from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import make_task
from nightfleet_core.seeds import rng_for
from nightfleet_core.task import joined
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.training.dataset import SeriesDataset
from nightfleet_tasks.series.training.terms import SeriesTerms, agree, carry_over, offer
from nightfleet_tasks.series.training.windows import Frame, Scale
from tests.series.builders import machine

NOISE = rng_for("windows").normal(size=(3, 200))


def trained_on(records, terms, **settings):
    dataset = SeriesDataset(records, terms, SeriesSettings(window=8, **settings))
    return joined(dataset.batches(rng_for(0), rng_for(0)))


def test_a_window_neither_spans_a_gap_nor_fills_a_blank_from_across_it():
    rows = machine([0, 1, 2, 50, 51, 52], a=[1, np.nan, 3, np.nan, 5, 6])
    unit = Scale(centres=[0], spreads=[1], grains=[0])
    windows = Frame.of(rows, ["a"], unit, SeriesSettings()).windows(np.arange(6), 3)[:, 0]
    assert windows.tolist() == [[1, 1, 1], [1, 1, 1], [1, 1, 3], [0, 0, 0], [0, 0, 5], [0, 5, 6]]


@pytest.mark.parametrize("settings", [{}, {"target": "b"}, {"target": "b", "ahead": 5}])
def test_held_out_rows_reach_no_training_batch_and_no_scale(settings):
    terms, changed = SeriesTerms(sensors=["a"]), NOISE.copy()
    changed[:, 160:] += 9
    ours, theirs = (
        trained_on([machine(a=a, b=b)], terms, **settings) for a, b, _ in (NOISE, changed)
    )
    np.testing.assert_equal(ours, theirs)


def test_a_machine_at_another_level_gives_the_same_examples_unless_a_range_is_set():
    terms, pumps = SeriesTerms(sensors=["a"]), [machine(a=NOISE[0]), machine(a=90 + 7 * NOISE[0])]
    low, high = (trained_on([each], terms)["window"] for each in pumps)
    np.testing.assert_allclose(low, high, atol=1e-5)
    low, high = (trained_on([each], terms, ranges="a:0:100")["window"] for each in pumps)
    assert low.max() < high.min()


def test_an_offer_names_sensors_and_holds_no_reading():
    rows = machine(flow=NOISE[0], heat=NOISE[1], anomaly=NOISE[2] > 9, serial=NOISE[2])
    made = offer((rows,), SeriesSettings(ignore="Serial"))
    assert made.details == {"sensors": ["flow", "heat"], "classes": []}


def test_the_fleet_tells_classes_from_numbers_and_keeps_the_sensors_of_absent_devices():
    def agreed(*targets, **settings):
        chosen = SeriesSettings(target="y", **settings)
        rows = (machine(a=NOISE[0], y=np.resize(np.array(y, float), 200)) for y in targets)
        return agree({str(n): offer((each,), chosen) for n, each in enumerate(rows)})

    assert agreed([2, 10], [1]).details == {"sensors": ["a"], "classes": ["1", "2", "10"]}
    assert not agreed([0, 1], [0.5, 1]).details["classes"]
    assert not agreed([0, 1], kind="number").details["classes"]
    assert "must have 2 to 100" in agreed([1], [1]).left_out["0"]
    released = SeriesTerms(sensors=["a", "b"], classes=["x", "y", "z"])
    assert carry_over(SeriesTerms(sensors=["b"], classes=["x", "z"]), released) == released


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ahead": "3"}, "Add --set target"),
        ({"ranges": "flow:5"}, "NAME:LOW:HIGH"),
        ({"target": "a", "sensors": "a,b"}, "only if it lies"),
        ({"network": "nets.py"}, "package.module:function"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, cause):
    with pytest.raises(Refusal, match=cause):
        make_task("series", settings)
