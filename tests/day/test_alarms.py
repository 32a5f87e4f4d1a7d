import json
import time
from types import SimpleNamespace
from urllib.request import urlopen
from zoneinfo import ZoneInfo

import pytest

from edge_agent.home.events import AlarmChanged
from edge_agent.serving import scorekeeper
from edge_agent.serving.api import serving_api
from nightfleet_core.day.alarms import Watching
from nightfleet_core.storage.database import transaction
from nightfleet_tasks.traffic.records.clock import HOUR
from nightfleet_tasks.traffic.records.repeated_hour import note_doubled
from nightfleet_tasks.traffic.serving.silence import Pace
from nightfleet_tasks.traffic.task import Traffic
from tests.day.sites import D14, D15, D16, during, steps_of
from tests.fleet.shell import eventually
from tests.traffic.builders import keeping, scaled, seconds, together, with_counts


def between(start, end):
    return lambda times: (times >= seconds(start)) & (times < seconds(end))


def with_a(change, first=14, stop=17):
    """Some days on which the station b is as ever."""
    return together(change(during(first, stop).of(["a"])), during(first, stop).of(["b"]))


def dropped(start, end, to=0.1):
    return with_a(lambda its: scaled(its, lambda times: 1 - (1 - to) * between(start, end)(times)))


def until(time, records):
    return keeping(records, lambda times: times < seconds(time))


def told(site):
    found = site.alarms()
    return [
        (each["subject"], each["kind"], each["since"][:16], each["until"] and each["until"][:16])
        for each in (*found["closed"], *found["alarms"])
    ]


def test_ordinary_days_raise_no_alarm(site):
    site.ingest(during(14, 24))
    assert told(site) == []


def test_a_drop_opens_one_alarm_that_outlasts_the_night_and_restarts_and_closes_once(site):
    records = dropped(f"{D14}T08:00", f"{D15}T09:00")
    site.ingest(until(f"{D14}T10:00", records))
    assert told(site) == [("a", "low", f"{D14}T08:00", None)]
    assert "Alarm for a: in: " in site.run("status") and "far below" in site.run("alarms")
    site.ingest(until(f"{D15}T08:00", records))
    assert told(site) == [("a", "low", f"{D14}T08:00", None)]
    site.ingest(records)
    assert told(site) == [("a", "low", f"{D14}T08:00", f"{D15}T09:00")]
    assert "No alarm is open" in site.run("alarms")


@pytest.mark.parametrize(
    ("sensitivity", "factor", "kinds"),
    [(1, 0.6, []), (3, 0.6, ["low"]), (0, 0.1, []), (1, 2.2, ["high"])],
)
def test_an_owner_sets_how_far_a_count_must_be(site, sensitivity, factor, kinds):
    site.home.settings().path.write_text(f"[alarms]\nsensitivity = {sensitivity}\n")
    site.ingest(until(f"{D14}T11:00", dropped(f"{D14}T06:00", f"{D14}T11:00", factor)))
    assert [kind for subject, kind, *_ in told(site) if subject == "a"] == kinds


@pytest.mark.parametrize("count", [0, 140])
def test_a_counter_that_repeats_one_number_is_stuck(site, count):
    records = with_counts(during(14, 16), "a", f"{D14}T09:00", count, readings=12)
    site.ingest(until(f"{D14}T20:00", records))
    [(subject, kind, _, closed)] = told(site)
    assert (subject, kind, closed) == ("a", "stuck", None)
    site.ingest(records)
    assert [closed for *_, closed in told(site)] == [f"{D14}T21:00"]


def test_a_station_is_silent_after_three_missed_steps_and_its_interval_widens(site):
    records = with_a(
        lambda its: keeping(its, lambda t: ~between(f"{D14}T19:00", f"{D14}T23:00")(t))
    )
    site.ingest(until(f"{D14}T21:00", records))
    assert told(site) == []
    site.ingest(until(f"{D14}T22:00", records))
    assert told(site) == [("a", "silent", f"{D14}T19:00", None)]
    blind = site.ask(station="a", time=f"{D14}T22:00").forecasts[0]
    site.ingest(during(14, 15))
    seeing = site.ask(station="a", time=f"{D14}T22:00").forecasts[0]
    assert blind.high - blind.low > 1.15 * (seeing.high - seeing.low)
    assert told(site) == [("a", "silent", f"{D14}T19:00", f"{D14}T19:00")]


@pytest.mark.parametrize("kind", ["silent", "low"])
def test_an_alarm_whose_closing_is_undone_is_listed_once(site, kind):
    fault = f"{D14}T18:00", f"{D15}T09:00"
    silent = with_a(lambda its: keeping(its, lambda times: ~between(*fault)(times)))
    records = silent if kind == "silent" else dropped(*fault)
    site.ingest(until(f"{D15}T00:00", records))
    assert told(site) == [("a", kind, fault[0], None)]
    morning = site.ingest(during(15, 16, records))
    assert told(site) == [("a", kind, *fault)]
    site.run("undo", morning, "--yes")
    assert told(site) == [("a", kind, fault[0], None)]
    site.ingest(during(15, 16, records))
    assert told(site) == [("a", kind, *fault)]


def test_a_silence_goes_with_the_import_that_showed_it(site):
    number = site.ingest(during(14, 15).of(["b"]))
    assert [kind for _, kind, *_ in told(site)] == ["silent"]
    site.run("undo", number, "--yes")
    assert told(site) == []


