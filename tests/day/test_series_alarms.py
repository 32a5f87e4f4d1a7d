import numpy as np
import pytest

from tests.day.sites import Site
from tests.series.builders import times

TIMES = times(1500)
NOISE = np.random.default_rng(0).normal(0, 1, (len(TIMES), 2))


def rows(start, stop, fault=range(0)):
    """The pressure is far too high in two of three rows of the fault."""
    return [
        (TIMES[row], 50 + NOISE[row, 0], 20 + NOISE[row, 1] + 15 * (row in fault and row % 60 < 40))
        for row in range(start, stop)
    ]


@pytest.mark.slow
def test_a_fault_that_comes_and_goes_is_one_alarm_which_goes_with_its_rows(tmp_path):
    site, fault = Site.after_a_night(tmp_path, "series", rows(0, 800)), range(960, 1120)
    site.ingest(rows(800, 950))
    assert site.alarms()["alarms"] == site.alarms()["closed"] == []

    number = site.ingest(rows(950, 1015, fault))
    [alarm] = site.alarms()["alarms"]
    assert TIMES[960].isoformat() <= alarm["since"] <= TIMES[963].isoformat()
    assert (alarm["task"], alarm["text"].split()[0]) == ("series", "pressure")

    site.ingest(rows(1015, 1300, fault))
    [closed] = (found := site.alarms())["closed"]
    assert (found["alarms"], closed["since"]) == ([], alarm["since"])
    assert TIMES[1120].isoformat() <= closed["until"] <= TIMES[1160].isoformat()

    site.run("undo", number + 1, "--yes")
    assert site.alarms()["closed"] == [closed]
    site.run("undo", number, "--yes")
    assert site.alarms()["closed"] == []


@pytest.mark.slow
def test_a_real_release_with_a_target_is_scored_as_it_answers(tmp_path):
    def linked(start, stop):
        return [(time, flow, flow / 2) for time, flow, _ in rows(start, stop)]

    site = Site.after_a_night(tmp_path, "series", linked(0, 800), target="pressure", window=4)
    assert site.days() == {}
    errors = []
    for row in linked(800, 803):
        site.ingest([row])
        errors.append(abs(site.ask().machines[0].prediction - row[2]))
    [card] = site.days().values()
    assert (card["values"], card["mae"]) == (3, pytest.approx(np.mean(errors), abs=1e-4))
