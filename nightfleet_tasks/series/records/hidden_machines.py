"""Asks about a column that seems to name machines, although its header is none of the usual ones.

Machines side by side would read as one that jumps between their levels.
"""

import shlex

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.notes import quoted
from nightfleet_core.values import Array
from nightfleet_tasks.series.records.columns import VALUE, Layout
from nightfleet_tasks.series.records.machine import DAY, Machine

_MANY_REPEATS = 0.3  # of a machine's rows, from which they may be those of several
_FEWEST_TURNS = 10


def ask_about_shared_times(layout: Layout, machine: Machine) -> None:
    if _ask_about_repeats(layout, machine, machine.ticks.tolist()):
        layout.table.notes.say("Rows that share a time all count, in the file's order.")


def ask_about_rival_readings(layout: Layout, long: Machine, sensors: Array) -> None:
    """With a row for each reading, all machines but the last would be lost."""
    _ask_about_repeats(layout, long, [*zip(long.ticks.tolist(), sensors, strict=True)])


def ask_about_turns(layout: Layout, machine: Machine) -> None:
    """Machines that are read one after the other never share a time."""
    for at, name in layout.readings.items() if layout.table.given("machine") is None else ():
        if machine.has_numbers(name) or at in (layout.table.given("label") or ()):
            continue
        labels, ticks = machine.labels(name), machine.ticks
        if not 2 <= (count := len(set(labels))) <= len(labels) / _FEWEST_TURNS:
            continue
        in_turn = (labels[count:] != labels[count - 1 : -1]) & (labels[count:] == labels[:-count])
        # Weekdays and shifts take turns too, but more slowly.
        if in_turn.mean() > 0.9 and np.median(ticks[count:] - ticks[:-count]) < DAY:
            raise _question(layout, at, "its rows take turns")


def _ask_about_repeats(layout: Layout, machine: Machine, keys: list[object]) -> int:
    """Return how many rows repeat a key, unless a column tells them apart."""
    repeats = len(keys) - len(set(keys))
    if repeats >= max(_MANY_REPEATS * len(keys), 10) and layout.table.given("machine") is None:
        for at, name in layout.readings.items():
            labels = machine.labels(name).tolist()
            tells_apart = len(set(zip(labels, keys, strict=True))) >= 0.99 * len(keys)
            if name != VALUE and 5 * len(set(labels)) <= len(labels) and tells_apart:
                raise _question(layout, at, "rows of one time differ")
    return repeats


def _question(layout: Layout, at: int, sign: str) -> Refusal:
    header, quoted_header = quoted(name := layout.table.names[at]), shlex.quote(name)
    return layout.table.refusal(
        f"{sign} in {header}. Does it name machines? Then add --column machine={quoted_header}. "
        f"If it names sensors, add --column sensor={quoted_header}, and if neither, "
        "--column machine=."
    )
