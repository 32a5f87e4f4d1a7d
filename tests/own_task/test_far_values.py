"""Implausible values are set aside, and true extremes are not."""

from datetime import date

import numpy as np
import pytest

from nightfleet_core.records.upkeep import Selection
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.arrays.upkeep import far_values
from nightfleet_tasks.table.evaluation import TableStudy
from nightfleet_tasks.table.records import store
from nightfleet_tasks.table.task import TableSettings
from tests.arrivals import Device
from tests.own_task.tables import HEADER, PUMPS, Faults, Pumps, csv, powers, powers_of, readings


@pytest.fixture
def device(tmp_path):
    device = Device(PUMPS)
    device.ingest(csv(tmp_path, readings(1500)))
    return device


def later(count, column, values, start=1500):
    rows = readings(count, seed=1, start=start)
    for row, value in zip(rows, np.resize(values, count).tolist(), strict=True):
        row[column] = value
    return rows


@pytest.mark.parametrize("column", [1, 3])
@pytest.mark.parametrize("value", [65535, 4294967295, -9999, 123456.7])
def test_a_far_value_changes_nothing_that_a_night_sees(device, tmp_path, column, value):
    clean = PUMPS.load(device.db)
    device.ingest(csv(tmp_path, later(1, column, value)), day=2)

    np.testing.assert_equal(vars(PUMPS.load(device.db)), vars(clean))
    [doubt] = PUMPS.upkeep.doubts(device.db)
    assert (doubt.subject, doubt.records) == (("flow", "power")[column // 2], 1)
    assert f"of {value}," in doubt.text

    assert device.accept(Selection(last=date(2026, 3, 1))) == 0
    assert device.accept(Selection()) == 1
    assert (len(powers(device)), PUMPS.upkeep.doubts(device.db)) == (1501, [])


def test_a_new_level_is_taken_in_once_more_rows_bear_it_out(device, tmp_path):
    rows = later(30, 3, np.linspace(900, 1100, 30))
    device.ingest(csv(tmp_path, rows[:5]))
    assert len(powers(device)) == 1500
    device.ingest(csv(tmp_path, rows[5:]))
    assert len(powers(device)) == 1530


def test_a_stuck_register_is_never_borne_out_and_costs_no_real_day(device, tmp_path):
    for day in (2, 3, 4):
        device.ingest(csv(tmp_path, later(600, 3, 65535, start=1000 * day)), day)
    assert device.drop_old(2) == 0
    assert powers(device) == powers_of(readings(1500))


def test_the_window_is_filled_with_believed_rows_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BLOCK", 50)
    device, rows = Device(Pumps(TableSettings(window=70))), readings(200)
    rows[140][3] = rows[190][3] = 65535
    device.ingest(csv(tmp_path, rows))
    assert powers(device) == powers_of([row for row in rows if row[3] != 65535][-70:])


def test_inspect_names_the_rows_that_simulate_sets_aside(tmp_path):
    path, study = csv(tmp_path, readings() + later(2, 1, 65535)), TableStudy(PUMPS)
    found = Pumps.inspect(path, ReadOptions())
    assert (found.facts["rows"], [doubt.records for doubt in found.doubts]) == (102, [2])
    assert len(study.read(path, ReadOptions())) == 100
    assert study.notes == [f"Set aside: {found.doubts[0].text}"]


def test_a_rare_class_and_a_large_machine_keep_their_own_range(tmp_path):
    rows = [[*row[:3], "sound"] for row in readings(1000)]
    rows += [[*row[:3], "broken"] for row in later(3, 1, [9000, 9100, 9500])]
    assert not Faults.inspect(csv(tmp_path, rows, "time,flow,head,state"), ReadOptions()).doubts

    rows = [["small", *row] for row in readings(1000)]
    rows += [["large", *row] for row in later(12, 3, np.linspace(900, 1100, 12))]
    assert not Pumps.inspect(csv(tmp_path, rows, f"device,{HEADER}"), ReadOptions()).doubts


SOUND = {
    "normal": lambda rng, n: rng.normal(230, 2, n),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "pareto": lambda rng, n: rng.pareto(1, n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "rain": lambda rng, n: (rng.gamma(0.4, 8, n) * (rng.random(n) < 0.02)).round(1),
    "a rare flag": lambda rng, n: 1500.0 * (rng.random(n) < 0.005),
    "standby": lambda rng, n: rng.normal(1, 0.1, n) * np.where(rng.random(n) < 0.05, 900, 1),
    "16 bits": lambda rng, n: rng.normal(50_000, 9000, n).clip(0, 65535).round(),
}


@pytest.mark.parametrize("kind", SOUND)
def test_heavy_tails_and_rare_levels_are_left_alone(kind):
    rng = np.random.default_rng(0)
    assert sum(far_values(SOUND[kind](rng, 1000)).sum() for _ in range(100)) <= 50  # 0.05%


@pytest.mark.parametrize("kind", SOUND)
def test_a_hundredth_of_overflows_is_found_in_each(kind):
    values = SOUND[kind](np.random.default_rng(0), 5000)
    values[::100] = 4294967295
    assert np.flatnonzero(far_values(values)).tolist() == list(range(0, 5000, 100))
