"""Which columns of a file say when and whose, and which hold readings."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nightfleet_core.tables.cells import number_readings
from nightfleet_core.tables.column_names import bare, clean, is_missing, key, names
from nightfleet_core.tables.dates import is_numeric_stamp, looks_dated
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.time_columns import (
    TIME_ROLES,
    TimeColumns,
    find_time_columns,
)
from nightfleet_tasks.series.records.header import is_number, open_table
from nightfleet_tasks.series.records.machine import SWITCHES

MOST_COLUMNS, LONGEST_NAME = 256, 100
VALUE = ""  # the name of the column of values, in a file with a row for each reading

_NUMBERINGS = names("index row row_no row_number unnamed_0 id no nr 序号")
_ROLES = {
    **TIME_ROLES,
    # A column called `data` holds readings more often than Italian dates.
    "date": tuple(name for name in TIME_ROLES["date"] if name != "data"),
    "order": names(
        "order time timestamp ts t time_s time_ms seconds elapsed elapsed_time cycle step timestep "
        "tick sample seq sequence zeit 时间"
    ),
    "device": names("device device_id device_name gateway gateway_id 设备 设备编号"),
    "machine": names(
        "machine machine_id machine_name asset asset_id equipment equipment_id unit_id unit_number "
        "unit_nr station station_id pump_id turbine_id engine_id run run_id subject subject_id"
    ),
    "sensor": names(
        "sensor sensor_id sensor_name tag_name tag entity_id field metric variable measurement "
        "signal"
    ),
    "value": names("value reading wert valeur valor 值 数值"),
    "label": (),
}
_CLOCK = re.compile(r"\d\d?:\d\d:\d\d([.,]\d+)?")
_FRACTION = re.compile(r"-?\d*[.,]0*[1-9]\d*")
_OTHER_TASKS = {"hours", "counts", "gender_code", "outcome_code"}


class Layout:
    """What each column of a file of sensor rows is for."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        # Windows need no time of day, so a time in UTC may stay there.
        self.table = table = open_table(
            path, options.with_(timezone=options.timezone or "UTC"), _ROLES
        )
        if stray := _OTHER_TASKS & options.model_dump(exclude_defaults=True).keys():
            option = min(stray).replace("_", "-")
            raise table.refusal(f"sensor rows take no --{option}. Leave it out.")
        self.time = self._time_columns()
        self.order = None if self.time else self._order_column()
        self.device = table.find("device")
        sensor, value = self._sensor_column(), table.find("value")
        is_timed = self.time is not None or self.order is not None
        # With a row for each reading, one column names the sensor and another holds its value.
        self.pair = (
            (sensor, value) if is_timed and sensor is not None and value is not None else None
        )
        self.machine = self._machine_columns(None if self.pair else sensor)
        self._renamed = dict(self._choice("channel", each) for each in options.channel)
        self.readings = self._reading_columns()
        self.numeric = [at for at in self.readings if self._holds_numbers(at)]

    @property
    def when(self) -> list[int]:
        return self.time.all if self.time else [] if self.order is None else [self.order]

    def name_for(self, header: str) -> str:
        name = clean(header).lower()
        if len(name := self._renamed.get(name, name)) > LONGEST_NAME:
            raise self.table.refusal(
                f"the name {quoted(name)} is over {LONGEST_NAME} characters long. Shorten it."
            )
        return name

    def factors(self, held: list[str]) -> dict[str, float]:
        """What `--scale` asks for, among the file's columns of numbers."""
        factors = {}
        for choice in self.table.options.scale:
            name, text = self._choice("scale", choice)
            factor = number_readings(text).get(".", 0)
            if name not in held or not 1e-15 <= abs(factor) <= 1e15:
                raise self.table.refusal(
                    f"--scale takes NAME=FACTOR, and not {quoted(choice)}. The names are "
                    f"{listed(held)}, and a factor's size is from 1e-15 to 1e15."
                )
            factors[name] = factor
            self.table.notes.say(f"Multiplied {quoted(name)} by {factor:g} (--scale).")
        return factors

    def note_columns(self) -> None:
        roles: dict[str, list[int | None]] = {
            "time" if self.time else "order": [*self.when],
            "device": [self.device],
            "machine": [*self.machine],
            "sensor": [self.pair[0] if self.pair else None],
            "numbers": [*self.numeric],
            "text": [at for at in self.readings if at not in self.numeric],
        }
        self.table.note_columns({**roles})
        if not self.when:
            self.table.notes.say("No column holds a time, so the rows count in the file's order.")

    def _time_columns(self) -> TimeColumns | None:
        table = self.table
        if table.given("order") or table.given("time") == []:
            return None
        if (found := find_time_columns(table)) is None or len(found.day) > 1:
            return found
        [day] = found.day
        if self._mostly(day, lambda cell: looks_dated(cell) or is_numeric_stamp(cell)):
            return found
        # Other text under a time's name is left to the reader of times, which names the fault.
        return None if self._mostly(day, _is_count) else found

    def _order_column(self) -> int | None:
        table = self.table
        if table.given("order") is not None:
            return table.find("order")
        if (given := table.given("time")) is not None:
            return next(iter(given), None)
        return next(filter(self._runs_one_way, table.named("order")), None)

    def _runs_one_way(self, at: int) -> bool:
        """A column called T may hold a temperature, and one called step a pedometer's count."""
        cells = _known(self.table.sample(at))
        if not self._mostly(at, is_number):
            return self._mostly(at, is_clock)
        numbers = [next(iter(number_readings(cell).values())) for cell in filter(is_number, cells)]
        steps = np.diff(numbers)
        rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        return bool(4 * min(rises, falls) <= max(rises, falls))

    def _sensor_column(self) -> int | None:
        """One called signal may hold readings itself, and one called tag a class."""
        at = self.table.find("sensor")
        if at is None or self.table.given("sensor") or self._key(at) == "sensorid":
            return at
        if self._key(at) == "tag" and self.table.find("value") is None:
            return None
        return None if self._mostly(at, is_number) else at

    def _machine_columns(self, sensor: int | None) -> list[int]:
        if (given := self.table.given("machine")) is not None:
            return given
        usual = [at for at in self.table.named("machine") if not self._says_running(at)]
        usual += [] if sensor is None else [sensor]
        for at in range(0 if self.pair else len(self.table.names)):
            cells = self.table.sample(at)
            # An id that repeats numbers no rows. One with fractions is a motor's current, Id.
            repeats = 0 < 2 * len(set(cells)) <= len(cells)
            if self._key(at) in ("id", "unit") and repeats and not self._has_fractions(at):
                usual.append(at)
        return [at for at in usual if at != self.device][:1]

    def _says_running(self, at: int) -> bool:
        """A column called run may hold a switch, and no number of a run."""
        return self._key(at) == "run" and all(
            cell.lower() in ("0", "1", *SWITCHES)
            for chunk in self.table.scan()
            for cell in _known([*map(clean, set(chunk.columns[at]))])
        )

    def _reading_columns(self) -> dict[int, str]:
        table = self.table
        taken = {*self.when, self.device, *self.machine, *(self.pair or ())}
        found = {self.pair[1]: VALUE} if self.pair else {}
        for at, header in enumerate(table.names):
            # NO is a gas too.
            is_numbering = self._key(at) in _NUMBERINGS and not self._has_fractions(at)
            if at in taken or is_numbering or not clean(header):
                continue
            if (name := self.name_for(header)) in found.values():
                raise table.refusal(f"two columns are named {quoted(name)}. Rename one.")
            found[at] = name
        if len(found) > MOST_COLUMNS:
            raise table.refusal(
                f"it has {len(found):,} columns of readings, and the limit is {MOST_COLUMNS}. "
                "Leave out those that are not needed."
            )
        unknown = self._renamed.keys() - {clean(header).lower() for header in table.names}
        if unknown and not self.pair:
            raise table.refusal(
                f"--channel names {listed(sorted(unknown))}, and it has {listed(table.names)}."
            )
        return found

    def _holds_numbers(self, at: int) -> bool:
        if at in (self.table.given("label") or ()):
            return False
        cells = _known(self.table.sample(at))
        for chunk in () if cells else self.table.scan():  # a sensor may start late
            if cells := _known([*map(clean, dict.fromkeys(chunk.columns[at]))]):
                break
        # By distinct cells, so that a sensor which began with a run of faults is one all the same.
        return not cells or 2 * sum(map(is_number, set(cells))) > len(set(cells))

    def _has_fractions(self, at: int) -> bool:
        """Some programs write whole numbers as 1.0."""
        return any(map(_FRACTION.fullmatch, self.table.sample(at)))

    def _key(self, at: int) -> str:
        return key(bare(self.table.names[at]))

    def _mostly(self, at: int, test: Callable[[str], bool]) -> bool:
        cells = _known(self.table.sample(at))
        return 2 * sum(map(test, cells)) > len(cells)

    def _choice(self, option: str, choice: str) -> tuple[str, str]:
        name, _, value = (clean(part).lower() for part in choice.rpartition("="))
        if not name or not value:
            raise self.table.refusal(f"--{option} takes NAME=VALUE, and not {quoted(choice)}.")
        return name, value


def _known(cells: list[str]) -> list[str]:
    return [cell for cell in cells if not is_missing(cell)]


def _is_count(cell: str) -> bool:
    return is_number(cell) or is_clock(cell)


def is_clock(cell: str) -> bool:
    """Whether it is a time of day without a date."""
    return bool(_CLOCK.fullmatch(cell.strip()))
