"""Which job answers a question that names none, and which day is its today."""

import datetime as dt
import json
import time
from functools import partial

import pytest
from sqlite_utils import Database

from coordinator.jobs.jobs import make_job
from edge_agent.home.folder import Home
from edge_agent.serving import releases
from edge_agent.serving.api import ask_running_agent, serving_api
from edge_agent.serving.live.forgetting import renew_from_a_command
from edge_agent.serving.shelf import Shelf, no_fleet
from nightfleet_core.plugins import find_task
from nightfleet_core.task import Answer, Question
from tests.nights.scenes import Fleet
from tests.records.homes import new_home

NOW = dt.datetime(2025, 3, 1, 18, tzinfo=dt.UTC)  # 02:00 of the next day in Shanghai


class Asked(Question):
    date: dt.date | None = None


class Said(Answer):
    job: str
    date: dt.date | None

    def in_words(self):
        return self.job


class Stopped(dt.datetime):
    @classmethod
    def now(cls, tz=None):
        return NOW.astimezone(tz)


def say(task, db, served, question, ask_peers):
    return Said(release=served.release, job=served.metadata["job"], date=question.date)


class Gateway:
    """A home that holds what the nights of a simulated fleet gave one of its devices."""

    def __init__(self, folder, monkeypatch):
        self.fleet, self.home = Fleet(), new_home(folder)
        self._place = self.fleet.places["east"]
        monkeypatch.setattr(Home, "store", lambda _: self._place.store)
        monkeypatch.setattr(Home, "blobs", lambda _: self._place.blobs)
        monkeypatch.setattr(Home, "records", lambda _, task: Database(memory=True))
        monkeypatch.setattr(find_task("toy"), "question_type", Asked, raising=False)
        monkeypatch.setattr(find_task("toy"), "predict", say)
        self.shelf = Shelf(self.home)

    def night(self, name, settings=None, **schedule):
        job = make_job(name, "toy", "fedavg", settings or {}, 3, **schedule)
        assert self.fleet.run_night(job).state == "released"
        store, blobs = self._place.store, self._place.blobs
        self.shelf.publish(name, releases.stored_release(store.serving()[name], blobs, store))

    def answers(self, shelf):
        """The job and the release that the API gives, and those that an output does."""
        predict, settings = partial(shelf.predict, ask_fleet=no_fleet), self.home.settings()
        settings.path.write_text('[[outputs]]\ntask = "toy"\nfile = "answer.json"\n')
        with serving_api(self.home, 0, predict) as api:
            called = ask_running_agent(self.home, api, "toy", {}, as_json=True)
        assert renew_from_a_command(self.home, predict) == []
        said = map(json.loads, [called, (self.home.folder / "answer.json").read_text()])
        return {(each["job"], each["release"]) for each in said}


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    return Gateway(tmp_path / "home", monkeypatch)


@pytest.fixture
def set_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(releases, "datetime", Stopped)
        yield lambda zone: (patch.setenv("TZ", zone), time.tzset())
    time.tzset()


def test_the_first_job_goes_on_answering_beside_a_second(gateway):
    for job, release in (("old", 1), ("added", 1), ("old", 2), ("added", 2)):
        gateway.night(job)
        restarted = Shelf(gateway.home)
        assert gateway.answers(gateway.shelf) == gateway.answers(restarted) == {("old", release)}
    assert gateway.shelf.predict("toy", "added", {}, no_fleet).job == "added"


@pytest.mark.parametrize(
    ("own", "of_sites", "of_schedule", "day"),
    [
        ("UTC", "Asia/Shanghai", "UTC", 2),
        ("UTC", None, "Asia/Shanghai", 2),
        ("UTC", None, "UTC", 1),
        ("EST5", "Asia/Shanghai", "UTC", 2),
        ("EST5", None, "Asia/Shanghai", 1),
    ],
)
def test_today_goes_by_the_jobs_zone(gateway, set_zone, own, of_sites, of_schedule, day):
    gateway.night("toys", {"timezone": of_sites}, timezone=of_schedule)
    set_zone(own)
    for word, ahead in (("today", 0), ("tomorrow", 1)):
        answer = gateway.shelf.predict("toy", None, {"date": word}, no_fleet)
        assert answer.date == dt.date(2025, 3, day + ahead)
