import numpy as np
import pytest

from nightfleet_tasks.travel.evaluation.times import time_uses
from nightfleet_tasks.travel.serving.leaving import leaving
from nightfleet_tasks.travel.serving.peak import Advice, Quarters
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.diary import Diary
from tests.travel.builders import (
    TERMS,
    ask,
    backtested,
    day,
    device,
    random_trips,
    read,
    scrambled,
    trip,
    untrained,
    write,
)


@pytest.fixture
def told(tmp_path):
    def of(hour_on, offset=28, household="ann"):
        rows = [trip("ann", each, hour_on(each)) for each in range(offset)]
        rows += [trip("late", each, 23.99) for each in range(offset)]
        db = device(write(tmp_path / "a.csv", rows))
        return ask(db, household=household, date=day(offset), newcomer=True)

    return of


@pytest.mark.parametrize(
    ("minute", "time"), [(1, "00:00"), (11, "00:10"), (479, "08:00"), (1439, "23:55")]
)
def test_a_punctual_resident_gets_her_own_time_also_at_midnight_and_at_a_slots_edge(
    told, minute, time
):
    answer = told(lambda _: minute / 60)
    start, end = answer.window.split("-")
    assert answer.time == time
    assert start <= f"{minute // 60:02}:{minute % 60:02}" < end <= "24:00"
    assert int(end[:2]) - int(start[:2]) <= 1


def test_the_time_is_one_of_two_habits_and_never_their_mean(told):
    answer = told(lambda offset: 15 if offset % 3 == 0 else 8)
    assert answer.time == "08:00"
    assert answer.window[:5] <= "08:00" < "15:00" <= answer.window[6:]


def test_a_timetable_is_followed_by_weekday(told):
    times = [told(lambda each: 11 if each % 7 == 1 else 8, offset).time for offset in (28, 29, 30)]
    assert times == ["08:00", "11:00", "08:00"]


def test_a_newcomer_gets_the_communitys_time(tmp_path):
    rows = [trip(f"{n}", offset, 9.25) for n in range(5) for offset in range(9)]
    assert (
        ask(device(write(tmp_path / "a.csv", rows)), household="x", newcomer=True).time == "09:15"
    )


def test_the_models_slot_moves_the_time_for_each_of_many_residents(tmp_path):
    rows = [trip(f"{n:03}", offset, (7, 14)[offset % 2]) for n in range(300) for offset in range(4)]
    diary = Diary(read(write(tmp_path / "a.csv", rows))["east"], TravelSettings(), TERMS.calendar)
    slots = np.random.default_rng(0).choice([1, 3], 300)
    left = leaving(diary.past(diary.days[-1] + 1), np.arange(300), np.eye(6)[slots])
    assert left.time.tolist() == [60 * {1: 7, 3: 14}[slot] for slot in slots]


def test_a_reminder_tells_what_the_household_is_told(tmp_path):
    db = device(write(tmp_path / "a.csv", random_trips(0, days=50)))
    reminders = ask(db, scrambled()).reminders
    assert reminders
    for each in reminders:
        own = ask(db, scrambled(), household=each.household)
        assert (own.time, own.window, own.advice) == (each.time, each.window, each.advice)


@pytest.mark.parametrize("spread", [0.2, 1.5])
def test_the_window_holds_about_four_of_five_first_trips(tmp_path, spread):
    rng = np.random.default_rng(0)
    rows = [
        trip(f"{n}", offset, rng.normal(8 + n / 10, spread))
        for n in range(40)
        for offset in range(50)
    ]
    _, window, _ = time_uses(
        backtested(read(write(tmp_path / "a.csv", rows)), untrained(), day(40))
    )
    assert 0.72 < window.scores["model"] < 0.88


def quarters(trips, first=28, days=20):
    return Quarters(np.pad(trips, (first, 96 - first - len(trips))), days)


def test_advice_names_the_smallest_shift_that_helps():
    busy = quarters([50, 190, 200, 195, 100])
    assert busy.busiest == (450, 465)
    assert busy.advice(455) == Advice((435, 480), 425, 0.75)
    assert busy.advice(470) == Advice((435, 480), 485, 1 - 100 / 195)
    assert busy.advice(480) is None


def test_no_shift_is_advised_in_a_long_peak_or_by_chance_or_into_another_day():
    assert quarters([200] * 5).advice(450) == Advice((420, 495))
    assert quarters([7, 7, 10, 7, 7], days=2).advice(450).instead is None
    assert quarters([200] * 3, first=0).advice(0) == Advice((0, 45))
    assert quarters([200] * 3, first=93).advice(1435) == Advice((1395, 1440))


def test_nobody_is_warned_of_a_peak_that_is_her_own_trip():
    assert quarters([20]).advice(420) is None
