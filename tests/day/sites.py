"""Devices that serve a real release, and the words in which their days are told."""

import shutil
from dataclasses import dataclass
from itertools import count

import numpy as np
from click.testing import CliRunner

from benchmarks.one_night import release_onto
from coordinator.jobs.jobs import make_job
from edge_agent.home.folder import Home
from edge_agent.records.ingesting import ingest
from edge_agent.serving.scorecard import ALL_DAYS, alarms_of, scorecard_of
from edge_agent.serving.scorekeeper import Scorekeeper
from edge_agent.serving.shelf import Shelf, no_fleet
from nightfleet.cli import nightfleet
from nightfleet_core.plugins import find_task
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.records.clock import day_number
from tests.records.homes import new_home
from tests.traffic.builders import MONDAY, by_day_only, counts_file, day, keeping, owner
from tests.travel.builders import HEADER, write
from tests.vision.builders import npz

_HEADERS = {"travel": HEADER, "series": ("time", "flow", "pressure")}
_FILES = count()
RECORDS = by_day_only(owner(["a", "b"], range(24)))
FIRST = day_number(MONDAY)
D14, D15, D16 = (str(day(number)) for number in (14, 15, 16))


def during(first, stop, records=RECORDS):
    return records.during(range(FIRST + first, FIRST + stop))


def steps_of(records):
    times = np.unique(np.concatenate([*records.times().values()]))
    return [keeping(records, lambda its, time=time: its == time) for time in times]


@dataclass
class Site:
    home: Home
    task: str

    @classmethod
    def after_a_night(cls, folder, task, records, rounds=2, **settings):
        site = cls(new_home(folder / "home"), task)
        site.ingest(records)
        site.job = make_job(task, task, "fedavg", settings, rounds, aggregation="mean")
        site.fleet = release_onto(site.home, site.job)
        return site

    def copy(self, folder):
        shutil.copytree(self.home.folder, folder / "home", dirs_exist_ok=True)
        return Site(Home.open(folder / "home"), self.task)

    def ingest(self, records):
        (folder := self.home.folder.parent / f"file-{next(_FILES)}").mkdir()
        if self.task == "traffic":
            file = counts_file(records, folder)
        elif self.task == "vision":
            file = npz(folder, **records)
        else:
            file = write(folder / "rows.csv", records, _HEADERS[self.task])
        return ingest(self.home, self.task, [file], ReadOptions())[0].number

    def run(self, *arguments):
        line = ["agent", *map(str, arguments), "--home", str(self.home.folder)]
        done = CliRunner().invoke(nightfleet, line, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    def keeper(self):
        """A new one, as after a restart."""
        return Scorekeeper(self.home, Shelf(self.home))

    def ask(self, **question):
        return Shelf(self.home).predict(self.task, None, question, no_fleet)

    def days(self, keeper=None):
        card = scorecard_of(self.home, keeper or self.keeper(), self.task, ALL_DAYS)
        assert card["notices"] == []
        return {day["date"]: day for day in card["days"]}

    def alarms(self, keeper=None):
        found = alarms_of(self.home, keeper or self.keeper())
        assert found["notices"] == []
        return found

    def count(self, table):
        with self.home.records(find_task(self.task)) as db:
            return db[table].count
