"""The series task: a class, a number or an alarm from windows of each machine's sensor rows."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.alarms import Watching
from nightfleet_core.day.outputs import Sensor
from nightfleet_core.errors import Refusal
from nightfleet_core.footprint import Usage
from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.models.scaling import PortScale
from nightfleet_core.models.served import Served
from nightfleet_core.plugins import source_of
from nightfleet_core.reports.elements import Section
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Answer, AskPeers, Ingested, Inspection, Question, Task
from nightfleet_core.terms import Agreement, Holdings, Offer, Terms
from nightfleet_core.values import Json
from nightfleet_tasks.series.records import doubts, renaming, store, upkeep
from nightfleet_tasks.series.records.machine import Records
from nightfleet_tasks.series.records.reading import read_machines
from nightfleet_tasks.series.serving.answers import SeriesAnswer, SeriesQuestion, answer
from nightfleet_tasks.series.serving.device_report import device_report
from nightfleet_tasks.series.serving.keeping import keep_score
from nightfleet_tasks.series.serving.sensors import sensors
from nightfleet_tasks.series.serving.watching import watch
from nightfleet_tasks.series.settings import FEWEST_ROWS, SeriesSettings
from nightfleet_tasks.series.training.calibration import Calibration
from nightfleet_tasks.series.training.dataset import SeriesDataset
from nightfleet_tasks.series.training.terms import SeriesTerms, agree, carry_over, offer
from nightfleet_tasks.series.training.usage import typical_terms, usage

MOST_NUMBERS = 5_000_000  # that a night loads; beyond it, each machine gives fewer rows


class Series(Task[SeriesSettings, Records]):
    """The task that predicts a class or a number from sensor rows, or learns what is normal."""

    name = "series"
    rule_in_words = "the device's commonest class, or for a number the machine's mean"
    settings_type = SeriesSettings
    question_type = SeriesQuestion
    migrations = store.migrations
    study = "nightfleet_tasks.series.evaluation.study:SeriesStudy"
    upkeep = upkeep.SeriesUpkeep()

    @classmethod
    def inspect(cls, file: Path, options: ReadOptions) -> Inspection:
        machines, notes = read_machines(file, options)
        names = [*dict.fromkeys(name for each in machines for name in each.columns)]
        numeric = [name for name in names if any(each.has_numbers(name) for each in machines)]
        times = [time for each in machines for row in (0, -1) if (time := each.time_of(row))]
        gap, step = SeriesSettings().gap, np.median([each.usual_step for each in machines])
        facts = {
            "rows": sum(map(len, machines)),
            "devices": len({each.device for each in machines}),
            "machines": len(machines),
            "sensors": numeric,
            "text_columns": [name for name in names if name not in numeric],
            "first": min(times, default=None),
            "last": max(times, default=None),
            "interval_seconds": round(float(step), 6) if times else None,
            "gaps": sum(int((each.since_gap(gap)[1:] == 0).sum()) for each in machines),
            "missing": sum(int(np.isnan(m.numbers(n)).sum()) for m in machines for n in numeric),
        }
        return Inspection(facts, notes, [d for each in machines for d in doubts.screened(each)[1]])

    @classmethod
    def ingest(cls, db: Database, file: Path, options: ReadOptions) -> Ingested:
        machines, notes = read_machines(file, options)
        machines, renamed = renaming.as_held(db, machines)
        taken, news = store.add(db, machines)
        return Ingested("rows", taken.added, taken.known, [*notes, *renamed, *news], taken.replaced)

    @classmethod
    def holdings(cls, db: Database) -> Holdings:
        return upkeep.holdings(db)

    @classmethod
    def drop_old(cls, db: Database, keep_days: int) -> int:
        return upkeep.drop_old(db, keep_days)

    def load(self, db: Database) -> Records:
        names, oldest = store.machines(db), self.settings.train_rows is not None
        count = self.rows_to_load(len(names), len(store.columns(db)))
        return tuple(doubts.believed(db, name, count, oldest=oldest) for name in names)

    def rows_to_load(self, machines: int, columns: int) -> int:
        """Of each machine on a device that has so many."""
        most = max(MOST_NUMBERS // max(1, machines * columns), FEWEST_ROWS)
        return min(self.settings.train_rows or self.settings.history, most)

    def offer(self, records: Records) -> Offer:
        return offer(records, self.settings)

    def agree(self, offers: Mapping[str, Offer]) -> Agreement:
        return agree(offers)

    def carry_over(self, agreed: Json, released: Json) -> Json:
        return carry_over(SeriesTerms(**agreed), SeriesTerms(**released)).model_dump(mode="json")

    def blueprint(self, terms: Terms) -> Blueprint:
        """It names the columns, so that a night never starts from a release of other ones."""
        settings, agreed = self.settings, SeriesTerms.of(terms)
        settings.check_loss(of_classes=bool(agreed.classes))
        arguments = agreed.model_dump(mode="json") | {
            **settings.loss_arguments(),
            "steps": settings.window,
            "target": settings.target,
            "network": settings.network,
            "source": source_of(settings.network, self.name) if settings.network else "",
        }
        return Blueprint(builder="nightfleet_tasks.series.model:SeriesModel", arguments=arguments)

    def recipe(self) -> Recipe:
        return Recipe(rate=self.settings.rate, weight_decay=0.01)

    def usage(self, examples: int | None, details: Json) -> Usage:
        return usage(self.settings, examples, details)

    def typical_details(self) -> Json:
        return typical_terms(self.settings).model_dump(mode="json")

    def dataset(self, records: Records, terms: Terms) -> SeriesDataset:
        return SeriesDataset(records, SeriesTerms.of(terms), self.settings)

    def metadata(self, terms: Terms) -> dict[str, str]:
        return {key: json.dumps(names) for key, names in SeriesTerms.of(terms)}

    def scales(self, terms: Terms, records: Records | None) -> dict[str, PortScale]:
        if records is None or len(records) != 1:
            raise Refusal(
                "Each machine has its own scale, which stays on its device. Give a file with the "
                "rows of one machine: --scale-by FILE"
            )
        if len(records[0]) < FEWEST_ROWS:
            raise Refusal(f"A scale needs {FEWEST_ROWS} rows. Give a longer file to --scale-by.")
        agreed = SeriesTerms.of(terms)
        return Calibration.of(records[0], agreed, self.settings).of_ports(agreed, self.settings)

    def predict(
        self, db: Database, served: Served, question: Question, ask_peers: AskPeers
    ) -> SeriesAnswer:
        assert isinstance(question, SeriesQuestion)
        return answer(db, served, self.settings, question)

    def sensors(self, db: Database, ask: Callable[[Json], Answer]) -> Iterable[Sensor]:
        return sensors(db, self.settings, ask)

    def keep_score(self, db: Database, served: Served, answers: Sequence[Answer]) -> bool:
        keep_score(db, served, self.settings)
        return False

    def watch(self, db: Database, served: Served, watching: Watching) -> None:
        watch(db, served, self.settings, watching)

    def device_report(self, db: Database, served: Served | None) -> list[Section]:
        return device_report(db, served, self.settings)
