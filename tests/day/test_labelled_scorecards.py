"""Scorecards of tables, arrays and series. A plain formula stands in for each one's model."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from nightfleet_core.day import tables
from nightfleet_core.day.scores import recent_scores
from nightfleet_core.models.graphs import Port
from nightfleet_core.records import imports
from nightfleet_core.records.upkeep import Selection
from nightfleet_core.storage.database import transaction
from nightfleet_core.terms import Terms
from nightfleet_tasks.arrays.task import ArrayTask
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.task import Series
from nightfleet_tasks.series.training.terms import SeriesTerms
from tests.arrivals import Device
from tests.own_task.tables import Faults, Pumps, csv
from tests.series.builders import times

PLAIN = {"counts": [1] * 3, "means": [0] * 3, "spreads": [1] * 3}


class Doubles(ArrayTask):
    name, model = "doubles", "no:model"
    inputs = {"x": Port(shape=("batch", 1), meaning="a number")}
    targets = {"y": Port(shape=("batch", 1), meaning="about twice that")}

    @classmethod
    def read_examples(cls, file):
        rows = (json.loads(b"[%b]" % line) for line in file.readlines()[1:])
        return ({"x": x, "y": y} for x, y in rows)

    def measure(self, batch, outputs):
        return {"loss": np.square(batch["y"] - outputs["y"])[:, 0]}


class Serving(Device):
    def __init__(self, task, folder, header, run, details=PLAIN, **settings):
        super().__init__(task(task.settings_type(**settings)))
        self.folder, self.header, terms = folder, header, Terms.model_construct(details=details)
        self.served = SimpleNamespace(
            release=1, metadata={}, terms=terms, run=run, private=SimpleNamespace(notes={})
        )
        tables.migrations.apply(self.db)

    def add(self, rows, day=1, **options):
        taken = self.ingest(csv(self.folder, rows, self.header), day, **options)
        with transaction(self.db):
            imports.count_added(self.db, self.last, taken.added, taken.known, taken.replaced)
        return self.days()

    def days(self):
        with transaction(self.db):
            while self.task.keep_score(self.db, self.served, []):
                pass
        return {str(each.date): each.score.figures() for each in recent_scores(self.db, 99)}


def test_a_tables_new_rows_are_scored_but_not_old_ones_or_those_set_aside(tmp_path):
    def rows(start, stop, off):
        return [(time, at, 1, 2 * at + off) for at, time in enumerate(times(stop)) if at >= start]

    header, run = "time,flow,head,power", lambda x: {"prediction": 2 * x["features"][:, :1]}
    device = Serving(Pumps, tmp_path, header, run)
    assert device.add(rows(0, 41, 0)) == {}
    card = device.add([*rows(39, 51, 1), (times(99)[-1], 7, 1, 65535)], day=2)["2026-03-02"]
    assert (card["values"], card["mae"], card["baseline_mae"]) == (10, 1, 52)
    first = device.last
    assert device.add(rows(41, 51, 3), day=3, column=["key=time"])["2026-03-02"]["mae"] == 3
    device.undo(device.last)
    assert device.days() == {"2026-03-02": card}
    device.undo(first)
    assert device.days() == {} and not device.db["guesses"].count_where("maker")


def test_a_feed_of_classes_is_scored_from_the_release_on_up_to_a_limit(tmp_path):
    def rows(start, stop):
        return [(at, at % 4, "sound" if at % 4 else "broken") for at in range(start, stop)]

    def run(inputs):
        return {"prediction": np.eye(2)[(inputs["features"][:, 1] < 2).astype(int)]}

    device = Serving(Faults, tmp_path, "flow,head,state", run)
    assert device.add(rows(0, 40), is_live=True) == {}
    [card] = device.add(rows(40, 60), is_live=True).values()
    assert (card["choices"], card["accuracy"], card["baseline_accuracy"]) == (20, 0.75, 0.75)
    assert device.add(rows(60, 1200), is_live=True)["2026-03-01"]["choices"] == 1000


def test_an_array_task_is_scored_by_its_own_loss(tmp_path):
    device = Serving(Doubles, tmp_path, "x,y", lambda inputs: {"y": 2 * inputs["x"]})
    assert device.add([(x, 2 * x) for x in range(21)]) == {}
    [card] = device.add([(x, 2 * x + 3) for x in range(21, 26)], day=2).values()
    assert (card["values"], card["mae"], card["loss"], card["baseline_mae"]) == (5, 3, 9, 29)
    device.remove(Selection())
    assert device.days() == {}


@pytest.mark.parametrize("is_dated", [True, False])
@pytest.mark.parametrize("classes", [(), ("low", "high")])
def test_a_series_is_scored_on_what_lay_ahead_of_each_window(tmp_path, classes, is_dated):
    flows = np.random.default_rng(0).choice([-1, 1], 141)

    def rows(start, stop, wrong=()):
        """The state is the flow of the row before."""
        states = [flows[at - 1] * (-1 if at in wrong else 1) for at in range(stop)]
        states = [classes[int(each > 0)] if classes else each for each in states]
        return [row[not is_dated :] for row in zip(times(stop), flows, states, strict=False)][
            start:
        ]

    def run(inputs):
        last = inputs["window"][:, 0, -1]
        return {"prediction": np.column_stack([-last, last]) if classes else last[:, None]}

    terms = SeriesTerms(sensors=["flow"], classes=classes).model_dump()
    given = {"target": "state", "ahead": 1, "ranges": "flow:-2:2,state:-2:2"}
    header = "time," * is_dated + "flow,state"
    device = Serving(Series, tmp_path, header, run, terms, **SeriesSettings(**given).model_dump())
    assert device.add(rows(0, 100), is_live=True) == {}
    [card] = device.add(rows(100, 140, wrong={110}), is_live=True).values()
    if classes:
        assert (card["choices"], card["accuracy"]) == (40, 39 / 40)
    else:
        assert (card["values"], card["mae"], card["baseline_mae"]) == (40, 2 / 40, 1)
    if is_dated:
        assert [day["loss"] for day in device.add(rows(100, 140), day=2).values()] == [0]
    device.remove(Selection())
    assert device.days() == {}