@pytest.mark.slow
def test_a_station_whose_file_always_comes_later_is_soon_waited_for(site):
    for first in range(14, 18):
        for station in ("b", "a"):
            site.ingest(during(first, first + 1).of([station]))
            site.alarms()
    assert len(told(site)) == 2


class Listening:
    """A running agent's scorekeeper, whose clocks move only when they are told to."""

    def __init__(self, site, monkeypatch):
        self.site, self.wall, self.steady = site, time.time(), 0.0
        clocks = SimpleNamespace(time=lambda: self.wall, monotonic=lambda: self.steady)
        monkeypatch.setattr(scorekeeper, "time", clocks)
        monkeypatch.setattr(scorekeeper.Scorekeeper, "_work", lambda _: None)
        self.restart()

    def restart(self, hours_later=0):
        self.wall, self.steady = self.wall + hours_later * HOUR, self.steady + hours_later * HOUR
        self.keeper = self.site.keeper()
        self.keeper.start()
        return self.after(0)

    def after(self, hours):
        self.wall, self.steady = self.wall + hours * HOUR, self.steady + hours * HOUR
        return [(its["subject"], its["since"]) for its in self.site.alarms(self.keeper)["alarms"]]

    def hears_an_evening(self):
        self.site.ingest(until(f"{D14}T20:00", during(14, 15)))
        for step in steps_of(keeping(during(14, 15), between(f"{D14}T20:00", f"{D15}T00:00"))):
            self.site.ingest(step)
            self.after(0)
        return self


def test_a_feed_that_stops_is_one_alarm_but_a_closing_time_or_a_clock_jump_is_none(
    site, monkeypatch
):
    agent = Listening(site, monkeypatch).hears_an_evening()
    agent.wall += 100 * HOUR
    assert agent.after(8) == told(site) == []
    assert agent.after(1.1) == [("all stations", f"{D15}T06:00:00")]
    site.ingest(during(15, 16))
    assert site.alarms()["alarms"] == []


def test_the_time_for_which_an_agent_was_stopped_is_no_silence(site, monkeypatch):
    agent = Listening(site, monkeypatch).hears_an_evening()
    assert agent.restart(hours_later=25) == agent.after(7) == []
    assert agent.after(3) == [("all stations", f"{D16}T06:00:00")]


@pytest.mark.parametrize(
    ("present", "minutes"),
    [("2025-10-26T03:00", 105), ("2025-03-30T02:00", 105), ("2025-10-19T03:00", 45)],
)
@pytest.mark.parametrize("zone", [None, ZoneInfo("Europe/Berlin")])
def test_a_feed_is_given_an_hour_more_when_the_clocks_change(present, minutes, zone):
    pace = Pace(present=seconds(present), clock=0, strides=(900,) * 3, run="one")
    assert pace.wait_until(pace.present + 2700, Watching(1, 0, "one"), zone) == 60 * minutes


def test_counts_that_came_twice_raise_no_alarm_and_their_day_is_scored(site):
    with site.home.records(Traffic) as db, transaction(db):
        note_doubled(db, range(seconds(f"{D14}T07:00"), seconds(f"{D14}T11:00"), HOUR))
    site.ingest(until(f"{D14}T11:00", dropped(f"{D14}T06:00", f"{D14}T11:00", 2.2)))
    assert told(site) == [] and site.days()[D14]["values"]


def test_a_running_agent_tells_each_opening_and_closing_once_whatever_its_owner_does(
    site, monkeypatch
):
    monkeypatch.setattr(scorekeeper, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(scorekeeper, "_REST", 0)
    number = site.ingest(until(f"{D14}T12:00", dropped(f"{D14}T08:00", f"{D15}T09:00")))
    site.alarms()  # a command, which tells no one
    heard, keeper = [], site.keeper()
    site.home.events.listen(
        lambda event: (
            isinstance(event, AlarmChanged)
            and heard.append((event.alarm.subject, not event.alarm.until))
        )
    )
    keeper.start()
    eventually(lambda: heard)
    site.run("rename", "traffic", "--station", "a", "--to", "north", "--yes")
    with serving_api(site.home, 0, None, keeper) as api:
        with urlopen(f"http://{api}/alarms") as reply:
            assert [each["subject"] for each in json.load(reply)["alarms"]] == ["north"]
        with urlopen(f"http://{api}/scorecard/traffic?days=1") as reply:
            assert [day["date"] for day in json.load(reply)["days"]] == [D14]
    site.run("report")
    assert "far below" in (page := site.home.report_file.read_text()) and "Scorecard for" in page
    site.run("undo", number, "--yes")
    site.home.events.look_for_marks()
    eventually(lambda: len(heard) == 4)
    assert heard == [("a", True), ("a", False), ("north", True), ("north", False)]
    assert told(site) == [] and site.count("_alarms") == 0


def test_alarms_close_when_their_job_is_removed(site):
    site.ingest(until(f"{D14}T10:00", dropped(f"{D14}T08:00", f"{D15}T09:00")))
    assert site.alarms()["alarms"]
    site.home.store().withdraw("traffic")
    [closed] = (found := site.alarms())["closed"]
    assert found["alarms"] == [] and "no longer watched" in closed["text"]
