"""What a file holds, told without keeping it."""

from contextlib import closing

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.records.imports import scratch
from nightfleet_core.task import Inspection
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records import doubts
from nightfleet_tasks.traffic.records.adding import add_readings, merged_links, sharing_in_words
from nightfleet_tasks.traffic.records.clock import MINUTE, as_time, to_minute
from nightfleet_tasks.traffic.records.reading import CounterFile
from nightfleet_tasks.traffic.records.reading.condition_names import closes
from nightfleet_tasks.traffic.records.reading.condition_rows import EVERYWHERE
from nightfleet_tasks.traffic.records.schema import migrations


def inspect_links(file: CounterFile) -> Inspection:
    links = merged_links(file, {})
    stations = {station for link in links for station in link}
    facts = {"kind": "links", "links": len(links), "stations": len(stations)}
    return Inspection(
        facts, [*file.notes, *sharing_in_words(sum(map(bool, links.values())), "file")]
    )


def inspect_conditions(file: CounterFile) -> Inspection:
    rows = file.conditions
    facts = {
        "kind": "conditions",
        "conditions": sorted({each.name for each in rows}),
        "values": len(rows),
        "stations": len({each.station for each in rows} - {EVERYWHERE}),
        "closures": sum(isinstance(its.value, str) and closes(its.name, its.value) for its in rows),
        "first": as_time(min(each.time for each in rows)).isoformat(),
        "last": as_time(max(each.until for each in rows)).isoformat(),
    }
    return Inspection(facts, file.notes)


def inspect_counts(file: CounterFile) -> Inspection:
    numbers: dict[str, int] = {}
    stations, times = [], []
    total, missing = 0.0, 0
    for chunk in file.readings():
        blank = np.isnan(chunk.counts)
        filled = ~blank.all(axis=1)
        its = [numbers.setdefault(name, len(numbers)) for name in chunk.station]
        stations.append(np.array(its, np.int32)[filled])
        times.append(chunk.time[filled])
        total += float(np.nansum(chunk.counts))
        missing += int(blank.sum())
    if not any(part.size for part in times):
        raise Refusal("The file holds no counts: all of its readings are blank.")
    station, time = np.concatenate(stations), np.concatenate(times)
    facts = {
        "kind": "counts",
        "stations": np.unique(station).size,
        "channels": list(file.channels),
        "interval_minutes": _whole(_commonest_step(station, time) / MINUTE) or None,
        "first": as_time(time.min()).isoformat(),
        "last": as_time(time.max()).isoformat(),
        "readings": time.size,
        "blank_counts": missing,
        "total": _whole(round(total, 6)),
    }
    if file.conditions:
        facts["conditions"] = sorted({each.name for each in file.conditions})
    notes = file.notes
    with closing(scratch(migrations)) as db, db.atomic():
        add_readings(db, file)
        return Inspection(facts, notes, doubts.find(db))


def _commonest_step(station: Array, time: Array) -> int:
    """Between one station's successive readings, in seconds; 0 if none has two."""
    order = np.lexsort((time, station))
    steps = np.diff(time[order])[np.diff(station[order]) == 0]
    # As on the grid, a logger's few seconds early or late make no other interval.
    steps = np.where(steps < 0.9 * MINUTE, steps, to_minute(steps))
    steps, sizes = np.unique(steps, return_counts=True)
    return int(steps[sizes.argmax()]) if steps.size else 0


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number
