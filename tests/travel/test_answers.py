from datetime import date

import pytest

from nightfleet_core.errors import Refusal
from nightfleet_tasks.travel.task import Travel
from tests.travel.builders import HEADER, ask, day, device, trip, write


@pytest.fixture
def rows():
    """Four weeks. Three commute at 07:00 and go out again at 18:00; Di goes out at weekends."""
    workdays = [offset for offset in range(28) if offset % 7 < 5]
    commutes = [
        trip(name, offset, hour, place)
        for name in ("ann", "bo", "cy")
        for offset in workdays
        for hour, place in [(7, "station"), (18, "gym")][: 1 if name == "cy" else 2]
    ]
    return commutes + [trip("di", offset, 13, "market") for offset in (5, 6, 12, 13, 19, 20, 26)]


@pytest.fixture
def db(tmp_path, rows):
    register = [("east", "quiet", "F", 80)]
    return device(
        write(tmp_path / "a.csv", rows),
        write(tmp_path / "r.csv", register, (*HEADER[:2], "gender", "age")),
    )


def test_a_commuter_gets_her_slot_her_destination_and_advice_about_the_peak(db):
    answer = ask(db, household="ann", date=day(28))
    assert (answer.slot, answer.slot_time, answer.release) == (1, "04:00-08:00", 3)
    assert sum(answer.probabilities) == pytest.approx(1)
    assert answer.chance_of_trip > 0.9
    assert answer.destination == "station"
    assert "07:00-07:15 is the community's peak" in answer.in_words()
    assert answer.cautions == []


def test_someone_off_peak_gets_no_advice(tmp_path, rows):
    late = [trip("eve", offset, 10) for offset in range(28)]
    answer = ask(device(write(tmp_path / "a.csv", rows + late)), household="eve")
    assert (answer.slot, answer.peak_slot, answer.advice) == (2, 1, None)


def test_the_chance_of_going_out_follows_the_type_of_day(db):
    monday, saturday = (ask(db, household="di", date=day(n)).chance_of_trip for n in (28, 33))
    assert monday < 0.1 < 0.8 < saturday


def test_the_communitys_departures_show_the_evening_and_remind_the_regulars(db):
    answer = ask(db, date=day(28))
    assert answer.departures == pytest.approx([0, 3, 0, 0, 2, 0], abs=0.2)
    assert {(one.household, one.slot) for one in answer.reminders} == {
        ("ann", 1),
        ("bo", 1),
        ("cy", 1),
    }
    assert "Reminders: 3" in answer.in_words()


def test_the_date_defaults_to_the_day_after_the_newest_record(db):
    assert ask(db, household="ann").date == day(27)


def test_a_gap_in_the_feed_is_not_taken_for_staying_home(db):
    fresh, stale = (ask(db, household="ann", date=day(offset)) for offset in (28, 98))
    assert stale.chance_of_trip == fresh.chance_of_trip
    assert "72 days older, from 2024-01-27" in stale.cautions[0]


@pytest.mark.parametrize("when", [date.min, date.max])
def test_a_day_outside_the_calendar_is_answered_with_a_caution(db, when):
    assert "calendar runs from 2023-01-01" in ask(db, household="ann", date=when).in_words()


def test_a_registered_resident_without_history_gets_the_communitys_ways(db):
    answer = ask(db, household="quiet", date=day(28))
    assert (answer.slot, answer.destination) == (1, "station")
    assert "a rough one" in answer.cautions[0]


def test_an_unknown_household_is_refused_unless_it_is_called_a_newcomer(db):
    with pytest.raises(Refusal, match=r'Unknown household "eve".*--newcomer'):
        ask(db, household="eve")
    assert ask(db, household="eve", date=day(28), newcomer=True).slot == 1


def test_a_forgotten_household_is_pointed_to_readmit(db):
    Travel.forget(db, "ann")
    with pytest.raises(Refusal, match=r"forgotten.*agent readmit"):
        ask(db, household="ann")


def test_a_village_is_needed_only_where_the_question_fits_several(tmp_path, rows):
    west = [
        trip(name, offset, 21, village="west") for name in ("ann", "eve") for offset in range(9)
    ]
    db = device(write(tmp_path / "a.csv", rows + west))

    assert ask(db, household="eve").village == "west"
    assert ask(db, household="ann", village="west").slot == 5
    for question in ({"household": "ann"}, {}):
        with pytest.raises(Refusal, match=r'"east", "west". Name one with --village'):
            ask(db, **question)
    with pytest.raises(Refusal, match='no records of the village "north"'):
        ask(db, village="north")


def test_records_without_villages_or_places_are_one_community(tmp_path, rows):
    db = device(write(tmp_path / "a.csv", [row[1:3] for row in rows], HEADER[1:3]))
    answer = ask(db, household="ann", date=day(28))
    assert (answer.slot, answer.destination) == (1, None)


def test_an_empty_device_says_what_to_ingest():
    with pytest.raises(Refusal, match="agent ingest travel"):
        ask(device(), household="ann")
