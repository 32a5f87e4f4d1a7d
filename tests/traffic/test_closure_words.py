"""A closure empties a forecast, so only what plainly means one may be read as one."""

import pytest

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.task import Traffic


def inspected(file, **options):
    return Traffic.inspect(file, ReadOptions(**options)).facts


@pytest.mark.parametrize(
    ("words", "closures"),
    [
        (["not closed", "No closure", "Reopened", "unknown", "open as usual", "未关闭"], 0),
        (["yes", "flooding", "no access", "not open", "closed until it is open again"], 1),
    ],
)
def test_a_word_closes_only_if_it_means_that(file, words, closures):
    for word in words:
        found = inspected(file("station,date,closed", f"a,2025-03-04,{word}"))
        assert found["closures"] == closures, word


def test_one_roads_closure_is_not_taken_for_all_stations(file):
    closures = file("road,date,closed", "a,2025-03-04,yes")
    with pytest.raises(Refusal, match='"road" may say where'):
        inspected(closures)
    assert inspected(closures, column=("station=road",))["stations"] == 1
    assert inspected(closures, column=("station=",))["stations"] == 0


def test_a_unit_makes_no_other_condition(file):
    weather = file("time,Rain (mm),wind (m/s),wind (deg)", "2025-03-04 08:00,3,4,180")
    assert inspected(weather)["conditions"] == ["rain", "wind (deg)", "wind (m/s)"]
