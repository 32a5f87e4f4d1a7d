"""The travel task as `simulate` and `demo` see it."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.records.upkeep import doubts_in_words
from nightfleet_core.study import Report, Study, TrainedFleet
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.travel.evaluation.backtest import TravelBacktest, backtest
from nightfleet_tasks.travel.evaluation.report import report
from nightfleet_tasks.travel.evaluation.synthetic import write_synthetic
from nightfleet_tasks.travel.records import loading
from nightfleet_tasks.travel.records.communities import (
    Community,
    Records,
    day_date,
    day_number,
    recorded_days,
)
from nightfleet_tasks.travel.settings import clock
from nightfleet_tasks.travel.training.diary import whole_days

_REGISTERS = ("residents.csv", "residents.csv.gz")
_MOST_TEST_DAYS = 61

Columns = dict[str, Sequence[str]]


class TravelStudy(Study[Records, TravelBacktest]):
    """Deals villages to devices, and tests their predictions on the last days."""

    prediction_columns = ("village_id", "household_id", "date", "slot", "time")

    def synthesise(self, folder: Path, seed: int) -> Path:
        return write_synthetic(folder, seed)

    def read(self, data: Path, options: ReadOptions) -> Records:
        """Goes through a device's own database, so that a simulation sees what a device would."""
        with self.task.in_scratch(data, options) as (db, ingested):
            if ingested.kind == "register":
                raise Refusal(
                    f"{data} is a register of residents. Give the door records as --data; "
                    "a residents.csv beside them is read too."
                )
            registers = [path for name in _REGISTERS if (path := data.with_name(name)).is_file()]
            if registers and registers[0] != data:
                # The other options describe the layout of the door records.
                about_people = options.model_dump(include={"gender_code", "skip_bad_rows"})
                self.task.ingest(db, registers[0], ReadOptions(**about_people))
            self.notes = doubts_in_words(self.task.upkeep.doubts(db))
            return {village: loading.community(db, village) for village in loading.timelines(db)}

    def default_test_from(self, records: Records) -> date:
        """The last fifth of the recorded days: at most two months, and leaving some to validate."""
        days = recorded_days(community.timeline for community in records.values())
        count = min(len(days) // 5, _MOST_TEST_DAYS)
        if valid_from := self.task.settings.held_out_from:
            count = min(count, int((days >= day_number(valid_from)).sum()) // 2)
        return day_date(days[-max(count, 1)])

    def partition(self, records: Records, devices: int | None) -> dict[str, Records]:
        if devices in (None, len(records)):
            return {village or "no-village": {village: records[village]} for village in records}
        if devices is None or not 0 < devices < len(records):
            raise Refusal(
                f"Cannot deal {len(records)} villages to {devices} devices: a village stays whole. "
                f"Leave out --devices, or give a number from 1 to {len(records)}."
            )
        hands: list[dict[str, Community]] = [{} for _ in range(devices)]
        for community in sorted(records.values(), key=lambda one: -len(one.events)):
            lightest = min(hands, key=lambda hand: sum(len(one.events) for one in hand.values()))
            lightest[community.village] = community
        return {f"device-{number:02}": hand for number, hand in enumerate(hands, 1)}

    def before(self, records: Records, day: date) -> Records:
        """Keeps days too old for a night, which `Task.load` skips and no example reads."""
        earlier = (community.before(day_number(day)) for community in records.values())
        return {
            community.village: whole_days(community, self.task.settings)
            for community in earlier
            if len(community.events)
        }

    def write(self, records: Records, folder: Path) -> list[Path]:
        return write_records(records, folder) if records else []

    def sample_question(self, records: Records) -> dict[str, str]:
        """About the household that was most often at the door of late."""
        community = max(records.values(), key=lambda one: len(one.events))
        resident = np.bincount(community.events["resident"][-1000:]).argmax()
        question = {
            "household": community.households[resident],
            "date": str(day_date(community.timeline.newest() + 1)),
        }
        return question | ({"village": community.village} if len(records) > 1 else {})

    def backtest(self, trained: TrainedFleet[Records], test_from: date) -> TravelBacktest:
        return backtest(trained, self.task.settings, test_from)

    def predictions(self, backtest: TravelBacktest) -> Iterator[Sequence[str | int | float]]:
        for day in backtest.days:
            community, went = day.diary.community, day.happened("slot") >= 0
            when, times = str(day_date(day.day)), map(clock, day.leaving.time.tolist())
            for resident, slot, time in zip(
                day.residents[went], day.model.slot[went], times, strict=True
            ):
                yield community.village, community.households[resident], when, int(slot), time

    def report(self, chosen: TravelBacktest, rivals: Sequence[TravelBacktest]) -> Report:
        return report([chosen, *rivals])


def write_records(records: Records, folder: Path) -> list[Path]:
    """The door records, and the register if anything is known of the residents."""
    folder.mkdir(parents=True, exist_ok=True)
    events, register = folder / "events.csv", folder / "residents.csv"
    _write(events, map(_events, records.values()))
    people = [_register(community) for community in records.values()]
    if not any(any(one[column]) for one in people for column in ("gender", "age", "birth_year")):
        return [events]
    _write(register, people)
    return [events, register]


def _events(community: Community) -> Columns:
    events, names = community.events, community.names
    times = np.datetime_as_string(events["time"].astype("datetime64[s]")).tolist()
    return {
        "village_id": [community.village] * len(events),
        "household_id": [community.households[index] for index in events["resident"].tolist()],
        "opened_time": times,
        "opened_location": [names[index] for index in events["place"].tolist()],
        "access": [names[index] for index in events["access"].tolist()],
        "direction": [("in", "out", "")[leaving] for leaving in events["leaving"].tolist()],
    }


def _register(community: Community) -> Columns:
    people = community.people
    return {
        "village_id": [community.village] * len(people),
        "household_id": community.households,
        "gender": np.select([people["female"], people["male"]], ["F", "M"], "").tolist(),
        "age": [_whole(age) for age in people["age"].tolist()],
        "birth_year": [_whole(year) for year in people["born"].tolist()],
    }


def _whole(number: float) -> str:
    return "" if math.isnan(number) else f"{number:.0f}"


def _write(path: Path, parts: Iterable[Columns]) -> None:
    """Leaves out a column that is blank throughout."""
    tables = list(parts)
    header = [name for name in tables[0] if any(any(table[name]) for table in tables)]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for table in tables:
            writer.writerows(zip(*(table[name] for name in header), strict=True))
