"""Reads a file of sensor rows as machines."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from nightfleet_core.tables.cells import LONGEST_LABEL, label, needed_identifier
from nightfleet_core.tables.column_names import clean, is_missing
from nightfleet_core.tables.numbers import Numbers
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.table import RowChunk
from nightfleet_core.tables.times import NO_OFFSET, Times
from nightfleet_core.task import joined
from nightfleet_core.values import Array, Arrays
from nightfleet_tasks.series.records.columns import MOST_COLUMNS, VALUE, Layout, is_clock
from nightfleet_tasks.series.records.hidden_machines import (
    ask_about_rival_readings,
    ask_about_shared_times,
    ask_about_turns,
)
from nightfleet_tasks.series.records.machine import Machine, Records, as_text

MOST_CELLS, MOST_MACHINES = 50_000_000, 1000
LARGEST = 1e15  # beyond it lies an overflow, such as 3.4e38

_FRACTION = re.compile(r"(?::\d\d:\d\d|^\d{9,10})[.,](\d+)|^\d{10}(\d{3})(?:[.,]\d+)?$")
_INFINITE = re.compile(r"\s*[+-]?inf(inity)?\s*", re.I)


def read_machines(path: Path, options: ReadOptions) -> tuple[Records, list[str]]:
    """The machines in the order of their first rows, and notes on how the file was read."""
    file = _SensorFile(Layout(path, options))
    return file.machines(), file.table.notes.sentences()


class _SensorFile:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.table = layout, layout.table
        self._times = layout.time and Times(self.table, layout.time)
        every = [*layout.numeric, *([] if layout.order is None else [layout.order])]
        self._numbers = {at: Numbers(self.table, [at], settled_by=every) for at in every}
        self._owners: dict[tuple[str, str], int] = {}  # by device and name
        self._rows_of_device, self._rows_of_owner = Counter[str](), Counter[int]()
        self._station = clean(self.table.options.station or "")
        if self.table.options.station is not None:
            if layout.machine or layout.device is not None:
                raise self.table.refusal("a column names its machines. Leave out --station.")
            if not 0 < len(self._station) <= LONGEST_LABEL:
                raise self.table.refusal(f"--station takes 1 to {LONGEST_LABEL} characters.")
        if not layout.readings:
            raise self.table.refusal("no column holds readings. Check it with --column.")

    def machines(self) -> Records:
        parts, cells = [], 0
        for chunk in self.table.chunks():
            parts.append(self._read(chunk))
            self._check_size(cells := cells + len(chunk.lines) * len(self.table.names))
        if not len((whole := joined(parts))["owner"]):
            raise self.table.refusal("none of its rows can be read.")
        self.layout.note_columns()
        order = np.argsort(whole["owner"], kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(whole["owner"][order])) + 1)
        machines = [self._machine({n: its[rows] for n, its in whole.items()}) for rows in groups]
        numeric = {n for each in machines for n, its in each.columns.items() if its.dtype != object}
        for name, factor in self.layout.factors(sorted(numeric)).items():
            for each in (each for each in machines if name in each.columns):
                each.columns[name] = each.columns[name] * factor
        return tuple(machines)

    def _check_size(self, cells: int) -> None:
        if cells > MOST_CELLS:
            raise self.table.refusal(f"it has over {MOST_CELLS:,} cells. Split it into parts.")
        if len(self._owners) > MOST_MACHINES:
            raise self.table.refusal(
                f"it names over {MOST_MACHINES:,} machines. Split it, or name the right column "
                "with --column machine=NAME."
            )

    def _read(self, chunk: RowChunk) -> Arrays:
        layout, table = self.layout, self.table
        owners, rows, counts = self._places(chunk)
        found = {"owner": owners, "row": rows, "line": chunk.lines, "shift": np.zeros_like(rows)}
        if self._times:
            found["tick"], found["shift"] = self._instants(chunk, self._times)
        else:
            found["tick"] = counts if layout.order is None else self._order(chunk, layout.order)
        if layout.pair:
            sensors = table.convert(chunk, layout.pair[0], needed_identifier, "")
            found["sensor"] = np.array(sensors, object)
        for at in layout.readings:
            if at in layout.numeric:
                found[str(at)] = values = self._floats(chunk, at)
                wild = np.abs(values) > LARGEST
                table.notes.at(chunk.lines[wild], f"Took a number beyond {LARGEST:g} as missing")
                values[wild] = np.nan
            else:
                found[str(at)] = np.array(table.convert(chunk, at, _text, None), object)
        return {name: cells[chunk.kept] for name, cells in found.items()}

    def _places(self, chunk: RowChunk) -> tuple[Array, Array, Array]:
        """Each row's machine, and its place among the rows of its device and of that machine."""
        layout, places = self.layout, []
        naming = [*([] if layout.device is None else [layout.device]), *layout.machine]
        cells = [self.table.convert(chunk, at, needed_identifier, "") for at in naming]
        for parts in zip(*cells or [[self._station] * len(chunk.lines)], strict=True):
            name = "/".join(parts)
            device = name if layout.device is None else parts[0]
            owner = self._owners.setdefault((device, name), len(self._owners))
            places.append((owner, self._rows_of_device[device], self._rows_of_owner[owner]))
            self._rows_of_device[device] += 1
            self._rows_of_owner[owner] += 1
        owners, rows, counts = np.array(places).T
        return owners, rows, counts.astype(float)

    def _instants(self, chunk: RowChunk, times: Times) -> tuple[Array, Array]:
        seconds, offsets = times.read(chunk)
        shifts, ticks = np.where(offsets == NO_OFFSET, 0, offsets), seconds.astype(float)
        for cells in (chunk.columns[at] for at in self.layout.when):
            for row, cell in enumerate(cells):
                if fraction := _FRACTION.search(cell.strip()):  # which `Times` drops
                    ticks[row] += float(f"0.{(fraction[1] or fraction[2])[:6]}")
        return ticks - shifts, shifts

    def _order(self, chunk: RowChunk, at: int) -> Array:
        if all(map(is_clock, chunk.columns[at])):
            parts = [cell.replace(",", ".").split(":") for cell in chunk.columns[at]]
            return np.asarray(np.array(parts, float) @ [3600, 60, 1])
        ticks = self._floats(chunk, at)
        for row in np.flatnonzero(chunk.kept & ~np.isfinite(ticks)).tolist():
            self.table.reject(chunk, row, at, "where a number is needed")
        return ticks

    def _floats(self, chunk: RowChunk, at: int) -> Array:
        cells = chunk.columns[at]
        # Between commas a point is the decimal mark, and NumPy reads ten times as fast.
        is_plain = self.table.source.separator in (",", None, "") and "_" not in "".join(cells)
        if is_plain and self.table.options.decimal != "comma":
            with suppress(ValueError):
                return np.array([cell or "nan" for cell in cells], float)
        chunk.columns[at] = ["1e99" if _INFINITE.fullmatch(cell) else cell for cell in cells]
        return self._numbers[at].read(chunk)[:, 0]

    def _machine(self, its: Arrays) -> Machine:
        device, name = list(self._owners)[its["owner"][0]]
        columns = {column: its[str(at)] for at, column in self.layout.readings.items()}
        machine = Machine(
            name=name,
            is_dated=self.layout.time is not None,
            ticks=its["tick"],
            shifts=its["shift"],
            rows=its["row"],
            stray=np.zeros(len(its["row"]), bool),
            columns=columns,
            device=device,
        )
        lines, steps = its["line"], np.diff(machine.ticks)
        if self.layout.pair:
            ask_about_rival_readings(self.layout, machine, its["sensor"])
            return self._unfolded(machine, its["sensor"])
        if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0):
            machine, lines = machine.take(slice(None, None, -1)), lines[::-1]
        if not machine.is_dated:
            if 2 * np.count_nonzero(steps == 0) >= len(steps):  # an order may start again
                ask_about_shared_times(self.layout, machine)
            return machine
        machine = self._without_repeats(machine, lines)
        machine = machine.take(np.argsort(machine.ticks, kind="stable"))
        ask_about_shared_times(self.layout, machine)
        ask_about_turns(self.layout, machine)
        return machine

    def _without_repeats(self, machine: Machine, lines: Array) -> Machine:
        """Rows in a run may share a time, as a fast sensor's do. One that comes again is a copy."""
        _, which, sizes = np.unique(machine.ticks, return_inverse=True, return_counts=True)
        runs = np.cumsum(np.diff(machine.ticks, prepend=np.inf) != 0)
        kept, first_run = np.ones(len(machine), bool), dict[tuple[object, ...], int]()
        for row in np.flatnonzero(sizes[which] > 1).tolist():
            cells = (which[row], *(as_text(its[row]) for its in machine.columns.values()))
            kept[row] = first_run.setdefault(cells, runs[row]) == runs[row]
        self.table.notes.at(lines[~kept], "Left out, as a copy of another row")
        return machine.take(kept)

    def _unfolded(self, long: Machine, sensors: Array) -> Machine:
        """A row for each time, and a column for each sensor. Of two readings the later holds."""
        ticks, first, which = np.unique(long.ticks, return_index=True, return_inverse=True)
        rows_of = defaultdict(list)
        for row, sensor in enumerate(sensors):
            rows_of[sensor].append(row)
        if len(rows_of) > MOST_COLUMNS:
            raise self.table.refusal(
                f"it names over {MOST_COLUMNS} sensors. If they are machines, say so with "
                "--column machine=NAME --column sensor=."
            )
        self._check_size(len(ticks) * len(rows_of) * len(self._owners))
        values, columns = long.columns[VALUE], dict[str, Array]()
        blank = None if values.dtype == object else np.nan
        for sensor, rows in rows_of.items():
            name = self.layout.name_for(sensor)
            columns.setdefault(name, np.full(len(ticks), blank))[which[rows]] = values[rows]
            if len(np.unique(which[rows])) < len(rows):
                self.table.notes.say("Left out all readings but the last of one sensor and time.")
        wide = long.take(first)  # other columns, such as a label, go by a time's first row
        del wide.columns[VALUE]
        return replace(wide, columns=wide.columns | columns)


def _text(cell: str) -> str | None:
    """`None` may be a class, such as the kind of a fault."""
    text = label(cell).removeprefix("'")
    return None if is_missing(text) and text.lower() not in ("none", "无") else text
