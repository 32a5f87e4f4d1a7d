"""Subclass `TableTask`, and name its columns and its torch network. `task new` writes one."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, ValidationError, create_model
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.losses import LossSettings
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.models.scaling import PortScale
from nightfleet_core.models.served import Served
from nightfleet_core.plugins import source_of
from nightfleet_core.records import arrivals
from nightfleet_core.records.upkeep import doubts_in_words
from nightfleet_core.reports.elements import Section, Table
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import (
    Answer,
    AskPeers,
    Ingested,
    Inspection,
    Question,
)
from nightfleet_core.terms import Agreement, Holdings, Offer, Terms
from nightfleet_core.values import Json
from nightfleet_tasks.arrays.records import Examples
from nightfleet_tasks.arrays.task import FEWEST_EXAMPLES, ExampleSettings, ExampleTask
from nightfleet_tasks.table.keeping import RowGuesser
from nightfleet_tasks.table.records import importing, store
from nightfleet_tasks.table.records.store import DEVICE, LARGEST, Columns
from nightfleet_tasks.table.records.upkeep import TableUpkeep
from nightfleet_tasks.table.training import Scaling, TableDataset

_TAKEN = {"job", "home", "json", "help", "as_json", DEVICE}


class TableSettings(LossSettings, ExampleSettings):
    """What an operator may set for a `TableTask`."""

    window: int = Field(
        100_000, ge=FEWEST_EXAMPLES, le=10**7, description="the newest rows, which a night uses"
    )


class TableAnswer(Answer):
    """The predicted number or class for one row."""

    target: str
    prediction: float | str
    probabilities: dict[str, float] | None = None

    def in_words(self) -> str:
        if self.probabilities is None:
            return f"{self.target}: {self.prediction:.6g}"
        return f"{self.target}: {self.prediction} ({max(self.probabilities.values()):.0%})"


class TableTask(ExampleTask):
    """A task that predicts one column of a table from other columns of numbers."""

    rule_in_words = "the device's commonest class, or for a number its mean"
    features: ClassVar[tuple[str, ...]]  # columns of numbers
    target: ClassVar[str]
    classes: ClassVar[tuple[str, ...]] = ()  # what the target may be; without any, it is a number
    network: ClassVar[str]  # "package.module:function", from inputs and outputs to a torch module

    noun = "rows"
    settings_type = TableSettings
    migrations = store.migrations
    study = "nightfleet_tasks.table.evaluation:TableStudy"

    def __init__(self, settings: ExampleSettings) -> None:
        super().__init__(settings)
        # A user's own settings need not offer the choice.
        self._loss = settings if isinstance(settings, LossSettings) else LossSettings()
        self._loss.check_loss(of_classes=bool(self.classes))

    def __init_subclass__(cls) -> None:
        if isinstance(cls.features, str) or isinstance(cls.classes, str):
            raise Refusal(f'The task {cls.name} needs a comma after a lone name: ("flow",).')
        for name in cls.features:
            is_taken = name in {*_TAKEN, cls.target} or hasattr(Question, name)
            if not name.isidentifier() or name != name.lower() or name[0] == "_" or is_taken:
                raise Refusal(
                    f'The task {cls.name} cannot have the feature "{name}". Use a lower-case name '
                    "such as wind_speed, that is not the target's or one of nightfleet's own."
                )
        number = Field(None, ge=-LARGEST, le=LARGEST, description="a number; else the mean")
        fields: dict[str, Any] = dict.fromkeys(cls.features, (float | None, number))
        cls.question_type = create_model("TableQuestion", __base__=Question, **fields)
        if "upkeep" not in vars(cls):
            cls.upkeep = TableUpkeep(cls.columns)

    @classmethod
    def columns(cls) -> Columns:
        return Columns(tuple(cls.features), cls.target, tuple(map(str, cls.classes)))

    @classmethod
    def read(cls, file: Path, options: ReadOptions) -> tuple[Examples, Ingested]:
        """The rows that a device with just this file would use. The notes name the others."""
        with cls.in_scratch(file, options) as (db, ingested):
            notes = [*ingested.notes, *doubts_in_words(cls.upkeep.doubts(db))]
            return TableUpkeep(cls.columns).believed(db), replace(ingested, notes=notes)

    @classmethod
    def inspect(cls, file: Path, options: ReadOptions) -> Inspection:
        with cls.in_scratch(file, options) as (db, ingested):
            found = Examples.joined(rows for rows, _ in store.newest_first(db, cls.columns()))
            missing = dict(zip(cls.features, np.isnan(found.features).sum(0).tolist(), strict=True))
            facts = {"rows": len(found), "devices": len(set(found.devices)), "missing": missing}
            return Inspection(facts, ingested.notes, cls.upkeep.doubts(db))

    @classmethod
    def ingest(cls, db: Database, file: Path, options: ReadOptions) -> Ingested:
        return importing.add(db, cls.columns(), file, options)

    @classmethod
    def holdings(cls, db: Database) -> Holdings:
        return arrivals.holdings(db, store.ROWS, f"columns = {cls.columns().mark}")

    @classmethod
    def drop_old(cls, db: Database, keep_days: int) -> int:
        return TableUpkeep(cls.columns).drop_old(db, keep_days)

    def load(self, db: Database) -> Examples:
        return TableUpkeep(self.columns).believed(db, self.settings.window)

    def offer(self, records: Examples) -> Offer:
        offer = super().offer(records)
        return offer.with_(
            details=Scaling.of(records.take(~records.held_out)).coarsened().model_dump()
        )

    def agree(self, offers: Mapping[str, Offer]) -> Agreement:
        scales = {name: scale for name in sorted(offers) if (scale := self._scale_in(offers[name]))}
        left_out = dict.fromkeys(offers.keys() - scales.keys(), "Its task has other columns.")
        details = Scaling.pooled(scales.values()).model_dump() if scales else {}
        return Agreement(details=details, left_out=left_out)

    def carry_over(self, agreed: Json, released: Json) -> Json:
        """Weights mean something only on the scale on which they were trained."""
        return released if len(released["means"]) == len(agreed["means"]) else agreed

    def input_numbers(self) -> int:
        return len(self.features)

    def blueprint(self, terms: Terms) -> Blueprint:
        arguments = {
            "network": self.network,
            "source": source_of(self.network, self.name),
            "features": len(self.features),
            "classes": len(self.classes),
            **self._loss.loss_arguments(),
        }
        return Blueprint(builder="nightfleet_tasks.table.model:TableModel", arguments=arguments)

    def dataset(self, records: Examples, terms: Terms) -> TableDataset:
        return TableDataset(records, Scaling(**terms.details), len(self.classes), self._loss)

    def metadata(self, terms: Terms) -> dict[str, str]:
        described = vars(self.columns()) | {key: terms.details[key] for key in ("means", "spreads")}
        return {key: json.dumps(value) for key, value in described.items()}

    def scales(self, terms: Terms, records: Examples | None) -> dict[str, PortScale]:
        if records is not None:
            raise Refusal("The release has the fleet's scale already. Leave out --scale-by.")
        means, spreads = (np.array(terms.details[key]) for key in ("means", "spreads"))
        scales = {"features": PortScale(means[:-1], spreads[:-1], "the features, as recorded")}
        target = PortScale(means[-1:], spreads[-1:], "the target, as recorded")
        return scales if self.classes else scales | {"prediction": target}

    def predict(
        self, db: Database, served: Served, question: Question, ask_peers: AskPeers
    ) -> TableAnswer:
        given = [getattr(question, name) for name in self.features]
        if given.count(None) == len(given):
            raise Refusal(f"Give some of: {', '.join(self.features)}.")
        scale = Scaling(**served.terms.details)
        outputs = served.run(
            scale.inputs(np.array([[math.nan if x is None else x for x in given]]))
        )
        answer = TableAnswer(release=served.release, target=self.target, prediction=0)
        if not self.classes:
            return answer.with_(prediction=float(scale.values(outputs)[0]))
        chances = dict(zip(self.columns().classes, outputs["prediction"][0].tolist(), strict=True))
        return answer.with_(prediction=max(chances, key=chances.__getitem__), probabilities=chances)

    def keep_score(self, db: Database, served: Served, answers: Sequence[Answer]) -> bool:
        return RowGuesser(db, served, self.columns()).keep_score()

    def device_report(self, db: Database, served: Served | None) -> list[Section]:
        scale = Scaling.of(self.load(db))
        figures = zip(self.features, scale.counts, scale.means, scale.spreads, strict=False)
        lines = [
            (name, f"{count:,}", f"{mean:.4g}", f"{spread:.4g}")
            for name, count, mean, spread in figures
        ]
        return [Section(self.name, [Table(("feature", "known", "mean", "deviation"), lines)])]

    def _scale_in(self, offer: Offer) -> Scaling | None:
        try:
            scale = Scaling(**offer.details)
        except ValidationError:
            return None
        lengths = {len(scale.counts), len(scale.means), len(scale.spreads)}
        return scale if lengths == {len(self.features) + 1} else None
