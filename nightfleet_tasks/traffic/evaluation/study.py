"""What `simulate` and `demo` need of the traffic task."""

import csv
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from types import MappingProxyType

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.study import Report, Study, TrainedFleet
from nightfleet_core.tables.notes import listed
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.evaluation import report, sifting
from nightfleet_tasks.traffic.evaluation.backtest import TrafficBacktest, backtest
from nightfleet_tasks.traffic.evaluation.condition_files import condition_table, conditions_beside
from nightfleet_tasks.traffic.evaluation.synthetic import synthetic_metro
from nightfleet_tasks.traffic.records.clock import as_date, as_time, day_number
from nightfleet_tasks.traffic.records.conditions import gather_conditions, recalled_days
from nightfleet_tasks.traffic.records.reading import CounterFile
from nightfleet_tasks.traffic.records.series import Link, Records, gather, night_days

LINKS_FILE = "links.csv"

_DEFAULT_DEVICES = 4
_MOST_TEST_DAYS = 56


class TrafficStudy(Study[Records, TrafficBacktest]):
    """Deals stations to owners, and tests their forecasts on the last days."""

    rivals = ("fedstgd", "fedavg", "local", "central")
    prediction_columns = ("station_id", "time", "step", "channel", "prediction")

    # Of the file that was read last.
    _headers: Mapping[str, str] = MappingProxyType({})
    _omissions: Sequence[str] = ()
    _believed: tuple[Records, Records] | None = None  # its records, and those not set aside

    def synthesise(self, folder: Path, seed: int) -> Path:
        counts, *_ = self.write(synthetic_metro(seed), folder)
        return counts.rename(counts.with_stem("synthetic_metro"))

    def read(self, data: Path, options: ReadOptions) -> Records:
        file = CounterFile(data, options)
        if file.kind != "counts":
            raise Refusal(
                f"{data} holds {file.kind}. Give the file of counts, and keep this beside it."
            )
        records = gather(file.channels, file.readings(), _links(data.with_name(LINKS_FILE)))
        if not records.series:
            raise Refusal(f"{data} holds no counts: all of its readings are blank.")
        beside, told = conditions_beside(data, options, file.channels)
        records = replace(records, shared=records.links)  # as if all owners had agreed
        records = replace(records, conditions=gather_conditions([*file.conditions, *beside]))
        self._headers, self._omissions = file.headers, file.omissions
        masks = sifting.set_aside(records)
        if not (believed := sifting.without(records, masks)).series:
            raise Refusal(f"All of {data} is set aside. For the cause: nightfleet inspect traffic")
        self._believed = records, believed
        self.notes = [*_set_aside_in_words(masks), *told, *_known_in_words(records)]
        return records

    def default_test_from(self, records: Records) -> date:
        """The last fifth of the days with readings."""
        read, believed = self._believed or (None, records)
        days = list((believed if read is records else sifting.believed(records)).tallies())
        return as_date(days[-min(max(len(days) // 5, 1), _MOST_TEST_DAYS)])

    def partition(self, records: Records, devices: int | None) -> dict[str, Records]:
        stations = list(records.series)
        devices = min(_DEFAULT_DEVICES, len(stations)) if devices is None else devices
        if not 1 <= devices <= len(stations):
            raise Refusal(
                f"Cannot deal {len(stations):,} stations to {devices:,} devices: each needs one. "
                f"Give --devices from 1 to {len(stations):,}."
            )
        shares = np.array_split(np.arange(len(stations)), devices)
        return {
            f"owner-{number}": records.of(stations[place] for place in share)
            for number, share in enumerate(shares, 1)
        }

    def before(self, records: Records, day: date) -> Records:
        known = sifting.known_before(records, day_number(day))
        window = known.during(days := night_days(known.tallies(), self.task.settings))
        older = known.conditions and recalled_days(known.conditions, days, window.readings_a_day())
        return replace(window, recalled=known.on(older)) if older else window

    def write(self, records: Records, folder: Path) -> list[Path]:
        folder.mkdir(parents=True, exist_ok=True)
        header = ["station_id", "time", *records.channels]
        files = [_write(folder / "counts.csv", header, _rows(records))]
        if links := sorted({*records.links, *(shared := set(records.shared))}):
            rows = ([*link, "yes" * (link in shared)] for link in links)
            files.append(_write(folder / LINKS_FILE, ["from_station", "to_station", "share"], rows))
        if records.conditions:
            files.append(_write(folder / "conditions.csv", *condition_table(records)))
        return files

    def sample_question(self, records: Records) -> dict[str, str]:
        """The busiest station, two thirds through its last day: the newest reading may end it."""
        newest = max(sifting.believed(records).tallies())
        last_day = records.during(range(newest, newest + 1)).series
        station = max(last_day, key=lambda name: np.nansum(last_day[name].counts))
        times = last_day[station].times
        return {"station": station, "time": as_time(times[2 * times.size // 3]).isoformat()}

    def backtest(self, trained: TrainedFleet[Records], test_from: date) -> TrafficBacktest:
        return backtest(trained, test_from)

    def predictions(self, tested: TrafficBacktest) -> Iterable[Sequence[str | int | float]]:
        for station, time, step, channel, count in tested.predictions():
            yield station, time, step, self._headers.get(channel, channel), count

    def report(self, chosen: TrafficBacktest, rivals: Sequence[TrafficBacktest]) -> Report:
        return report.report(chosen, rivals, self._omissions)


def _set_aside_in_words(masks: Mapping[str, Array]) -> list[str]:
    flags = np.concatenate([mask.any(axis=1) for mask in masks.values()])
    if not flags.any():
        return []
    return [
        f"Set aside: {flags.sum():,} of {flags.size:,} readings ({flags.mean():.3%}), which are "
        "neither trained on nor scored. `nightfleet inspect traffic` names them."
    ]


def _known_in_words(records: Records) -> list[str]:
    if not records.conditions:
        return []
    return [
        f"Known ahead: {listed(records.conditions.spans)}. The test takes these as foreseen, so "
        "weather that was observed stands in for its forecast."
    ]


def _links(path: Path) -> list[Link]:
    if not path.is_file():
        return []
    # The options given for the counts, such as their columns, are not meant for this file.
    file = CounterFile(path, ReadOptions())
    return list(file.links()) if file.kind == "links" else []


def _rows(records: Records) -> Iterator[list[str]]:
    for station, series in records.series.items():
        times = np.datetime_as_string(series.times.astype("datetime64[s]")).tolist()
        for time, counts in zip(times, series.counts.tolist(), strict=True):
            # Nine digits bring every float32 back as it was.
            yield [station, time, *("" if math.isnan(each) else f"{each:.9g}" for each in counts)]


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
    return path
