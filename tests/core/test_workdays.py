from datetime import date

import numpy as np
import pytest

from coordinator.jobs import cautions
from coordinator.jobs.jobs import make_job
from nightfleet_core.errors import Refusal
from nightfleet_core.workdays import calendar_cautions, check_country, look_up_calendar


@pytest.mark.parametrize(
    ("country", "day", "is_workday"),
    [
        ("CN", "2024-10-02", False),  # National Day
        ("cn", "2024-10-12", True),  # a Saturday, worked to make up for it
        ("CN", "2024-10-13", False),
        ("MX", "2026-09-16", False),  # two years past the records
        ("SA", "2024-03-01", False),  # a Friday
        ("SA", "2024-03-03", True),
        ("GB-ENG", "2024-04-01", False),  # Easter Monday
        ("gb-sct", "2024-04-01", True),
        ("DE-BY", "2022-01-06", False),  # two years before the records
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


@pytest.mark.parametrize("code", ["GB-XYZ", "GB-", "MX-ENG"])
def test_an_unknown_region_is_refused(code):
    with pytest.raises(Refusal, match=f"Give {code[:2]} alone"):
        check_country(code)


def test_a_job_says_when_the_years_make_up_days_are_not_published(monkeypatch):
    assert calendar_cautions("CN", date(2024, 6, 1)) == []
    assert calendar_cautions("DE", date(2035, 6, 1)) == []
    assert "make-up days of 2035" in calendar_cautions("CN", date(2035, 6, 1))[0]
    monkeypatch.setattr(cautions, "_CALENDAR_NOTICE", date(2035, 6, 1) - date.today())
    job = make_job("metro", "traffic", None, {"country": "CN"}, None)
    assert any("make-up days of 2035" in each for each in cautions.cautions_for(job, []))
