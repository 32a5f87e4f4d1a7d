"""Running totals that come a message at a time."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from nightfleet_core.errors import Refusal
from nightfleet_tasks.traffic.task import Traffic
from tests.arrivals import Device

EIGHT = datetime(2025, 3, 3, 8)


class Counter(Device):
    def __init__(self, folder):
        super().__init__(Traffic)
        self.file = folder / "message.csv"

    def send(self, *readings, **options):
        """Each is the minutes since eight, and a number."""
        lines = [f"north,{EIGHT + timedelta(minutes=at)},{total}" for at, total in readings]
        self.file.write_text("\n".join(["station_id,time,count", *lines]))
        return self.ingest(self.file, **options or {"is_live": True, "counts": "cumulative"})

    def each(self, *readings):
        for reading in readings:
            self.send(reading)
        return self.counts()

    def counts(self):
        eight = (EIGHT - datetime(1970, 1, 1)).total_seconds()
        rows = self.db.execute("select time, channel_1 from readings")
        return {(time - eight) / 60: count for time, count in rows if time >= eight}

    def with_history(self):
        self.send(*[(at, 7) for at in range(-120, 0, 15)], counts="per-interval")
        return self


@pytest.fixture
def counter(tmp_path):
    return Counter(tmp_path)


def test_totals_give_live_what_they_give_as_a_file(counter, tmp_path):
    totals = 10**6 + np.random.default_rng(0).poisson(40, 30).cumsum()
    totals[20:] -= totals[20]  # a reset
    readings = [(15 * at, total) for at, total in enumerate(totals) if at != 9]
    (as_file := Counter(tmp_path)).send(*readings, counts="cumulative")
    (at_once := Counter(tmp_path)).send(*readings)
    assert counter.each(*readings) == as_file.counts() == at_once.counts()
    assert len(counter.counts()) == 29 - 3


def test_a_total_that_comes_twice_or_late_is_counted_once(counter):
    counts = counter.each((0, 100), (15, 110), (15, 110), (45, 160), (0, 100), (30, 130))
    assert counts == {0: 10, 15: 20, 30: 30}
    with pytest.raises(Refusal, match="another total"):
        counter.send((15, 111))


def test_frequent_totals_fill_the_intervals_that_the_station_has(counter):
    readings = [(third / 3, 5000 + third) for third in range(1, 95)]
    assert counter.with_history().each(*readings) == {0: 44, 15: 45}


def test_a_counter_that_reports_early_or_on_being_switched_on_keeps_its_interval(counter, tmp_path):
    assert counter.with_history().each((-2, 0), (13, 5), (28, 11)) == {0: 5, 15: 6}
    assert Counter(tmp_path).each((7, 0), (15, 4), (30, 9), (45, 15))[30] == 6


def test_after_an_undo_the_right_totals_can_be_sent(counter):
    counter.each((0, 100), (15, 900))
    counter.undo(counter.last)
    assert counter.each((0, 100), (15, 190)) == {0: 90}
