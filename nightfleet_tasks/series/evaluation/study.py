"""The series task as `simulate` and `demo` see it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.records.upkeep import doubts_in_words
from nightfleet_core.study import Report, Study, TrainedFleet
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.writing import write_csv
from nightfleet_core.terms import UNDATED
from nightfleet_core.values import Array
from nightfleet_tasks.series.evaluation.backtest import SeriesBacktest, tested
from nightfleet_tasks.series.evaluation.report import report
from nightfleet_tasks.series.evaluation.synthetic import write_pumps
from nightfleet_tasks.series.records.doubts import screened
from nightfleet_tasks.series.records.machine import Machine, Records, as_text
from nightfleet_tasks.series.records.reading import read_machines
from nightfleet_tasks.series.serving.scoring import Scorer, Uncalibrated
from nightfleet_tasks.series.task import Series
from nightfleet_tasks.series.training.calibration import kept_with
from nightfleet_tasks.series.training.terms import SeriesTerms, is_label, sensors_in

_TESTED = 5  # one row in so many, the newest
_ONLY_DEVICE = "device-1"


class SeriesStudy(Study[Records, SeriesBacktest]):
    """Trains on each machine's earlier rows, and tests every later one."""

    task: Series
    labels: str | None = None  # the column of faults, which only the report reads

    def read(self, data: Path, options: ReadOptions) -> Records:
        machines, notes = read_machines(data, options)
        judged = [screened(replace(each, device=each.device or _ONLY_DEVICE)) for each in machines]
        records, settings = tuple(machine for machine, _ in judged), self.task.settings
        self.notes = [
            *(note for note in notes if note.startswith(("Left out", "Took a number"))),
            *doubts_in_words([doubt for _, found in judged for doubt in found]),
        ]
        held = [*dict.fromkeys(name for each in records for name in each.columns)]
        named = [settings.target, *settings.sensors, *settings.ignore, *settings.limits()]
        if unknown := [name for name in named if name and name not in held]:
            raise Refusal(
                f"A setting names the column {quoted(unknown[0])}, and the readings of {data} are "
                f"{listed(held)}. Mend the name."
            )
        self.labels = None if settings.target else self._column_of_faults(records, held)
        answers = ("prediction", "truth") if settings.target else ("score", "alarm")
        self.prediction_columns = ("device", "row", *answers)
        return records

    def default_test_from(self, records: Records) -> date:
        """Machines may have run at different times, so by default no one day divides them."""
        if self.task.settings.held_out_from:
            raise Refusal("With --valid-from, give --test-from too.")
        return UNDATED

    def partition(self, records: Records, devices: int | None) -> dict[str, Records]:
        """By the file's devices, or else its machines. Fewer `devices` share those."""
        by_device = defaultdict(list)
        for machine in records:
            by_device[machine.device].append(machine)
        if devices in (None, len(by_device)):
            return {name: tuple(machines) for name, machines in by_device.items()}
        assert devices is not None
        if devices > len(by_device):
            raise Refusal(
                f"The rows can go to at most {len(by_device)} devices. Leave out --devices, or "
                "name the column that tells machines apart with --column device=NAME."
            )
        groups = list(by_device.values())
        return {
            f"device-{hand + 1}": tuple(each for group in groups[hand::devices] for each in group)
            for hand in range(devices)
        }

    def before(self, records: Records, day: date) -> Records:
        """The column of faults is taken out, so nothing that trains can read it."""
        count = self.task.rows_to_load(len(records), max(len(each.columns) for each in records))
        kept = slice(count) if self.task.settings.train_rows else slice(-count, None)
        found = []
        for machine in records:
            early = machine.take(slice(self._first_tested(machine, day)))
            columns = {name: its for name, its in early.columns.items() if name != self.labels}
            found.append(replace(early, columns=columns).take(~early.stray).take(kept))
        return tuple(sorted(found, key=lambda machine: machine.name))

    def backtest(self, trained: TrainedFleet[Records], test_from: date) -> SeriesBacktest:
        settings, machines, untested = self.task.settings, [], []
        for device, records in trained.records.items():
            for machine in records:
                if (first := self._first_tested(machine, test_from)) >= len(machine):
                    continue
                try:
                    if (served := trained.served.get(device)) is None:
                        raise Uncalibrated("Its device has no model.")
                    if (kept := kept_with(served, machine.name)) and kept.is_complete:
                        scorer = Scorer(served, settings, kept)
                    else:
                        [early] = self.before((machine,), test_from)
                        scorer = Scorer.provisional(served, settings, early)
                    machines.append(tested(machine, first, scorer, self.labels))
                except Uncalibrated as why:
                    untested.append(f"Not tested: {quoted(machine.name or device)}. {why}")
        if not machines:
            raise Refusal(
                "No machine has a row left to test on. Give a smaller train_rows, or an earlier "
                f"--test-from. {' '.join(untested[:1])}"
            )
        classes = SeriesTerms.of(next(iter(trained.served.values())).terms).classes
        return SeriesBacktest(trained, machines, classes, untested)

    def predictions(self, backtest: SeriesBacktest) -> Iterator[tuple[str | int | float, ...]]:
        settings, by_device = self.task.settings, defaultdict(list)
        for each in backtest.machines:
            for row, said, truth in zip(each.rows.tolist(), each.said, each.truth, strict=True):
                answer: tuple[float | str, int | str]
                if settings.target is None:
                    answer = float(f"{said:.6g}"), int(said > settings.threshold)
                else:
                    answer = said if backtest.classes else float(said), as_text(truth)
                by_device[each.device].append((each.device, row, *answer))
        for rows in by_device.values():
            yield from sorted(rows, key=lambda line: line[1])

    def report(self, chosen: SeriesBacktest, rivals: Sequence[SeriesBacktest]) -> Report:
        return report([chosen, *rivals], self.task.settings, self.labels)

    def synthesise(self, folder: Path, seed: int) -> Path:
        return write_pumps(folder / "synthetic-pumps.csv", seed)

    def write(self, records: Records, folder: Path) -> list[Path]:
        paths = []
        for number, machine in enumerate(filter(len, records)):
            columns = {"machine": [machine.name] * len(machine)} if machine.name else {}
            columns["time" if machine.is_dated else "order"] = _times(machine)
            cells = [*columns.values(), *map(_cells, machine.columns.values())]
            paths.append(path := folder / f"rows-{number + 1}.csv")
            with path.open("w", newline="", encoding="utf-8") as file:
                write_csv(file, [*columns, *machine.columns], zip(*cells, strict=True))
        return paths

    def sample_question(self, records: Records) -> dict[str, str]:
        return {}

    def _first_tested(self, machine: Machine, day: date) -> int:
        train_rows = self.task.settings.train_rows
        if day == UNDATED:
            return train_rows or len(machine) - len(machine) // _TESTED
        if not machine.is_dated:
            raise Refusal("These rows have no dates. Leave them out, and use --set train_rows=N.")
        return machine.rows_before(day)

    def _column_of_faults(self, records: Records, held: Sequence[str]) -> str | None:
        """A column of 0 and 1 that is no sensor, and that is ignored or named like a label."""
        ignored, sensors = self.task.settings.ignore, sensors_in(records, self.task.settings)
        named = sorted(filter(is_label, held), key=lambda name: "changepoint" in name)
        for name in (*(each for each in named if each in ignored), *ignored, *named):
            values = np.concatenate([machine.numbers(name) for machine in records])
            if name not in sensors and {0} <= set(values[~np.isnan(values)].tolist()) <= {0, 1}:
                return name
        return None


def _times(machine: Machine) -> list[str]:
    if not machine.is_dated:
        return list(map(repr, machine.ticks.tolist()))
    if not machine.shifts.any():
        return [machine.time_of(row) or "" for row in range(len(machine))]
    zones = (timezone(timedelta(seconds=shift)) for shift in machine.shifts.tolist())
    return [each.isoformat() for each in map(datetime.fromtimestamp, machine.ticks.tolist(), zones)]


def _cells(column: Array) -> list[object]:
    return [
        None if isinstance(cell, float) and math.isnan(cell) else cell for cell in column.tolist()
    ]
