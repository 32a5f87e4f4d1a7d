"""Writes records back as files that `agent ingest` reads."""

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from nightfleet_tasks.travel.records import Community, Records

Columns = dict[str, Sequence[str]]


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
