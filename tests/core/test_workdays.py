from datetime import date

import numpy as np
import pytest

from nightfleet_core.errors import Refusal
from nightfleet_core.workdays import look_up_calendar


@pytest.mark.parametrize(
    ("country", "day", "is_workday"),
    [
        ("CN", "2024-10-02", False),  # National Day
        ("cn", "2024-10-12", True),  # a Saturday, worked to make up for it
        ("CN", "2024-10-13", False),
        ("MX", "2026-09-16", False),  # two years past the records
        ("SA", "2024-03-01", False),  # a Friday
        ("SA", "2024-03-03", True),
        (None, "2024-12-25", True),
        (None, "2024-12-28", False),
    ],
)
def test_workdays_follow_the_countrys_calendar(country, day, is_workday):
    calendar = look_up_calendar(country, date(2024, 1, 5), date(2024, 6, 1))
    assert calendar.workdays(np.array([day], "datetime64[D]")).tolist() == [is_workday]


def test_an_unknown_country_is_refused():
    with pytest.raises(Refusal, match="two-letter"):
        look_up_calendar("China!", date(2024, 1, 5), date(2024, 6, 1))
