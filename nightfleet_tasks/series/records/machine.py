"""One machine's rows in memory, in the order of time."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

import numpy as np

from nightfleet_core.values import Array, Arrays

DAY, MICRO = 86_400, 10**6
NAMELESS = "the machine"  # what one is called whose files name none
SWITCHES = {"true": 1.0, "on": 1.0, "yes": 1.0, "false": 0.0, "off": 0.0, "no": 0.0}


@dataclass(frozen=True)
class Machine:
    """The rows of one source of readings. Each array has an entry for each row."""

    name: str  # empty if its files name none
    is_dated: bool
    ticks: Array  # seconds since 1970, in UTC where the offset is known; or only an order
    shifts: Array  # seconds from a tick to the site's clock
    rows: Array  # in a file, each row's place among those of its device
    stray: Array  # flags for the rows whose day is in doubt
    columns: Arrays  # floats with NaN where one is missing, or objects with None
    device: str = ""  # to which a file assigns it

    def __len__(self) -> int:
        return len(self.ticks)

    def take(self, which: Array | slice) -> "Machine":
        return replace(
            self,
            ticks=self.ticks[which],
            shifts=self.shifts[which],
            rows=self.rows[which],
            stray=self.stray[which],
            columns={name: cells[which] for name, cells in self.columns.items()},
        )

    @property
    def title(self) -> str:
        return self.name or NAMELESS

    @property
    def usual_step(self) -> float:
        steps = np.diff(self.ticks)
        return float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0

    def time_of(self, row: int) -> str | None:
        """On the site's clock, in ISO 8601."""
        if not self.is_dated:
            return None
        seconds = float(self.ticks[row] + self.shifts[row])
        return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat()

    def rows_before(self, day: date) -> int:
        """How many rows come before a day of the site's clock."""
        return int(np.count_nonzero(self.ticks + self.shifts < (day - date(1970, 1, 1)).days * DAY))

    def since_gap(self, gap: float) -> Array:
        """How many rows lie between each row and the last pause of over `gap` usual steps."""
        steps, places = np.diff(self.ticks, prepend=np.inf), np.arange(len(self))
        starts = (steps < 0) | (steps > gap * self.usual_step)
        return np.asarray(places - np.maximum.accumulate(np.where(starts, places, 0)))

    def numbers(self, name: str) -> Array:
        """A column as floats. On and off are 1 and 0, and other text is missing."""
        cells = self.columns.get(name, np.full(len(self), np.nan))
        if cells.dtype != object:
            return cells
        return np.array(
            [SWITCHES.get(c.lower()) if isinstance(c, str) else c for c in cells], float
        )

    def labels(self, name: str) -> Array:
        """A column as text, which is empty where a cell is missing."""
        cells = self.columns.get(name, np.full(len(self), None)).tolist()
        return np.array([as_text(cell) for cell in cells], object)

    def has_numbers(self, name: str) -> bool:
        """Whether most of what a column holds is numbers."""
        known = np.count_nonzero(~np.isnan(self.numbers(name)))
        if not known or self.columns[name].dtype != object:
            return bool(known)
        return bool(2 * known > np.count_nonzero(self.labels(name) != ""))


Records = tuple[Machine, ...]


def as_text(cell: float | str | None) -> str:
    if isinstance(cell, str):
        return cell
    return "" if cell is None or np.isnan(cell) else f"{cell + 0:.15g}"
