"""Opens and closes each station's alarm: for counts that are far off, stuck, or not there."""

import json
import math
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.alarms import Watching, close_alarm, open_alarms, raise_alarm
from nightfleet_core.day.tables import keep_note, noted
from nightfleet_core.models.served import Served
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.channel_kinds import in_figures
from nightfleet_tasks.traffic.records.clock import DAY, MINUTE, as_time
from nightfleet_tasks.traffic.records.kept import ALL_STATIONS, HIGH, PREDICTION, as_numbers
from nightfleet_tasks.traffic.records.screening import Verdict
from nightfleet_tasks.traffic.serving.alarm_rule import Evidence, Expected, Scales, scales_of
from nightfleet_tasks.traffic.serving.history import Group, History, held_names, under_present_names
from nightfleet_tasks.traffic.serving.keeping import Keeping
from nightfleet_tasks.traffic.serving.miscounts import miscounted
from nightfleet_tasks.traffic.serving.scoring import STEPS_AROUND
from nightfleet_tasks.traffic.serving.silence import GIVEN_UP_AFTER, LATE_ALLOWANCE, Pace, silence
from nightfleet_tasks.traffic.training.dataset import Notes
from nightfleet_tasks.traffic.training.exposure import open_shares
from nightfleet_tasks.traffic.training.grid import on_grid
from nightfleet_tasks.traffic.training.terms import TrafficTerms

_GIVEN_UP = "It has been silent for four weeks, and is taken to be closed."


def watch(db: Database, served: Served, watching: Watching, timezone: str | None) -> float | None:
    zone = ZoneInfo(timezone) if timezone else None
    history, keeping = History(db, TrafficTerms.of(served.terms)), noted(db, Keeping)
    if keeping is None or not history.groups:
        return None
    present, before = history.present(), noted(db, Pace)
    pace = (before or Pace(present=present, clock=watching.clock)).after(present, watching)
    keep_note(db, pace)
    if not watching.sensitivity:
        db.execute("UPDATE followed SET watched = forecast, evidence = NULL")
        for alarm in open_alarms(db):
            close_alarm(db, alarm.subject, _iso(present))
        return None
    if before and present > before.present:
        close_alarm(db, ALL_STATIONS, _iso(present))
    is_behind = bool(db.execute("SELECT 1 FROM unscored").fetchone())
    levels = Notes.model_validate(under_present_names(db, served).private.notes).levels
    for group in history.groups:
        scales = scales_of(levels, held_names(db, group.terms.channels))
        watcher = _Watcher(db, group, scales, watching.sensitivity, zone)
        watcher.read_on(max(keeping.since, keeping.first_day * DAY), before or pace)
        if not is_behind:
            watcher.miss_until(present, history.newest_times())
    return None if is_behind else _watch_the_feed(db, history, pace, watching, zone)


def _watch_the_feed(
    db: Database, history: History, pace: Pace, watching: Watching, zone: ZoneInfo | None
) -> float | None:
    """When no station reports, the fault is one, and so is the alarm."""
    group, newest = history.groups[0], history.newest_times()
    station, grid = max(sorted(group.stations), key=newest.__getitem__), group.terms.grid
    missed = np.arange(*grid.step_at(pace.waits_from + np.array([0, 8 * DAY])))
    found = silence(db, store.stations(db)[station], grid, missed, watching.sensitivity)
    if found is None or (wait := pace.wait_until(found.certain_at, watching, zone)) is None:
        return None
    if wait > 0:
        return wait
    subject = station if len(newest) == 1 else ALL_STATIONS
    raise_alarm(db, subject, "silent", _iso(found.since), _silent_since(found.since))
    return None


