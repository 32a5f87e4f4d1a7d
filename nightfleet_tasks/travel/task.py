"""The travel task: when a community's residents go out, learned from its door records."""

import json
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from pathlib import Path

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.outputs import Departure, Sensor
from nightfleet_core.errors import Refusal
from nightfleet_core.footprint import Usage
from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.models.served import Rule, Served
from nightfleet_core.reports.elements import Section
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Answer, AskPeers, Ingested, Inspection, Question, Task
from nightfleet_core.terms import Holdings, Offer, Terms
from nightfleet_core.values import Json
from nightfleet_tasks.travel.records import forgetting, loading, store
from nightfleet_tasks.travel.records.communities import Records
from nightfleet_tasks.travel.records.reading import DoorFile
from nightfleet_tasks.travel.records.upkeep import TravelUpkeep, drop_old
from nightfleet_tasks.travel.serving import outputs
from nightfleet_tasks.travel.serving.answers import answer
from nightfleet_tasks.travel.serving.device_report import device_report
from nightfleet_tasks.travel.serving.keeping import keep_score
from nightfleet_tasks.travel.serving.questions import TravelAnswer, TravelQuestion
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.dataset import SIDE_WEIGHT, TravelDataset
from nightfleet_tasks.travel.training.diary import MOST_UNFINISHED, whole_days
from nightfleet_tasks.travel.training.features import PLACES
from nightfleet_tasks.travel.training.habit import rules
from nightfleet_tasks.travel.training.private_dataset import PrivateTravelDataset
from nightfleet_tasks.travel.training.terms import crowd, first_held_out, first_needed, offer
from nightfleet_tasks.travel.training.usage import usage


class Travel(Task[TravelSettings, Records]):
    """The task that predicts when a community's residents go out."""

    name = "travel"
    rule_in_words = "each resident's habit"
    version = 1
    default_rounds = 8
    settings_type = TravelSettings
    question_type = TravelQuestion
    migrations = store.migrations
    study = "nightfleet_tasks.travel.evaluation.study:TravelStudy"
    protects = "a resident"
    crowd_of = "residents"
    joins_messages = True
    upkeep = TravelUpkeep()

    @classmethod
    def inspect(cls, file: Path, options: ReadOptions) -> Inspection:
        with cls.in_scratch(file, options) as (db, ingested):
            counts = store.counts(db)
            facts: Json = {"kind": ingested.kind, "events": counts["events"]}
            if ingested.kind == "register":
                facts |= {"residents": counts["registered"], "first": None, "last": None}
            else:
                first, last = (str(np.datetime64(time, "s")) for time in store.time_span(db))
                facts |= {"residents": counts["residents"], "first": first, "last": last}
                facts |= {"villages": len(store.villages(db)), "repeats": ingested.known}
            return Inspection(facts, ingested.notes, cls.upkeep.doubts(db))

    @classmethod
    def ingest(cls, db: Database, file: Path, options: ReadOptions) -> Ingested:
        doors = DoorFile(file, options)
        sieve = forgetting.Sieve(db)
        if doors.kind == "register":
            taken = store.add_register(db, sieve.register(doors.register()))
            added, known = taken.added + taken.replaced, taken.known - taken.replaced
        else:
            taken = store.add_events(db, sieve.events(doors.events()))
            added, known = taken.added, taken.known
        notes = [*doors.notes, *sieve.notes()]
        if not taken.into.is_live:
            notes += store.register_cautions(db)
        return Ingested(doors.kind, added, known, notes, taken.replaced)

    @classmethod
    def ingest_live(cls, db: Database, file: Path, options: ReadOptions) -> Ingested:
        before, ingested = store.villages(db), cls.ingest(db, file, options)
        if before and "" not in before and "" in store.villages(db):
            raise Refusal("It names no village, and this device has several. Add a village_id.")
        return ingested

    @classmethod
    def holdings(cls, db: Database) -> Holdings:
        return loading.holdings(db)

    @classmethod
    def drop_old(cls, db: Database, keep_days: int) -> int:
        return drop_old(db, keep_days)

    @classmethod
    def forget(cls, db: Database, household: str, village: str | None = None) -> int:
        return forgetting.forget(db, household, village)

    def load(self, db: Database) -> Records:
        timelines = loading.timelines(db)
        # Where the night starts is known only once its unfinished days are, so a few more are read.
        shortest = (line.before(line.newest() + 1 - MOST_UNFINISHED) for line in timelines.values())
        cut = first_held_out(shortest, self.settings)
        records = {}
        for village, line in timelines.items():
            days = first_needed(line, cut, self.settings), store.FOREVER[1]
            records[village] = whole_days(loading.community(db, village, days), self.settings)
        return records

    def offer(self, records: Records) -> Offer:
        return offer(records, self.settings)

    def crowd(self, records: Records) -> int:
        return crowd(records, self.settings)

    def blueprint(self, terms: Terms) -> Blueprint:
        return Blueprint(
            builder="nightfleet_tasks.travel.model:TravelModel",
            arguments={
                "slots": self.settings.slots,
                "days": self.settings.history_days,
                "places": PLACES,
                "memory": self.settings.units[0],
                "width": self.settings.units[1],
                "plain": self.settings.plain,
                "side": SIDE_WEIGHT,
            },
        )

    def private_blueprint(self, terms: Terms) -> Blueprint:
        if self.settings.plain:  # which is denied the habit that the private model starts from
            return self.blueprint(terms)
        return Blueprint(
            builder="nightfleet_tasks.travel.private_model:PrivateTravelModel",
            arguments={
                "edge_minutes": list(self.settings.edge_minutes),
                "days": self.settings.history_days,
                "places": PLACES,
            },
        )

    def recipe(self) -> Recipe:
        return Recipe(rate=0.005, weight_decay=0.1)

    def usage(self, examples: int | None, details: Json) -> Usage:
        return usage(self.settings, examples, details)

    def dataset(self, records: Records, terms: Terms) -> TravelDataset:
        return TravelDataset(records, self.settings, terms)

    def private_dataset(self, records: Records, terms: Terms) -> PrivateTravelDataset:
        return PrivateTravelDataset(records, self.settings, terms)

    def simple_rule(self, terms: Terms) -> Rule | None:
        return None if self.settings.plain else rules

    def metadata(self, terms: Terms) -> dict[str, str]:
        hours = [edge / 60 if edge % 60 else edge // 60 for edge in self.settings.edge_minutes]
        return {
            "slot_edges": json.dumps(hours),
            "slot_times": json.dumps(self.settings.slot_times),
            "direction": json.dumps(self.settings.direction),
        }

    def predict(
        self, db: Database, served: Served, question: Question, ask_peers: AskPeers
    ) -> TravelAnswer:
        assert isinstance(question, TravelQuestion)
        return answer(db, served, self.settings, question)

    def departures(
        self, db: Database, served: Served, question: Question, day: date
    ) -> Iterable[Departure]:
        assert isinstance(question, TravelQuestion)
        return outputs.departures(db, served, self.settings, question, day)

    def sensors(self, db: Database, ask: Callable[[Json], Answer]) -> Iterable[Sensor]:
        return outputs.sensors(db, ask)

    def keep_score(self, db: Database, served: Served, answers: Sequence[Answer]) -> bool:
        return keep_score(db, served, self.settings)

    def device_report(self, db: Database, served: Served | None) -> list[Section]:
        return device_report(db, served, self.settings)
