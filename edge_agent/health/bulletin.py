"""What a device tells the coordinator of its records and feeds: little, coarsely, and once a day.

A bulletin falls due by the device's own clock and never by an import, so its time tells nothing.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

from pydantic import ValidationError

from edge_agent.records.standing import Standing
from nightfleet_core.plugins import find_task
from nightfleet_core.privacy.floor import DEAD_AFTER_WEEKS, LEAST_CROWD, coarse
from nightfleet_core.storage.blobs import write_if_changed
from nightfleet_core.terms import Holdings
from nightfleet_core.values import Value

DAY_SECONDS = 86_400
SETTLING_SECONDS = 600  # after a start, for the feeds to bring what came while the agent was off
FEEDS_FAIL = "A source or an output fails. `nightfleet agent status` there says why."

_FILE = "bulletin.json"


class Bulletin(Value):
    """One day's coarse account of a device's records and feeds, for the coordinator."""

    made_at: float
    holdings: dict[str, Holdings]
    feeds_fail: bool = False

    @classmethod
    def last_in(cls, home: Path) -> "Bulletin | None":
        with suppress(OSError, ValidationError):
            return cls.model_validate_json((home / _FILE).read_bytes())
        return None


class Bulletins:
    """Holds the current bulletin, and makes the next one when it is due."""

    def __init__(self, home: Path, records: Standing, now: float) -> None:
        self._home, self._started_at = home, now
        self.current = Bulletin.last_in(home) or Bulletin(made_at=now, holdings={})
        self._add_new_tasks(records, date.fromtimestamp(now))

    def is_due(self, now: float) -> bool:
        """Also after the clock was set back by more than a day."""
        has_settled = abs(now - self._started_at) >= SETTLING_SECONDS
        return has_settled and abs(now - self.current.made_at) >= DAY_SECONDS

    def renew(self, records: Standing, feeds_fail: bool, now: float) -> None:
        today, last = date.fromtimestamp(now), self.current
        holdings = {task: _told(task, records, today) for task in records.holdings}
        # Or the day on which a flag changes would be the day on which somebody came home.
        if _monday_of(today) == _monday_of(date.fromtimestamp(last.made_at)):
            for task, held in last.holdings.items():
                if not held.counts and task in holdings and not holdings[task].counts:
                    holdings[task], feeds_fail = held, last.feeds_fail
        self._keep(Bulletin(made_at=now, holdings=holdings, feeds_fail=feeds_fail))

    def follow(self, records: Standing) -> None:
        """A task with its first records is told of at once, since nights and releases go by that.

        More files may be about to follow, so it does not yet say that no newer record came.
        """
        self._add_new_tasks(records, None)

    def _add_new_tasks(self, records: Standing, today: date | None) -> None:
        known = self.current.holdings
        new = {task: _told(task, records, today) for task in records.holdings if task not in known}
        if new:
            self._keep(self.current.with_(holdings=known | new))

    def _keep(self, bulletin: Bulletin) -> None:
        self.current = bulletin
        with suppress(OSError):  # a full disk must not end the serving
            write_if_changed(self._home / _FILE, bulletin.model_dump_json().encode())


def hold_back(home: Path, tasks: Iterable[str], now: float) -> None:
    """Tell no count or date for a day: the home that this one replaces may have just told them."""
    untold = dict.fromkeys(tasks, Holdings(counts={}, newest=None))
    bulletin = Bulletin(made_at=now, holdings=untold)
    write_if_changed(home / _FILE, bulletin.model_dump_json().encode())


def _told(task: str, records: Standing, today: date | None) -> Holdings:
    held = records.holdings[task]
    if find_task(task).protects is None or records.crowds.get(task, 0) >= LEAST_CROWD:
        counts = _rounded(held.counts, find_task(task).crowd_of)
        return Holdings(counts=counts, newest=held.newest, as_of=today or held.newest)
    seems_dead = bool(
        today
        and held.newest
        and held.newest < _monday_of(today) - timedelta(weeks=DEAD_AFTER_WEEKS)
    )
    return Holdings(counts={}, newest=None, seems_dead=seems_dead)


def _rounded(counts: dict[str, int], crowd_of: str | None) -> dict[str, int]:
    """Two digits would show one resident or station among 40, so only the records keep those."""
    told = {kind: _band(count) if crowd_of else coarse(count) for kind, count in counts.items()}
    records = max(
        sorted(kind for kind in counts if kind != crowd_of), key=counts.__getitem__, default=None
    )
    if records is not None and counts[records] >= 100:
        told[records] = coarse(counts[records])
    return told


def _band(count: int) -> int:
    """A count rounded down to 1, 2, 5, 10, 20, 50 and so on."""
    unit: int = 10 ** (len(str(count)) - 1)
    return max(step * unit for step in (0, 1, 2, 5) if step * unit <= count)


def _monday_of(day: date) -> date:
    return day - timedelta(day.weekday())