class _Watcher:
    """Of the stations that share one length of step."""

    def __init__(
        self, db: Database, group: Group, scales: Scales, sensitivity: float, zone: ZoneInfo | None
    ) -> None:
        self._db, self._group, self._sensitivity, self._zone = db, group, sensitivity, zone
        self._grid, self._scales = group.terms.grid, scales
        self._open = {alarm.subject: alarm.kind for alarm in open_alarms(db)}
        rows = db.execute(
            """SELECT name, id, forecast, watched, evidence
            FROM followed JOIN stations ON id = station"""
        )
        ours = [row for row in rows if row[0] in group.stations]
        self._ids = {name: id_ for name, id_, *_ in ours}
        self._marks = {name: (forecast, watched) for name, _, forecast, watched, _ in ours}
        self._evidence = {name: Evidence(**json.loads(its or "{}")) for name, *_, its in ours}
        self._kept: dict[tuple[int, int, str], Array] = {}
        self._upset = set[int]()

    def read_on(self, since: int, before: Pace) -> None:
        """Weigh each station's steps that have been forecast and read since the last look."""
        grid, due = self._grid, {}
        for name, (forecast, watched) in self._marks.items():
            first = max(int(grid.step_at(since)), int(grid.step_at(watched or 0)) + 1)
            if forecast is not None and (steps := range(first, int(grid.step_at(forecast)) + 1)):
                due[name] = steps
        if not due:
            return
        last = max(steps.stop for steps in due.values())
        # No more than a day is forecast in one turn, and what lies before it has no readings.
        first = max(min(steps.start for steps in due.values()), last - 1 - DAY // grid.interval)
        start, end = (int(grid.start(step)) - MINUTE // 2 for step in (first, last))
        around = STEPS_AROUND * grid.interval
        records = store.read(self._db, [(start - around, end + around)], due, with_doubts=True)
        channels = list(store.channels(self._db))
        flows = on_grid(records, grid, channels).of(list(due))
        counts = flows.at(np.arange(first, last))
        is_closed = open_shares(flows, grid, np.arange(first, last)) < 1
        self._load_forecasts(start, end)
        stuck = self._stuck(start, end)
        self._upset = miscounted(self._db, grid, range(first, last), self._zone)
        for place, (name, steps) in enumerate(due.items()):
            read = [
                (step, {its: count for its, count in zip(channels, row, strict=True) if count >= 0})
                for step, row in enumerate(counts[:, place].tolist(), first)
                if step in steps
            ]
            if read := [(at, its) for at, its in read if its or (self._ids[name], at) in stuck]:
                closed = set((first + np.flatnonzero(is_closed[:, place])).tolist())
                self._follow(name, read, stuck, before.present, closed)

    def miss_until(self, present: int, newest: dict[str, int]) -> None:
        """Look at the stations whose readings stop before the others' do."""
        end = int(self._grid.step_at(present))
        for name, evidence in self._evidence.items():
            behind = present - newest[name] - self._grid.interval
            if behind >= GIVEN_UP_AFTER and name in self._open:
                self._raise(name, "silent", newest[name], _GIVEN_UP)
                self._close(name, present)
            is_usual = behind <= LATE_ALLOWANCE * min(evidence.lateness)
            if not is_usual and behind < GIVEN_UP_AFTER:
                self._miss(name, int(self._grid.step_at(newest[name])) + 1, end)

    def _follow(
        self,
        name: str,
        read: list[tuple[int, dict[str, float]]],
        stuck: dict[tuple[int, int], dict[str, float]],
        present: int,
        closed: set[int],
    ) -> None:
        evidence, grid, id_ = self._evidence[name], self._grid, self._ids[name]
        watched = self._marks[name][1]
        before = read[0][0] - 1 if watched is None else int(grid.step_at(watched))
        late = max(present - int(grid.start(read[0][0] + 1)), 0)
        if self._open.get(name) == "silent" or not late:
            evidence.lateness = evidence.lateness[-1], late
        for number, counts in read:
            start = grid.offset + number * grid.interval
            step = range(start, start + grid.interval)
            self._miss(name, before + 1, number)
            if self._open.get(name) == "silent":
                self._close(name, start)
            before = number
            if number in self._upset or number in closed:
                continue
            expecting = partial(self._expected, name, start)
            far = evidence.weigh(step, counts, expecting, self._sensitivity)
            if repeated := stuck.get((id_, number)):
                channel, count = min(repeated.items())
                evidence.note_far(step)
                evidence.fault = None if count else (channel, 0)
                value = in_figures(channel, count)[0] if count else 0
                words = f"{channel}: it is stuck at {value}, from {_clock(start)} on."
                self._raise(name, "stuck", start, words)
            elif far and name not in self._open:
                evidence.fault = far.channel, far.ratio
                kind = "low" if far.counted < far.expected else "high"
                counted, expected = in_figures(far.channel, far.counted, far.expected)
                words = (
                    f"{far.channel}: {counted} at {_clock(start)} is far "
                    f"{'below' if kind == 'low' else 'above'} the {expected} expected."
                )
                self._raise(name, kind, far.since, words)
            elif name in self._open and evidence.is_back(step):
                self._close(name, evidence.last_far or start)
        self._db.conn.execute(
            "UPDATE followed SET watched = ?, evidence = ? WHERE station = ?",
            [int(grid.start(before)), json.dumps(asdict(evidence)), id_],
        )

    def _miss(self, name: str, first: int, stop: int) -> None:
        """Only steps in which another station has a reading count, and none in which it has."""
        if first >= stop or self._open.get(name) == "silent":
            return
        stop = min(stop, first + GIVEN_UP_AFTER // self._grid.interval)
        period = [int(self._grid.start(step)) - MINUTE // 2 for step in (first, stop)]
        rows = self._db.execute(
            """SELECT time, max(station = ?) FROM readings WHERE time >= ? AND time < ?
            GROUP BY time""",
            [self._ids[name], *period],
        )
        times, is_own = np.array(rows.fetchall(), np.int64).reshape(-1, 2).T
        missed = np.setdiff1d(self._grid.step_at(times), self._grid.step_at(times[is_own > 0]))
        if found := silence(self._db, self._ids[name], self._grid, missed, self._sensitivity):
            self._raise(name, "silent", found.since, _silent_since(found.since))

    def _raise(self, name: str, kind: str, since: int, text: str) -> None:
        if self._open.get(name) != kind or text == _GIVEN_UP:
            raise_alarm(self._db, name, kind, _iso(since), text)
            self._open[name] = kind

    def _close(self, name: str, until: int) -> None:
        close_alarm(self._db, name, _iso(until))
        del self._open[name]
        self._evidence[name].runs, self._evidence[name].fault = {}, None

    def _load_forecasts(self, start: int, end: int) -> None:
        reach = self._group.terms.steps_out * self._grid.interval
        rows = self._db.execute(
            """SELECT start, station, name, numbers FROM forecasts JOIN channels ON id = channel
            WHERE start >= ? AND start < ? AND seconds = ?""",
            [start - reach, end, self._grid.interval],
        )
        self._kept = {(start, id_, channel): as_numbers(its) for start, id_, channel, its in rows}

    def _expected(self, name: str, start: int, channel: str, since: int) -> Expected | None:
        """Beyond the reach of the forecast from `since`, the usual count takes its place."""
        station, ahead = self._ids[name], (start - since) // self._grid.interval
        kept = self._kept.get((since, station, channel))
        is_reached = kept is not None and ahead < len(kept)
        if kept is None or not is_reached:
            kept, ahead = self._kept.get((start, station, channel)), 0
        if kept is None:
            return None
        forecast, _, high, usual, least, most = kept[ahead].tolist()
        if math.isnan(forecast + least):
            return None
        margin = high - forecast if is_reached else self._widest(station, start, channel)
        scale = self._scales.get((name, channel), 1)
        return Expected(max(forecast, 0) if is_reached else usual, margin, least, most, scale)

    def _widest(self, station: int, start: int, channel: str) -> float:
        """The margin of that step, by the most doubtful of its forecasts."""
        margins = [0.0]
        for ahead in range(self._group.terms.steps_out):
            kept = self._kept.get((start - ahead * self._grid.interval, station, channel))
            if kept is not None and ahead < len(kept):
                margins.append(float(kept[ahead, HIGH] - kept[ahead, PREDICTION]))
        return float(np.nanmax(margins))

    def _stuck(self, start: int, end: int) -> dict[tuple[int, int], dict[str, float]]:
        """By station and step, the counts that are set aside as one number again and again."""
        rows = self._db.execute(
            f"""SELECT station, time, name, count FROM doubts JOIN channels ON id = channel
            WHERE time >= ? AND time < ? AND reason IN ({Verdict.ZERO:d}, {Verdict.STUCK:d})""",
            [start, end],
        )
        found = defaultdict[tuple[int, int], dict[str, float]](dict)
        for station, time, channel, count in rows:
            found[station, int(self._grid.step_at(time))][channel] = count
        return found


def _iso(time: int) -> str:
    return as_time(time).isoformat()


def _clock(time: int) -> str:
    return f"{as_time(time):%Y-%m-%d %H:%M}"


def _silent_since(time: int) -> str:
    return f"The readings that are usual from {_clock(time)} on have not come."
