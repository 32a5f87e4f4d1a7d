"""The files of conditions that `simulate` finds beside its data, and that `demo` writes."""

import math
from collections.abc import Collection, Iterator
from pathlib import Path

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.records.clock import MINUTE, as_time
from nightfleet_tasks.traffic.records.reading import CounterFile
from nightfleet_tasks.traffic.records.reading.condition_names import PREFIX
from nightfleet_tasks.traffic.records.reading.condition_rows import Condition
from nightfleet_tasks.traffic.records.rhythm import commonest_interval
from nightfleet_tasks.traffic.records.series import Records

FILES = "conditions.csv", "weather.csv", "holidays.csv", "events.csv", "closures.csv"


def conditions_beside(
    data: Path, options: ReadOptions, channels: Collection[str]
) -> tuple[list[Condition], list[str]]:
    """And what to say of the files that were passed over: nobody asked for them by name."""
    found, told = list[Condition](), []
    # Of the options for the counts, only those of the site are meant for these too.
    ours = ReadOptions(timezone=options.timezone, date_order=options.date_order)
    for path in map(data.with_name, FILES):
        if path != data and path.is_file():
            try:
                found += CounterFile(path, ours, held=channels).conditions
            except Refusal as refusal:
                told.append(f"Passed over a file beside the data. {refusal}")
    return found, told


def condition_table(records: Records) -> tuple[list[str], Iterator[list[str]]]:
    names = list(records.conditions.spans)
    return ["station_id", "from", "to", *(PREFIX + name for name in names)], _rows(records, names)


def _rows(records: Records, names: list[str]) -> Iterator[list[str]]:
    steps = {name: commonest_interval(its.times) for name, its in records.series.items()}
    for name, station, its in records.conditions.each():
        step = steps.get(station) or min(filter(None, steps.values()), default=MINUTE)
        for since, until, is_of_reading, number, word in zip(*its, strict=True):
            ends = since, since + step if is_of_reading else until
            value = (word or "none") if math.isnan(number) else repr(float(number))
            times = [as_time(time).isoformat() for time in ends]
            yield [station, *times, *(value * (other == name) for other in names)]
