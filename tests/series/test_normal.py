"""The detector, with a fixed rule in place of a trained network."""

import numpy as np
import pytest

from nightfleet_core.seeds import rng_for
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.training.calibration import Calibration
from nightfleet_tasks.series.training.normal import REASONS
from nightfleet_tasks.series.training.terms import SeriesTerms
from nightfleet_tasks.series.training.windows import Frame
from tests.series.builders import machine

SETTINGS, NORMAL_ROWS, FAULT = SeriesSettings(), 400, slice(600, 660)


def sensors():
    noise, steps = rng_for("normal").normal(0, 0.1, (5, 900)), np.arange(900)
    return {
        "flow": 50 + np.sin(steps / 8) + noise[0],
        "current": 3 + 2 * np.sin(steps / 8) + noise[1],
        "hum": noise[2],
        "heat": 20 + steps / 100 + noise[3],  # it drifts far past its normal rows
        "setpoint": np.full(900, 80.0),
        "coarse": np.round(2 * noise[4]),
    }


def scored(columns, ticks=None):
    def run(batch):
        return {"prediction": batch["window"][:, :, -2]}

    rows, terms = machine(ticks, **columns), SeriesTerms(sensors=list(columns))
    found = Calibration.of(rows.take(slice(NORMAL_ROWS)), terms, SETTINGS, run)
    found = Calibration.model_validate_json(found.model_dump_json())
    return found.normal.score(Frame.of(rows, terms.sensors, found.scale, SETTINGS), run, SETTINGS)


def test_drift_rest_blanks_and_gaps_raise_no_alarm():
    columns = sensors()
    columns["flow"][500:560] = columns["current"][700:900:7] = np.nan
    kept = np.r_[:620, 645:750, 753:900]
    columns = {name: values[kept] for name, values in columns.items()}
    scores = scored(columns | {"absent": np.full(len(kept), np.nan)}, kept).scores
    assert scores.max() < SETTINGS.threshold


def test_a_running_total_raises_no_alarm_however_far_it_goes():
    rng = rng_for("total")
    columns = {"energy": rng.random(6000).cumsum(), "hum": rng.normal(size=6000)}
    assert scored(columns).scores.max() < SETTINGS.threshold


@pytest.mark.parametrize(
    ("sensor", "fault", "reason"),
    [
        ("hum", lambda values: values + 0.4, "level|other sensors"),
        ("flow", lambda values: 100 - values, "other sensors"),
        ("hum", lambda values: values * 6, "noisier|jumps|other sensors"),
        ("hum", lambda values: values[0], "stuck"),
        ("setpoint", lambda values: values + 10, "level|other sensors"),
    ],
)
def test_a_fault_raises_an_alarm_that_ends_with_it(sensor, fault, reason):
    columns = sensors()
    columns["hum"][100] = 1e4  # a spike among the normal rows must not blunt it
    columns[sensor][FAULT] = fault(columns[sensor][FAULT])
    scores, _, reasons = scored(columns)
    alarms = scores > SETTINGS.threshold
    assert alarms[FAULT].mean() > 0.75
    assert not alarms[NORMAL_ROWS : FAULT.start].any() and not alarms[FAULT.stop + 4 :].any()
    assert any(each in REASONS[np.bincount(reasons[FAULT]).argmax()] for each in reason.split("|"))


def test_a_score_rests_on_no_later_row():
    columns = sensors()
    before = scored(columns).scores
    columns["flow"][700:] += 5
    after = scored(columns).scores
    np.testing.assert_allclose(before[:700], after[:700], atol=1e-9)
    assert after[700] > SETTINGS.threshold
