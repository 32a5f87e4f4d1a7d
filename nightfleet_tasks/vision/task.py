"""The vision task: which class an image shows, learned from each device's labelled images."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from sqlite_utils import Database

from nightfleet_core.footprint import Usage
from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.models.graphs import Blueprint, Layout
from nightfleet_core.models.served import Served
from nightfleet_core.reports.elements import Section
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Answer, AskPeers, Ingested, Inspection, Keyed, Question, Task
from nightfleet_core.terms import Agreement, Holdings, Offer, Terms
from nightfleet_core.values import Json
from nightfleet_tasks.vision.backbones.fetching import full_name
from nightfleet_tasks.vision.records import store
from nightfleet_tasks.vision.records.images import Records
from nightfleet_tasks.vision.records.pixels import common_shape, shape_of
from nightfleet_tasks.vision.records.reading.photos import read_photo
from nightfleet_tasks.vision.records.reading.source import open_images
from nightfleet_tasks.vision.serving.answers import VisionAnswer, VisionQuestion, answer
from nightfleet_tasks.vision.serving.device_report import device_report
from nightfleet_tasks.vision.serving.keeping import ImageGuesser
from nightfleet_tasks.vision.settings import VisionSettings
from nightfleet_tasks.vision.training.dataset import VisionDataset, keyed
from nightfleet_tasks.vision.training.terms import VisionTerms, agree, carry_over, offer
from nightfleet_tasks.vision.training.usage import typical_terms, usage

_SMALL_MODELS = {"example": "VisionModel", "batch": "BatchNormModel"}


class Vision(Task[VisionSettings, Records]):
    """The task that names the class of an image."""

    name = "vision"
    rule_in_words = "the device's commonest class"
    version = 1
    default_method = "mscfl"
    settings_type = VisionSettings
    question_type = VisionQuestion
    migrations = store.migrations
    study = "nightfleet_tasks.vision.evaluation.study:VisionStudy"
    takes_folders = True
    upkeep = store.VisionUpkeep(store.LABELS)

    @classmethod
    def inspect(cls, file: Path, options: ReadOptions) -> Inspection:
        with open_images(file, options.label) as found:
            shape = common_shape(map(shape_of, found.train.images))
            counts = Counter(found.places(found.train).tolist())
            facts = {
                "format": found.format,
                "images": counts.total(),
                "test_images": sum(1 for _ in found.test.images) if found.test else 0,
                **shape._asdict(),
                "classes": {name: counts[place] for place, name in enumerate(found.classes)},
            }
        return Inspection(facts, found.notes)

    @classmethod
    def ingest(cls, db: Database, file: Path, options: ReadOptions) -> Ingested:
        with open_images(file, options.label) as found:
            taken = store.add_images(db, list(found.classes), found.labelled(found.train))
        notes = list(found.notes)
        if found.test is not None:
            notes.append(f"Its {len(found.test.labels):,} test images were left out.")
        if moved := taken.replaced:
            notes.append(f"Known images that came with another class, and now have it: {moved:,}.")
        return Ingested("images", taken.added, taken.known, notes, moved)

    @classmethod
    def holdings(cls, db: Database) -> Holdings:
        return store.holdings(db)

    @classmethod
    def drop_old(cls, db: Database, keep_days: int) -> int:
        return store.drop_old(db, keep_days)

    def load(self, db: Database) -> Records:
        settings = self.settings
        return store.newest(db, settings.window, settings.side, with_copies=bool(settings.backbone))

    def checked_settings(self) -> VisionSettings:
        if self.settings.backbone is None:
            return self.settings
        return self.settings.with_(backbone=full_name(self.settings.backbone))

    def offer(self, records: Records) -> Offer:
        return offer(records)

    def agree(self, offers: Mapping[str, Offer]) -> Agreement:
        return agree(offers)

    def carry_over(self, agreed: Json, released: Json) -> Json:
        return carry_over(VisionTerms(**agreed), VisionTerms(**released)).model_dump(mode="json")

    def blueprint(self, terms: Terms) -> Blueprint:
        """It names the classes, so that a night never starts from a release of other ones."""
        if self.settings.backbone is not None:
            return Blueprint(
                builder="nightfleet_tasks.vision.backbones.model:BackboneModel",
                files="nightfleet_tasks.vision.backbones.fetching:files_of",
                arguments={
                    "backbone": self.settings.backbone,
                    "train_blocks": self.settings.train_blocks,
                    "classes": list(VisionTerms.of(terms).classes),
                    "units": self.settings.units[-1],
                    **self.settings.loss_arguments(),
                },
            )
        return Blueprint(
            builder=f"nightfleet_tasks.vision.model:{_SMALL_MODELS[self.settings.norm]}",
            arguments=VisionTerms.of(terms).model_dump(mode="json")
            | {"units": self.settings.units, **self.settings.loss_arguments()},
        )

    def recipe(self) -> Recipe:
        if self.has_pretrained_start():
            # Its blocks lose what they know under decay, or at the rate that suits new weights.
            return Recipe(rate=0.0005)
        # Without decay a head's weights grow night after night, until the gate holds them all.
        return Recipe(rate=0.004, weight_decay=1.0 if self.settings.backbone else 0.0)

    def has_pretrained_start(self) -> bool:
        return self.settings.train_blocks > 0

    def usage(self, examples: int | None, details: Json) -> Usage:
        return usage(self.settings, examples, details)

    def typical_details(self) -> Json:
        return typical_terms(self.settings).model_dump(mode="json")

    def dataset(self, records: Records, terms: Terms) -> VisionDataset:
        return VisionDataset(records, VisionTerms.of(terms), self.settings)

    def keyed(self, records: Records, terms: Terms, layout: Layout) -> Keyed:
        return keyed(records, VisionTerms.of(terms), self.settings, layout)

    def metadata(self, terms: Terms) -> dict[str, str]:
        return {"classes": json.dumps(VisionTerms.of(terms).classes)}

    def predict(
        self, db: Database, served: Served, question: Question, ask_peers: AskPeers
    ) -> VisionAnswer:
        assert isinstance(question, VisionQuestion)
        return answer(served, read_photo(question.image, large=bool(served.layout.features)))

    def keep_score(self, db: Database, served: Served, answers: Sequence[Answer]) -> bool:
        return ImageGuesser(db, served).keep_score()

    def device_report(self, db: Database, served: Served | None) -> list[Section]:
        return device_report(self.load(db), served)
