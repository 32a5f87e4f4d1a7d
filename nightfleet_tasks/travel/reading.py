"""Reads door records and registers."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.plain import chunks, rows
from nightfleet_core.values import Array

GENDERS: dict[str, Literal["F", "M"]] = {"F": "F", "M": "M"}


@dataclass(frozen=True)
class Events:
    village: list[str]
    household: list[str]
    time: Array  # int64 seconds since 1970 on the local clock
    place: list[str]
    access: list[str]
    leaving: Array  # int8: 1 out, 0 in, -1 not said


@dataclass(frozen=True)
class Resident:
    village: str
    household: str
    gender: Literal["F", "M"] | None
    age: int | None
    born: int | None


class DoorFile:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path
        self.notes: list[str] = []
        self.kind: Literal["events", "register"] = (
            "events" if "opened_time" in next(rows(path), []) else "register"
        )

    def events(self) -> Iterator[Events]:
        for chunk in chunks(self._path):
            blank = [""] * len(chunk["household_id"])
            yield Events(
                chunk.get("village_id", blank),
                chunk["household_id"],
                np.array(chunk["opened_time"], "datetime64[s]").astype(np.int64),
                chunk.get("opened_location", blank),
                chunk.get("access", blank),
                np.full(len(blank), -1, np.int8),
            )

    def register(self) -> Iterator[Resident]:
        for chunk in chunks(self._path):
            blank = [""] * len(chunk["household_id"])
            names = ("village_id", "household_id", "gender", "age")
            for village, household, gender, age in zip(
                *(chunk.get(name, blank) for name in names), strict=True
            ):
                yield Resident(
                    village, household, GENDERS.get(gender), int(age) if age else None, None
                )
