"""A day's prediction rests on earlier days alone, and is the same wherever it is made."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from nightfleet_tasks.travel.records.communities import day_date, day_number
from tests.travel.builders import (
    ask,
    backtested,
    day,
    device,
    random_trips,
    read,
    scrambled,
    trip,
    write,
)

CUT = 20
# Later records may bear out a day that stood alone. Among these, none does.
STEADY = [trip("ann", offset, hour) for offset in range(CUT) for hour in (7, 18)]
QUICK = settings(derandomize=True, max_examples=20, deadline=None)


def trips_between(first, last):
    one = st.builds(
        trip,
        st.sampled_from(["ann", "bo", "cy", f"new-from-{first}"]),
        st.integers(first, last),
        st.integers(0, 23),
        st.sampled_from(["", "a", "b", "c", "d", "e", f"0-opened-{first}"]),
    )
    return st.lists(one, max_size=40)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("records")


@QUICK
@given(trips_between(0, CUT - 1), trips_between(CUT, CUT + 9))
def test_later_records_never_change_a_devices_answers(folder, earlier, later):
    earlier = [*STEADY, *earlier]
    blind = device(write(folder / "a.csv", earlier))
    told = device(write(folder / "b.csv", earlier + later))
    for household in (None, "ann", "bo", f"new-from-{CUT}"):
        question = {"household": household, "date": day(CUT), "newcomer": True}
        answers = [ask(db, scrambled(), **question).with_(cautions=[]) for db in (told, blind)]
        assert answers[0] == answers[1]


@QUICK
@given(trips_between(0, CUT - 1), trips_between(CUT, CUT + 9), trips_between(CUT, CUT + 9))
def test_later_records_never_change_a_simulations_predictions(folder, earlier, later, other):
    def predicted(rows):
        rows = [*STEADY, *earlier, *rows, trip("ann", CUT, 23.5), trip("newcomer", CUT, 23.5)]
        tested = backtested(read(write(folder / "a.csv", rows)), scrambled(), day(CUT)).days[0]
        community, told = tested.diary.community, tested.model
        asked = np.isin(np.array(community.households)[tested.residents], ["ann", "newcomer"])
        kept = tested.known | asked
        numbers = np.column_stack([told.probabilities, told.chance, told.trips])[kept]
        return numbers, [community.names[place] for place in told.place[kept]]

    (numbers, places), (other_numbers, other_places) = predicted(later), predicted(other)
    assert_allclose(numbers, other_numbers, rtol=1e-4)
    assert places == other_places


def test_the_day_before_does_change_the_answer(tmp_path):
    rows = random_trips(1, days=CUT)
    plain = device(write(tmp_path / "a.csv", rows))
    changed = device(write(tmp_path / "b.csv", [*rows, trip("home-7", CUT - 1, 0)]))
    answers = [ask(db, scrambled(), household="home-7").probabilities for db in (plain, changed)]
    assert not np.allclose(*answers, atol=1e-3)


def test_a_device_answers_as_the_simulation_predicts(tmp_path):
    rows = random_trips(2, days=150) + random_trips(2, days=60, residents=11, start=160)
    path = write(tmp_path / "a.csv", [*rows, trip("newcomer", 218, 9)])
    write(tmp_path / "residents.csv", [("home-3", "M", 64)], ("household_id", "gender", "age"))
    db = device(path, tmp_path / "residents.csv")

    days = backtested(read(path), scrambled(), day(217)).days

    assert [tested.day for tested in days] == [day_number(day(n)) for n in (217, 218, 219)]
    for tested in days:
        community, told, when = tested.diary.community, tested.model, day_date(tested.day)
        for row, resident in enumerate(tested.residents):
            answer = ask(db, scrambled(), household=community.households[resident], date=when)
            assert_allclose(answer.probabilities, told.probabilities[row], rtol=1e-4)
            assert answer.chance_of_trip == pytest.approx(told.chance[row], rel=1e-4)
            assert answer.destination == community.names[told.place[row]]
        expected = told.trips[tested.known].sum(0)
        assert_allclose(ask(db, scrambled(), date=when).departures, expected, rtol=1e-4)
