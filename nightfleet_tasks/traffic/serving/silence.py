"""When readings that usually come have stayed away for too long to be chance."""

from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.alarms import Watching
from nightfleet_core.tables.clock_changes import change_between
from nightfleet_core.values import Array, Value
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, MINUTE
from nightfleet_tasks.traffic.records.condition_store import are_closed
from nightfleet_tasks.traffic.training.grid import Grid

GIVEN_UP_AFTER = 28 * DAY
LATE_ALLOWANCE = 1.5  # times the wait that has lately been usual

_DAYS_BACK = np.arange(1, 15)
_SURPRISE = 9.0  # three steps of a station that never misses one
_SHORTEST = 30 * MINUTE
_ARRIVALS = 3
_LONGEST_AWAY = 6 * DAY  # after which no reading of a week before is left to go by


class Silence(NamedTuple):
    """From the first step that was missed, until the time at which that became an alarm."""

    since: int
    certain_at: int


def silence(
    db: Database, station: int, grid: Grid, missed: Array, sensitivity: float
) -> Silence | None:
    """Each missed step surprises as much as the station used to have a reading at that time."""
    if not missed.size:
        return None
    starts = grid.start(missed)
    query = "SELECT time FROM readings WHERE station = ? AND time >= ? AND time < ?"
    period = [int(starts[0] - _DAYS_BACK[-1] * DAY) - MINUTE, int(starts[0]) - MINUTE // 2]
    times = np.array(db.execute(query, [station, *period]).fetchall(), np.int64).ravel()
    if not times.size:
        return None
    # A step far into the silence is compared with the days before the silence, by whole weeks.
    weeks = (starts - starts[0]) // (7 * DAY) * 7
    earlier = grid.step_at(starts[:, None] - (weeks[:, None] + _DAYS_BACK) * DAY)
    is_known = (earlier >= grid.step_at(times.min())) & (earlier < missed[0])
    had = np.isin(earlier, grid.step_at(times))
    share = had.sum(axis=1) / (is_known.sum(axis=1) + 0.5)
    is_due = (had | ~is_known)[:, 6] & (share > 0)  # not if it had none on that weekday either
    [name] = db.execute("SELECT name FROM stations WHERE id = ?", [station]).fetchone()
    is_due &= ~are_closed(db, name, starts, grid.interval)
    surprise = np.cumsum(-np.log1p(-share) * is_due) * sensitivity
    since, ends = int(starts[is_due.argmax()]), starts + grid.interval
    is_certain = (surprise >= _SURPRISE) & ((ends - since) * sensitivity >= _SHORTEST)
    return Silence(since, int(ends[is_certain.argmax()])) if is_certain.any() else None


class Pace(Value):
    """How a device's readings have lately arrived, from which it tells that all have stopped.

    It goes by the time for which a running agent has heard nothing. So old records, other zones,
    a clock that jumps and an agent that was stopped do no harm.
    """

    present: int  # the end of the newest reading
    clock: float  # when that arrived
    strides: tuple[int, ...] = ()  # how far each of the last arrivals took the present
    run: str = ""
    uptime: float = 0  # of that run, since which it has waited
    away: int = 0  # seconds from the arrival until that run began to wait

    def after(self, present: int, watching: Watching) -> "Pace":
        waiting = self.with_(run=watching.run, uptime=watching.uptime)
        if present != self.present:
            strides = (*self.strides, present - self.present) if present > self.present else ()
            return waiting.with_(
                present=present, clock=watching.clock, strides=strides[-_ARRIVALS:], away=0
            )
        if watching.run in ("", self.run):
            return self
        return waiting.with_(away=int(np.clip(watching.clock - self.clock, 0, _LONGEST_AWAY)))

    @property
    def waits_from(self) -> int:
        """On the records' clock."""
        return self.present + self.away

    def wait_until(self, time: int, watching: Watching, zone: ZoneInfo | None) -> float | None:
        """The seconds until readings up to that time are overdue, if there is a pace to go by."""
        if len(self.strides) < _ARRIVALS or not watching.run:
            return None
        patience = max(time - self.waits_from, LATE_ALLOWANCE * float(np.median(self.strides)))
        # A repeated hour does not move the present, and readings after a skipped one are doubted.
        if change_between(self.present - HOUR, self.waits_from + int(patience), zone):
            patience += HOUR
        return self.uptime + patience - watching.uptime
