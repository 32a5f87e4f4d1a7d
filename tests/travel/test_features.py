import numpy as np
import pytest
from numpy.testing import assert_allclose

from nightfleet_tasks.travel.records.communities import Timeline, day_number
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.diary import Diary
from nightfleet_tasks.travel.training.features import features
from tests.travel.builders import HEADER, TERMS, day, read, trip, untrained, write


def made_for(path, offset, calendar=TERMS.calendar, **settings):
    """The features of the first household."""
    community = read(path)["east"]
    past = Diary(community, TravelSettings(**settings), calendar).past(day_number(day(offset)))
    made = features(past, np.array([0]))
    names = [community.names[place] for place in made.places[0]]
    return {name: array[0] for name, array in made.inputs.items()} | {"names": names}


@pytest.fixture
def week(tmp_path):
    """Ann goes out on Monday, twice on Friday, and on Saturday. Bo goes out daily."""
    ann = [
        trip("ann", 0, 7, "work"),
        trip("ann", 4, 9, "work"),
        trip("ann", 4, 18, "gym"),
        trip("ann", 5, 13, "park"),
    ]
    return write(tmp_path / "a.csv", ann + [trip("bo", offset, 6, "farm") for offset in range(7)])


def test_histograms_count_first_trips_by_kind_of_day(week):
    monday, friday, saturday = 0.5 ** (np.array([6, 2, 1]) / 14)
    assert_allclose(
        made_for(week, 7)["histograms"],
        [
            [0, 1, 1, 1, 0, 0],
            [0, 1, 1, 0, 0, 0],
            [0, 1, 0, 0, 0, 0],
            [0, monday, friday, saturday, 0, 0],
            [0, monday, friday, 0, 0, 0],
            [0, monday, 0, 0, 0, 0],
        ],
        rtol=1e-6,
    )


def test_the_history_holds_workdays_and_hours_oldest_first(week):
    history = made_for(week, 7, history_days=4)["history"]
    assert np.argwhere(history).tolist() == [[0, 0], [1, 0], [1, 10], [1, 19], [2, 14]]


def test_the_profile_holds_how_often_a_resident_goes_out(tmp_path):
    rows = [trip("ann", offset, 7) for offset in (0, 12, 14, 36, 37, 40)]
    rows += [trip("bo", offset, 6) for offset in range(42)]
    write(tmp_path / "residents.csv", [("east", "ann", "F", 70)], (*HEADER[:2], "gender", "age"))
    assert_allclose(
        made_for(write(tmp_path / "a.csv", rows), 42)["profile"],
        [1, 0, 1, 0.7, 4 / 30, 2 / 12, 3 / 20, 2 / 10, 2 / 5, 1 / 2],
    )


def test_a_holiday_is_predicted_from_rest_days(week):
    made = made_for(week, 7, TERMS.calendar.model_copy(update={"exceptions": (day(7),)}))
    assert made["day"].tolist() == [0, 1, 0, 0, 0, 0, 0, 0]
    assert made["histograms"][1].tolist() == [0, 0, 0, 1, 0, 0]


def test_candidate_places_are_a_residents_own_and_the_communitys(week):
    made = made_for(week, 7)
    assert made["names"] == ["work", "farm", "park", ""]
    assert_allclose(made["places"][:, 1], [2 / 4, 0, 1 / 4, 0])
    assert made["places"][:, 3].tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(("direction", "slot"), [("out", 2), ("in", 0), ("both", 0)])
def test_the_direction_setting_picks_the_first_trip(tmp_path, direction, slot):
    rows = [(*trip("ann", 0, 1), "in"), (*trip("ann", 0, 9), "out")]
    path = write(tmp_path / "a.csv", rows, (*HEADER, "direction"))
    assert made_for(path, 1, direction=direction)["histograms"][0].argmax() == slot


def test_a_trip_on_an_edge_belongs_to_the_later_slot(tmp_path):
    path = write(tmp_path / "a.csv", [trip("ann", 0, 6.5), trip("ann", 1, 6.499)])
    assert made_for(path, 2, slot_edges="6:30")["histograms"][0].tolist() == [1, 1]


def test_features_have_the_shapes_that_the_model_declares(week):
    made = made_for(week, 7)
    for name, port in untrained().layout.inputs.items():
        assert made[name].shape == port.shape[1:]


def test_only_a_short_silence_in_a_tiny_community_counts_as_days_at_home():
    timeline = Timeline.of(np.array([0, 3, 5, 20]), np.array([2, 500, 2, 2]))
    assert timeline.days.tolist() == [0, 1, 2, 3, 5, 20]
    assert timeline.before(3).days.tolist() == [0]
