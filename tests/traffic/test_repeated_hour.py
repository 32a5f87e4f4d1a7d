"""Live records of the hour that comes twice when the clocks go back."""

from itertools import accumulate

import pytest

from nightfleet_core.errors import Refusal
from nightfleet_tasks.series.task import Series
from nightfleet_tasks.traffic.task import Traffic
from tests.arrivals import Device

CLOCKS = ["01:00", "01:30", "02:00", "02:30", "02:00", "02:30", "03:00", "03:30"]
COUNTS = [9, 8, 7, 6, 7, 4, 3, 2]  # those of 02:00 are equal


def lines(numbers=COUNTS, offsets=("", "")):
    return [
        f"north,2025-10-26T{clock}:00{offsets[at > 3]},{number}"
        for at, (clock, number) in enumerate(zip(CLOCKS, numbers, strict=True))
    ]


def fed(folder, rows, at_once, task=Traffic, device=None, **options):
    device, file = device or Device(task), folder / "message.csv"
    header = "station_id,time,count" if task is Traffic else "machine,time,flow"
    for start in range(0, len(rows), at_once):
        file.write_text("\n".join([header, *rows[start : start + at_once]]))
        device.ingest(file, **{"is_live": True} | options)
    return device


def held(device):
    counts = device.db.execute("SELECT channel_1 FROM readings ORDER BY time")
    return [count for (count,) in counts], device.db["doubled"].count > 0


@pytest.mark.parametrize("offsets", [("", ""), ("+02:00", "+01:00")])
@pytest.mark.parametrize("at_once", [1, 5])
def test_a_feed_keeps_what_a_file_does_also_if_it_comes_again(tmp_path, offsets, at_once):
    rows = lines(offsets=offsets)
    as_file, feed = fed(tmp_path, rows, 8, is_live=False), fed(tmp_path, rows, at_once)
    assert held(feed) == held(as_file) == ([9, 8, 14, 10, 3, 2], True)
    assert held(fed(tmp_path, rows, 3, device=feed)) == held(as_file)
    with pytest.raises(Refusal, match="other counts"):
        fed(tmp_path, [rows[3] + "0"], 1, device=feed)
    feed.undo(feed.last)
    assert feed.db["passes"].count == 0


def test_the_hour_of_another_zone_does_not_come_twice(tmp_path):
    with pytest.raises(Refusal, match="another count"):
        fed(tmp_path, lines(), 1, timezone="Asia/Shanghai")


@pytest.mark.parametrize("at_once", [1, 5])
def test_running_totals_lose_no_count(tmp_path, at_once):
    feed = fed(tmp_path, lines([*accumulate(COUNTS)]), at_once, counts="cumulative")
    assert held(feed) == ([8, 7, 6, 7 + 4 + 3, 2], True)


def test_sensor_rows_of_both_passes_are_kept(tmp_path):
    rows = lines(range(8))
    assert fed(tmp_path, rows + rows, 1, Series).db["rows"].count == 8
