import numpy as np
import pytest

from edge_agent.serving.scorecard import scorecard_remarks
from nightfleet.demo_day import _times, _with_faults
from nightfleet_core.day.scores import Score, total_of
from nightfleet_tasks.traffic.records.clock import DAY
from tests.day.sites import FIRST, during
from tests.traffic.builders import by_day_only, owner


@pytest.mark.parametrize(
    ("errors", "verdict"),
    [
        ([1], "beat it, with an error of 1.00 against 2.00. On one day, that may be chance."),
        ([1, 5], "lost to it, with an error of 3.00 against 2.00. They won on 1 of 2 days."),
        ([0.004] * 2, "beat it, with an error of 0.00400 against 2.00. They won on 2 of 2 days."),
        ([2, 2], "tied with it, with an error of 2.00 against 2.00. They won on 0 of 2 days."),
    ],
)
def test_a_scorecard_says_who_won(errors, verdict):
    days = [Score(values=1, error=each, baseline_error=2) for each in errors]
    total = total_of(days).figures() | {"outdated": False}
    card = {"rule": "a habit", "days": [each.figures() for each in days], "total": total}
    assert scorecard_remarks(card) == ["The rule is a habit.", f"The forecasts {verdict}"]


def test_a_scorecard_names_its_rule(site):
    site.ingest(during(14, 15))
    assert "The rule is the usual count" in site.run("scorecard", "traffic")


def test_the_station_that_the_demo_silences_comes_back():
    records = by_day_only(owner(["a", "b", "c"], range(2)))
    times = _times(records, FIRST * DAY)
    played = _with_faults(records, times)[0].series.values()
    [missed] = [gap for its in played if (gap := np.setdiff1d(times, its.times)).size]
    assert missed.size >= 4 and missed[-1] < times[-1]
