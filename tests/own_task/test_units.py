"""A column whose unit changes is asked about, and converted."""

import pytest

from nightfleet_core.errors import Refusal
from tests.arrivals import Device
from tests.own_task.tables import PUMPS, csv, powers, powers_of, readings

LATER = readings(20, seed=1, start=100)
IN_WATTS = [[*row[:-1], round(row[-1] * 1000)] for row in LATER]
WATTS = "time,flow,head,power (W)"


@pytest.fixture
def device(tmp_path):
    device = Device(PUMPS)
    device.ingest(csv(tmp_path, readings()))
    return device


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize(
    ("header", "column"),
    [
        (WATTS, ()),
        ("time,flow,head,Power [w]", ()),
        ("time,flow,head,power\n,l/s,m,W", ()),
        ("time,flow,head,power_W", ("power=power_W",)),
    ],
)
def test_watts_after_kilowatts_are_asked_about(device, tmp_path, header, column, is_live):
    path = csv(tmp_path, IN_WATTS, header)
    for _ in range(2):  # an answer holds for its own import only
        with pytest.raises(Refusal, match=r'in "kW".*--scale power=0\.001\.'):
            device.ingest(path, is_live=is_live, column=column)
        device.ingest(path, is_live=is_live, column=column, scale=("power=0.001",))
        assert powers(device) == powers_of(readings() + LATER)
    assert device.ingest(csv(tmp_path, LATER)).replaced == 0


@pytest.mark.parametrize("name", ["POWER (KW)", "power [ kw ]", "power"])
def test_another_spelling_or_no_unit_is_no_change(device, tmp_path, name):
    assert device.ingest(csv(tmp_path, LATER, f"time,flow,head,{name}")).added == 20


def test_a_unit_that_was_only_renamed_is_asked_about_once(device, tmp_path):
    header = "time,flow,head,power (kilowatt)"
    with pytest.raises(Refusal, match="power=FACTOR"):
        device.ingest(csv(tmp_path, LATER, header))
    device.ingest(csv(tmp_path, LATER[:5], header), scale=("power=1",))
    assert device.ingest(csv(tmp_path, LATER, header)).added == 15


def test_a_unit_goes_with_its_import_and_a_converted_one_stays_converted(device, tmp_path):
    watts = csv(tmp_path, IN_WATTS, WATTS)
    device.ingest(watts, scale=("power=0.001",))
    device.undo(1)
    with pytest.raises(Refusal, match=r"power=0\.001"):
        device.ingest(watts)
    device.undo(2)
    device.ingest(csv(tmp_path, LATER, "time,flow,head,power (MW)"))
    with pytest.raises(Refusal, match="power=1e-09"):
        device.ingest(csv(tmp_path, LATER, "time,flow,head,power (mW)"))


def test_a_feeds_standing_factor_does_not_pass_to_another_unit(device, tmp_path):
    mapping = {"is_live": True, "scale": ("power=0.001",)}
    device.ingest(csv(tmp_path, IN_WATTS[:10], WATTS), **mapping)
    with pytest.raises(Refusal, match='was given for "W"'):
        device.ingest(csv(tmp_path, LATER[10:]), **mapping)
    renamed = csv(tmp_path, IN_WATTS[10:], "time,flow,head,power (watt)")
    device.ingest(renamed, scale=("power (watt)=0.001",))
    assert device.ingest(renamed, **mapping).added == 0
    assert powers(device) == powers_of(readings() + LATER)


@pytest.mark.parametrize("scale", ["power", "power=0", "power=nan", "power=inf", "speed=2"])
def test_a_wrong_scale_is_refused_with_the_names(device, tmp_path, scale):
    with pytest.raises(Refusal, match='"flow", "head", "power"'):
        device.ingest(csv(tmp_path, LATER), scale=(scale,))
