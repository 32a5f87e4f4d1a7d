from collections import Counter
from datetime import UTC, date, datetime, time

import pytest

from coordinator.home.database import Store
from coordinator.home.schedule import due_night, next_start
from tests.nights.scenes import toy_job


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("at", [time(0, 0), time(2, 0), time(2, 30), time(23, 30)])
@pytest.mark.parametrize("month", [3, 10])
def test_each_local_date_gets_one_night_through_a_clock_change(at, month):
    job, store = toy_job(at=at, timezone="Europe/Berlin"), Store(None)
    start = utc(2027, month, 26, 12)
    nights = Counter()
    for now in range(int(start), int(start) + 8 * 86_400, 600):
        if (day := due_night(job, now)) and store.add_night(job, day):
            nights[day] += 1

    assert set(nights.values()) == {1}
    assert len(nights) == 8 == (max(nights) - min(nights)).days + 1


def test_a_missed_night_is_made_up_inside_its_window_only():
    job = toy_job(at=time(2, 0), timezone="Asia/Shanghai", window_minutes=240)

    assert due_night(job, utc(2027, 5, 3, 17, 59)) is None
    assert due_night(job, utc(2027, 5, 3, 18, 10)) == date(2027, 5, 4)
    assert due_night(job, utc(2027, 5, 3, 22, 1)) is None


def test_a_job_added_after_its_hour_waits_for_tomorrow():
    now = utc(2027, 5, 3, 3, 0)
    job = toy_job(at=time(2, 0), scheduled_since=now)

    assert due_night(job, now) is None
    assert next_start(job, now) == utc(2027, 5, 4, 2, 0)


def test_a_paused_job_is_never_due():
    assert due_night(toy_job(paused=True), utc(2027, 5, 3, 2, 0)) is None
