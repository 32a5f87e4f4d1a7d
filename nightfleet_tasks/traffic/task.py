"""The traffic task: forecast each station's next steps from all owners' latest counts."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from sqlite_utils import Database

from nightfleet_core.day.alarms import Watching
from nightfleet_core.day.outputs import Sensor
from nightfleet_core.errors import Refusal
from nightfleet_core.footprint import Usage
from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.models.served import Rule, Served
from nightfleet_core.records import renamings
from nightfleet_core.reports.elements import Section
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Answer, AskPeers, Ingested, Inspection, Question, RoundCost, Task
from nightfleet_core.terms import Agreement, Holdings, Offer, Terms
from nightfleet_core.values import Array, Json
from nightfleet_tasks.traffic.records import adding, schema, store
from nightfleet_tasks.traffic.records.clock import MINUTE, as_date
from nightfleet_tasks.traffic.records.inspection import (
    inspect_conditions,
    inspect_counts,
    inspect_links,
)
from nightfleet_tasks.traffic.records.live_totals import counts_from_totals
from nightfleet_tasks.traffic.records.reading import CounterFile
from nightfleet_tasks.traffic.records.repeated_hour import Key, with_both_passes
from nightfleet_tasks.traffic.records.series import Records, night_days
from nightfleet_tasks.traffic.records.upkeep import TrafficUpkeep, drop_old
from nightfleet_tasks.traffic.serving import answers, keeping
from nightfleet_tasks.traffic.serving.device_report import device_sections
from nightfleet_tasks.traffic.serving.questions import TrafficAnswer, TrafficQuestion
from nightfleet_tasks.traffic.serving.sensors import sensors
from nightfleet_tasks.traffic.serving.watching import watch
from nightfleet_tasks.traffic.settings import TrafficSettings
from nightfleet_tasks.traffic.training.dataset import BATCH_WINDOWS, TrafficDataset
from nightfleet_tasks.traffic.training.terms import TrafficTerms, agree, carry_over, make_offer
from nightfleet_tasks.traffic.training.tracks import windows_type
from nightfleet_tasks.traffic.training.usage import count_weights, typical_terms, usage
from nightfleet_tasks.traffic.training.windows import SUMMARY_SHAPE, simple_rule

_FLOAT_BYTES = 4

FEW_STATIONS = 20  # docs/results/traffic.md measures what fewer give away

_LEAK = "a summary over few stations gives their counts away"

_ADD: Mapping[str, Callable[[Database, CounterFile], Ingested]] = {
    "counts": adding.add_readings,
    "links": adding.add_links,
    "conditions": adding.add_conditions,
}


def _channel_names(db: Database) -> set[str]:
    return {*store.channels(db), *renamings.aliases(db, "channel")}


class Traffic(Task[TrafficSettings, Records]):
    """The task that forecasts each station's next counts."""

    name = "traffic"
    rule_in_words = (
        "the usual count at that time, on recent days of the same kind, or on roads the last value"
    )
    version = 1
    default_method = "fedstgd"
    default_rounds = 50
    settings_type = TrafficSettings
    question_type = TrafficQuestion
    migrations = schema.migrations
    study = "nightfleet_tasks.traffic.evaluation.study:TrafficStudy"
    crowd_of = "stations"
    joins_messages = True
    scores_answers = True
    upkeep = TrafficUpkeep()

    @classmethod
    def inspect(cls, file: Path, options: ReadOptions) -> Inspection:
        counters = CounterFile(file, options)
        if counters.kind == "conditions":
            return inspect_conditions(counters)
        return inspect_links(counters) if counters.kind == "links" else inspect_counts(counters)

    @classmethod
    def ingest(cls, db: Database, file: Path, options: ReadOptions) -> Ingested:
        counters = CounterFile(file, options, held=_channel_names(db))
        return _ADD[counters.kind](db, counters)

    @classmethod
    def ingest_live(cls, db: Database, file: Path, options: ReadOptions) -> Ingested:
        counters = CounterFile(file, options, is_live=True, held=_channel_names(db))
        if counters.kind != "counts":
            return _ADD[counters.kind](db, counters)
        known, given = store.channels(db), adding.held_channels(db, counters)
        is_named = any(each.startswith("count=") for each in options.column)
        if known and not is_named and (new := sorted({*given} - {*known})):
            raise Refusal(
                f'"{new[0]}" is none of this device\'s channels ({", ".join(known)}). Give each '
                "message a station_id, and name its counts with --column count=NAME. If it is "
                "something known ahead, such as an event, name it with --column condition=NAME."
            )
        counts, revised = None, set[Key]()
        if options.counts == "cumulative":
            counts = counts_from_totals(db, counters, given)
        elif counters.in_repeated_hour:
            counts, revised = with_both_passes(db, counters, given)
        return adding.add_readings(db, counters, may_correct=False, counts=counts, revised=revised)

    @classmethod
    def holdings(cls, db: Database) -> Holdings:
        tallies = store.tallies(db)
        # Stations that have closed no longer hide the others in a summary, so they do not count.
        last_week = list(tallies.values())[-7:]
        counts = {
            "stations": max((tally.stations for tally in last_week), default=0),
            "readings": store.count_readings(db),
            "links": db["links"].count,
        }
        return Holdings(counts=counts, newest=as_date(max(tallies)) if tallies else None)

    @classmethod
    def drop_old(cls, db: Database, keep_days: int) -> int:
        return drop_old(db, keep_days)

    def load(self, db: Database) -> Records:
        return store.read_for_night(db, night_days(store.tallies(db), self.settings))

    def offer(self, records: Records) -> Offer:
        return make_offer(records, self.settings)

    def crowd(self, records: Records) -> int:
        return max((tally.stations for tally in list(records.tallies().values())[-7:]), default=0)

    def agree(self, offers: Mapping[str, Offer]) -> Agreement:
        return agree(offers, self.settings)

    def carry_over(self, agreed: Json, released: Json) -> Json:
        tonight, before = (TrafficTerms.model_validate(its) for its in (agreed, released))
        return carry_over(tonight, before).model_dump(mode="json")

    def blueprint(self, terms: Terms) -> Blueprint:
        agreed = TrafficTerms.of(terms)
        return windows_type(agreed).blueprint(agreed)

    def recipe(self) -> Recipe:
        return Recipe(
            rate=0.003, weight_decay=0.3, warm_up=0.03, private_rate=3.0, keeps_moments=True
        )

    def usage(self, examples: int | None, details: Json) -> Usage:
        return usage(self.settings, examples, details)

    def typical_details(self) -> Json:
        return typical_terms(self.settings).model_dump(mode="json")

    def dataset(self, records: Records, terms: Terms) -> TrafficDataset:
        return TrafficDataset(records, terms, self.settings.round_steps)

    def round_cost(self) -> RoundCost:
        # The channels are agreed only by night, so this counts the weights for two.
        weights = count_weights(self.settings, 2, self.settings.hidden)
        return RoundCost(
            steps=self.settings.round_steps,
            summary_bytes=BATCH_WINDOWS * math.prod(SUMMARY_SHAPE) * _FLOAT_BYTES,
            weight_bytes=weights * _FLOAT_BYTES,
            summaries=BATCH_WINDOWS,
        )

    def cautions(self, holdings: Mapping[str, Holdings]) -> list[str]:
        sizes = {name: its.counts.get("stations", 0) for name, its in sorted(holdings.items())}
        owners = {name: size for name, size in sizes.items() if size}
        cautions = []
        if few := [f"{name} ({size})" for name, size in owners.items() if size < FEW_STATIONS]:
            listed = ", ".join(few[:10]) + (f" and {len(few) - 10} more" if few[10:] else "")
            cautions.append(
                f"These devices have fewer than {FEW_STATIONS} stations: {listed}. The coordinator "
                f"sees each device's summary, and {_LEAK}. If that matters, use --method fedavg."
            )
        if len(owners) == 2:
            cautions.append(
                "With two devices, the sum that each receives is the other's own summary, so each "
                "learns as much of the other as the coordinator does."
            )
        if not owners or len(owners) < len(sizes):
            cautions.append(
                "It is not yet known how many stations each device has. The coordinator sees each "
                f"device's summary, and {_LEAK}: take care below {FEW_STATIONS} stations, and with "
                "only two devices."
            )
        return cautions

    def simple_rule(self, terms: Terms) -> Rule | None:
        return None if self.settings.last_hour_only else simple_rule

    def metadata(self, terms: Terms) -> dict[str, str]:
        agreed = TrafficTerms.of(terms)
        described = {
            "channels": agreed.channels,
            "interval_minutes": agreed.grid.interval // MINUTE,
            "offset_minutes": agreed.grid.offset // MINUTE,
            "steps_in": agreed.steps_in,
            "steps_out": agreed.steps_out,
        }
        return {key: json.dumps(value) for key, value in described.items()}

    def predict(
        self, db: Database, served: Served, question: Question, ask_peers: AskPeers
    ) -> TrafficAnswer:
        assert isinstance(question, TrafficQuestion)
        return answers.answer(db, served, question, ask_peers)

    def sensors(self, db: Database, ask: Callable[[Json], Answer]) -> Iterable[Sensor]:
        return sensors(db, ask)

    def summary(self, db: Database, served: Served, key: str) -> Array | None:
        return answers.summary(db, served, key)

    def crowd_in(self, summary: Array) -> int:
        return round(float(summary.reshape(-1, SUMMARY_SHAPE[1])[SUMMARY_SHAPE[0] - 1, 0]))

    def keep_score(self, db: Database, served: Served, answers: Sequence[Answer]) -> bool:
        given = [each for each in answers if isinstance(each, TrafficAnswer) and not each.date]
        return keeping.keep_score(db, served, given)

    def watch(self, db: Database, served: Served, watching: Watching) -> float | None:
        return watch(db, served, watching, self.settings.timezone)

    def device_report(self, db: Database, served: Served | None) -> list[Section]:
        return device_sections(db, served)
