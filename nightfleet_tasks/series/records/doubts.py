"""Sets aside stray days, and the codes that a failed sensor sends in place of a reading.

Any other far value stays, since it may be the very fault that an alarm is for.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
from sqlite_utils import Database

from nightfleet_core.records import stray_days
from nightfleet_core.records.upkeep import Doubt
from nightfleet_core.records.wording import counted
from nightfleet_core.tables.notes import quoted
from nightfleet_core.values import Array, Arrays
from nightfleet_tasks.arrays.upkeep import far_values, is_code
from nightfleet_tasks.series.records import store
from nightfleet_tasks.series.records.machine import DAY, MICRO, Machine

_JUDGED_ROWS = 20_000  # of each machine, the newest, whose codes `agent doubts` lists


def believed(db: Database, name: str, count: int, *, oldest: bool = False) -> Machine:
    """A machine's newest or oldest rows, without what is set aside."""
    machine, _, codes = _with_codes(db, name, count, oldest=oldest)
    return _blanked(machine, codes)


def screened(machine: Machine) -> tuple[Machine, list[Doubt]]:
    """A file's machine with its stray rows flagged and its codes blank, as a device judges them."""
    days = np.where(machine.is_dated, machine.ticks // DAY, 0).astype(np.int64)
    found: list[Doubt] = []
    if machine.is_dated:
        each, sizes = np.unique(days, return_counts=True)
        verdicts = _judge(each, np.minimum(sizes, 100))
        machine = replace(machine, stray=np.isin(days, each[verdicts != stray_days.BELIEVED]))
        for spell in stray_days.spells(each, verdicts):
            size = int(sizes[spell].sum())
            found.append(_of_days(machine.name, each[spell], verdicts[spell][0], size))
    codes = _codes(machine)
    return _blanked(machine, codes), [*found, *_of_codes(machine, days, codes)]


def find(db: Database, name: str) -> Iterator[Doubt]:
    days, verdicts = judged_days(db, name)
    for spell in stray_days.spells(days, verdicts):
        start, end = (int(day) * DAY * MICRO for day in (days[spell][0], days[spell][-1] + 1))
        query = "SELECT count(*) FROM rows WHERE machine = ? AND time >= ? AND time < ?"
        [size] = db.execute(query, [name, start, end]).fetchone()
        yield _of_days(name, days[spell], verdicts[spell][0], size)
    yield from _of_codes(*_with_codes(db, name, _JUDGED_ROWS))


def acceptable_days(db: Database, name: str) -> set[int]:
    """The days on which something is set aside that its owner may take in."""
    days, verdicts = judged_days(db, name)
    _, of_rows, codes = _with_codes(db, name, _JUDGED_ROWS)
    with_codes = {day for flags in codes.values() for day in of_rows[flags].tolist()}
    return with_codes | set(days[verdicts == stray_days.APART].tolist())


def judged_days(db: Database, name: str) -> tuple[Array, Array]:
    """The days of a dated machine's rows, and the verdict of `stray_days` on each."""
    days, sizes = store.days_of(db, name)
    verdicts = _judge(days, sizes)
    is_accepted = np.isin(days, _accepted(db, name)) & (verdicts == stray_days.APART)
    return days, np.where(is_accepted, stray_days.BELIEVED, verdicts)


def as_date(day: int) -> date:
    return date(1970, 1, 1) + timedelta(int(day))


def _judge(days: Array, sizes: Array) -> Array:
    if not len(days):
        return days
    usual, latest = stray_days.usual_size(sizes), stray_days.latest_possible(days, sizes)
    return stray_days.judge_days(days, sizes, sizes < usual / 25, sizes >= usual / 2, latest)


def _accepted(db: Database, name: str) -> list[int]:
    return [day for (day,) in db.execute("SELECT day FROM accepted WHERE machine = ?", [name])]


def _with_codes(
    db: Database, name: str, count: int, *, oldest: bool = False
) -> tuple[Machine, Array, Arrays]:
    days, verdicts = judged_days(db, name)
    strays = days[verdicts != stray_days.BELIEVED].tolist()
    machine, of_rows = store.load(db, name, count, strays, oldest=oldest)
    is_open = ~np.isin(of_rows, _accepted(db, name))
    return machine, of_rows, {column: its & is_open for column, its in _codes(machine).items()}


def _codes(machine: Machine) -> Arrays:
    numeric = {name: its for name, its in machine.columns.items() if its.dtype != object}
    suspects = {name: flags for name, its in numeric.items() if (flags := is_code(its)).any()}
    return {name: flags & far_values(numeric[name]) for name, flags in suspects.items()}


def _blanked(machine: Machine, codes: Arrays) -> Machine:
    blank = {name: np.where(flags, np.nan, machine.columns[name]) for name, flags in codes.items()}
    return replace(machine, columns=machine.columns | blank)


def _of_days(name: str, days: Array, verdict: int, size: int) -> Doubt:
    first, last = str(as_date(days[0])), str(as_date(days[-1]))
    when = f"on {first}" if first == last else f"from {first} to {last}"
    text = f"{counted(size, 'rows')}{_of(name)} {when}, a time {stray_days.REASONS[verdict]}."
    is_ahead = verdict == stray_days.AHEAD
    return Doubt(name, first, last, size, text, "station" if name else None, bool(is_ahead))


def _of_codes(machine: Machine, days: Array, codes: Arrays) -> Iterator[Doubt]:
    for column, flags in codes.items():
        if size := int(flags.sum()):
            text = (
                f"{counted(size, 'readings')} of {quoted(column)}{_of(machine.name)}, such as "
                f"{machine.columns[column][flags][0]:.12g}, which is a failed sensor's code."
            )
            first, last = (str(as_date(day)) for day in (days[flags].min(), days[flags].max()))
            yield Doubt(machine.name, first, last, size, text, "station" if machine.name else None)


def _of(name: str) -> str:
    return f" of the machine {quoted(name)}" if name else ""
