import pytest

from nightfleet_tasks.travel.serving.questions import TravelQuestion
from tests.travel.builders import day, device, travel, trip, untrained, write

# Ann leaves at 07:30 on workdays and at 05:00 at weekends. Eve leaves after the peak.
ROWS = [
    trip(name, offset, hour, "station", village)
    for offset in range(28)
    for name, hour, village in (
        ("ann", 7.5 if offset % 7 < 5 else 5, "east"),
        ("bo", 6.25, "east"),
        ("cy", 7.5, "east"),
        ("eve", 10, "east"),
        ("ann", 17, "west"),
    )
]


@pytest.fixture
def departures(tmp_path):
    def of(offset, more=(), **question):
        db = device(write(tmp_path / "doors.csv", [*ROWS, *more]))
        found = travel().departures(db, untrained(), TravelQuestion(**question), day(offset))
        return {(each.village, each.household): each for each in found}

    return of


def test_each_resident_has_her_own_time_for_that_type_of_day(departures):
    times = {who: f"{each.time:%H:%M}" for who, each in departures(28).items()}
    assert times == {
        ("east", "ann"): "07:30",
        ("east", "bo"): "06:15",
        ("east", "cy"): "07:30",
        ("east", "eve"): "10:00",
        ("west", "ann"): "17:00",
    }
    [saturday] = departures(33, village="east", household="ann").values()
    assert f"{saturday.time:%a %H:%M}" == "Sat 05:00"


def test_a_reminder_carries_its_advice_in_english_or_chinese(departures):
    english, chinese = departures(28), departures(28, language="zh")
    assert english["east", "ann"].message["text"] == (
        "You are likely to go out at about 07:30 (station). 07:30-07:45 is the community's peak. "
        "If you can, leave at 07:15, when 100% fewer people do."
    )
    assert chinese["east", "ann"].message["text"] == (
        "预计您将在07:30左右出门（station）。07:30-07:45是小区的出行高峰。"
        "如果可以错峰，建议07:15出门，届时出行人次少100%。"
    )
    assert f"{english['east', 'ann'].earliest:%H:%M}" == "07:15"
    assert english["east", "eve"].message["advice"] is None


def test_who_has_left_already_is_not_reminded(departures):
    found = departures(28, [trip("ann", 28, 6)])
    assert (("east", "ann") in found, ("west", "ann") in found) == (False, True)
