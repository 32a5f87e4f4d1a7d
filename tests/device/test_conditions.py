from dataclasses import replace
from datetime import UTC, datetime

import pytest

from edge_agent.health import conditions
from edge_agent.health.conditions import Readings, hindrance
from edge_agent.home.settings import Conditions
from edge_agent.uplink.meter import Meter
from nightfleet_core.protocol import messages as m

TWO_AT_NIGHT = datetime(2027, 3, 1, 2, tzinfo=UTC).timestamp()
FIT = Readings(TWO_AT_NIGHT, free_disk_mb=500, free_memory_mb=500, temperature_c=50)
SURVEY, TRAIN, SCORE = (kind.model_construct() for kind in (m.Survey, m.Train, m.Score))


@pytest.mark.parametrize(
    ("order", "limits", "readings", "reason"),
    [
        (TRAIN, {}, {"temperature_c": 91}, "It is at 91 °C"),
        (SURVEY, {}, {"temperature_c": 91}, None),
        (SURVEY, {}, {"free_memory_mb": 20}, "It has 20 MB of memory free"),
        (SCORE, {}, {"free_disk_mb": 3}, "Its disk has 3 MB free"),
        (TRAIN, {}, {"draining_battery_percent": 99}, "It is on battery"),
        (SCORE, {}, {"draining_battery_percent": 99}, None),
        (TRAIN, {"train_on_battery": True}, {"draining_battery_percent": 99}, None),
        (
            TRAIN,
            {"train_on_battery": True},
            {"draining_battery_percent": 9},
            "Its battery is at 9%",
        ),
        (TRAIN, {"monthly_allowance_mb": 100}, {"data_this_month_mb": 100}, "It has used this"),
        (TRAIN, {"window": "22:00-06:00", "timezone": "UTC"}, {}, None),
        (TRAIN, {"window": "00:00-24:00", "timezone": "UTC"}, {}, None),
        (TRAIN, {"window": "22:00-02:00", "timezone": "UTC"}, {}, "It is 02:00 there"),
        (TRAIN, {"window": "22:00-06:00", "timezone": "Asia/Shanghai"}, {}, "It is 10:00 there"),
    ],
)
def test_an_unfit_device_says_why(order, limits, readings, reason):
    found = hindrance(order, Conditions(**limits), replace(FIT, **readings))
    assert found is None if reason is None else found.startswith(reason)


def test_sensors_skip_an_unwired_one_and_a_mouses_battery(tmp_path):
    files = {
        "thermal/thermal_zone0/temp": "61250",
        "thermal/thermal_zone1/temp": "255000",
        "power_supply/mouse/status": "Discharging",
        "power_supply/mouse/scope": "Device",
        "power_supply/BAT0/status": "Charging",
        "power_supply/BAT0/capacity": "40",
    }
    for name, text in files.items():
        (path := tmp_path / "sys/class" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert (conditions.temperature_c(tmp_path), conditions.draining_battery_percent(tmp_path)) == (
        61.25,
        None,
    )

    (tmp_path / "sys/class/power_supply/BAT0/status").write_text("Discharging\n")
    assert conditions.draining_battery_percent(tmp_path) == 40
    assert conditions.free_memory_mb(tmp_path) is None


def test_the_months_data_outlasts_a_restart_and_a_clock_that_falls_back(tmp_path):
    meter = Meter(tmp_path / "used")
    meter.this_month_mb(TWO_AT_NIGHT)
    meter.count(bytes(2**21))
    meter.save()

    meter = Meter(tmp_path / "used")
    assert [
        round(meter.this_month_mb(at)) for at in (0, TWO_AT_NIGHT, TWO_AT_NIGHT + 32 * 86_400)
    ] == [2, 2, 0]
