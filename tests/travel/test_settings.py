import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from nightfleet_tasks.travel.settings import TravelSettings
from tests.travel.builders import TERMS, travel


@pytest.mark.parametrize("edges", ["0,6,9", "06:00,09:00", "0, 6, 9, 24", [6, 9], '["6:00", "9"]'])
def test_slot_edges_may_be_hours_or_clock_times(edges):
    times = TravelSettings(slot_edges=edges).slot_times
    assert times == ["00:00-06:00", "06:00-09:00", "09:00-24:00"]


@pytest.mark.parametrize(
    ("edges", "cause"),
    [
        ("9,6", "06:00 follows 09:00"),
        ("6,6", "must rise"),
        ("6,25", '"25" is no time of day'),
        ("6:75", "no time of day"),
        ("", "no time of day"),
        ("0,24", "2 to 24 slots"),
        ([f"0:{minute:02}" for minute in range(40)], "2 to 24 slots"),
    ],
)
def test_bad_slot_edges_are_refused_with_the_cause(edges, cause):
    with pytest.raises(ValidationError, match=cause):
        TravelSettings(slot_edges=edges)


@settings(derandomize=True, max_examples=50)
@given(st.sets(st.integers(1, 1439), min_size=1, max_size=23))
def test_slot_edges_survive_the_trip_to_a_device(minutes):
    text = ",".join(f"{minute // 60}:{minute % 60:02}" for minute in sorted(minutes))
    sent = TravelSettings(slot_edges=text).model_dump_json()
    assert TravelSettings.model_validate_json(sent).edge_minutes == [0, *sorted(minutes), 1440]


def test_a_release_names_its_slot_edges_in_hours():
    assert travel().metadata(TERMS)["slot_edges"] == "[0, 4, 8, 12, 16, 20, 24]"
    assert travel(slot_edges="6:30").metadata(TERMS)["slot_edges"] == "[0, 6.5, 24]"
