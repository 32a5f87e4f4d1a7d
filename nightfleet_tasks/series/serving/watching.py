"""Opens an alarm when a machine's score passes the threshold, and closes it once it stays below."""

from datetime import datetime

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.alarms import Watching, close_alarm, open_alarms, raise_alarm
from nightfleet_core.day.tables import keep_note, noted
from nightfleet_core.models.served import Served
from nightfleet_core.values import Value
from nightfleet_tasks.series.records import doubts, store
from nightfleet_tasks.series.records.machine import MICRO, Machine
from nightfleet_tasks.series.serving.scoring import Scorer, Uncalibrated
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.training.normal import REASONS

LOOK_BACK = 1000  # rows, as for an answer
MOST_NEW = 20_000  # of a larger batch, only the newest rows are watched
_CALM = 6  # times `smoothing`: the normal rows in a row that close an alarm

Key = tuple[int, int, int]  # a row's file, time and turn


class Watched(Value):
    """By machine, the newest row that was watched, and the normal rows up to it."""

    machines: dict[str, tuple[Key, int]] = {}


def watch(db: Database, served: Served, settings: SeriesSettings, watching: Watching) -> None:
    before, machines = (noted(db, Watched) or Watched()).machines, {}
    now = datetime.fromtimestamp(watching.clock).isoformat(timespec="seconds")
    is_on = watching.sensitivity and not settings.target
    for name in store.machines(db) if is_on else ():
        key, calm = before.get(name, (None, 0))
        newest, count = _news(db, name, key)
        if count:
            machine = doubts.believed(db, name, count + LOOK_BACK + settings.window)
            if machine.is_dated and len(machine):  # a misdated row must not hide those before it
                times = np.rint(machine.ticks * MICRO).astype(np.int64)
                newest = 0, int(times[-1]), int((times == times[-1]).sum()) - 1
                count = int((times > key[1]).sum()) if key else 1
        if count and len(machine):
            try:
                scorer = Scorer.on_device(db, served, settings, name)
            except Uncalibrated:
                continue
            calm = _follow(db, scorer, machine, count, calm, watching.sensitivity, now)
        machines[name] = newest, calm
    for alarm in () if is_on else open_alarms(db):
        close_alarm(db, alarm.subject, now)
    keep_note(db, Watched(machines=machines))


def _news(db: Database, name: str, seen: Key | None) -> tuple[Key, int]:
    """A machine's newest row, and how many follow the one that was seen. At first, just one."""
    rows = "SELECT file, time, turn FROM rows WHERE machine = ?"
    newest = db.execute(f"{rows} ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT 1", [name]).fetchone()
    if seen is None:
        return newest, 1
    later = f"SELECT count(*) FROM ({rows} AND (file, time, turn) > (?, ?, ?) LIMIT {MOST_NEW})"
    return newest, db.execute(later, [name, *seen]).fetchone()[0]


def _follow(
    db: Database,
    scorer: Scorer,
    machine: Machine,
    new: int,
    calm: int,
    sensitivity: float,
    now: str,
) -> int:
    """Undated rows go by the time of their arrival."""
    scores, sensors, reasons = scorer.scores(scorer.frame(machine))
    is_far, subject = scores * sensitivity > scorer.settings.threshold, machine.title
    is_open = any(alarm.subject == subject for alarm in open_alarms(db))
    enough = _CALM * scorer.settings.smoothing
    for row in range(max(len(machine) - new, 0), len(machine)):
        calm = 0 if is_far[row] else calm + 1
        if is_far[row] and not is_open:
            first = int(np.flatnonzero(~is_far[:row]).max(initial=-1)) + 1
            sensor = scorer.terms.sensors[sensors[row]]
            words = f"{sensor} {REASONS[reasons[row]]}, with a score of {scores[row]:.1f}."
            raise_alarm(db, subject, "unusual", machine.time_of(first) or now, words)
            is_open = True
        elif is_open and calm >= enough:
            close_alarm(db, subject, machine.time_of(max(row + 1 - calm, 0)) or now)
            is_open = False
    return min(calm, enough)
