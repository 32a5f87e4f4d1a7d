"""Reads counters, and links between stations."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.plain import chunks, rows
from nightfleet_core.values import Array


@dataclass(frozen=True)
class Readings:
    station: list[str]
    time: Array  # int64 seconds since 1970 on the local clock: the start of the interval
    counts: Array  # float64 (rows, channels), NaN where missing


class CounterFile:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path
        header = next(rows(path), [])
        self.notes: list[str] = []
        self.kind: Literal["counts", "links"] = "counts" if "time" in header else "links"
        self.channels: tuple[str, ...] = tuple(header[2:])

    def readings(self) -> Iterator[Readings]:
        for chunk in chunks(self._path):
            counts = [[float(cell or "nan") for cell in chunk[name]] for name in self.channels]
            time = np.array(chunk["time"], "datetime64[s]").astype(np.int64)
            yield Readings(chunk["station_id"], time, np.array(counts).T)

    def links(self) -> Iterator[tuple[str, str]]:
        for chunk in chunks(self._path):
            yield from zip(chunk["from_station"], chunk["to_station"], strict=True)
