"""Small files of sensor rows."""

import csv
from datetime import datetime, timedelta

import numpy as np

from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.series.records.machine import Machine
from nightfleet_tasks.series.records.reading import read_machines

START = datetime(2025, 3, 3, 8)


def table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def times(count, step=60, start=START):
    return [start + timedelta(seconds=step * row) for row in range(count)]


def read(folder, text, **options):
    (path := folder / "rows.csv").write_text(text)
    return read_machines(path, ReadOptions(**options))[0]


def machine(ticks=None, **columns):
    count = len(next(iter(columns.values())))
    ticks = np.arange(count, dtype=float) if ticks is None else np.array(ticks, float)
    zeros = np.zeros(count, int)
    columns = {name: np.array(cells) for name, cells in columns.items()}
    return Machine("pump", False, ticks, zeros, np.arange(count), zeros > 0, columns)
