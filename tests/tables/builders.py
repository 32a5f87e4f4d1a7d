"""Writes small files, and reads them back as plain values."""

import numpy as np
import pytest

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.records.reading import CounterFile
from nightfleet_tasks.travel.records.reading import DoorFile


def write(folder, content, encoding="utf-8"):
    path = folder / "export.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def clock(seconds):
    return str(np.datetime64(int(seconds), "s")).replace("T", " ")


def door(path, **options):
    """Each event as (village, household, time, place), and the notes as one text."""
    file = DoorFile(path, ReadOptions(**options))
    events = [
        event
        for chunk in file.events()
        for event in zip(
            chunk.village, chunk.household, map(clock, chunk.time), chunk.place, strict=True
        )
    ]
    return events, "\n".join(file.notes)


def counters(path, **options):
    """Each count by (station, time, channel), without the missing ones; and the notes."""
    file = CounterFile(path, ReadOptions(**options))
    counts, seen = {}, set()
    for chunk in file.readings():
        for station, time, row in zip(chunk.station, chunk.time, chunk.counts, strict=True):
            assert (station, time) not in seen
            seen.add((station, time))
            for channel, count in zip(file.channels, row, strict=True):
                if not np.isnan(count):
                    counts[station, clock(time), channel] = count
    return counts, "\n".join(file.notes)


def refusal(read, path, **options):
    with pytest.raises(Refusal) as raised:
        read(path, **options)
    return str(raised.value)
