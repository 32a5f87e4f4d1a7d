"""Predicts the target of each labelled row that follows a release, and scores that."""

from collections import Counter, defaultdict
from datetime import date

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.guesses import MOST_A_DAY, score_of_classes, score_of_numbers
from nightfleet_core.day.scores import KEPT_DAYS, maker_id, put_scores
from nightfleet_core.day.tables import keep_note, noted
from nightfleet_core.models.served import Served
from nightfleet_core.records import renamings
from nightfleet_core.values import Value
from nightfleet_tasks.series.records import doubts, store
from nightfleet_tasks.series.records.machine import DAY, MICRO, SWITCHES, Machine, as_text
from nightfleet_tasks.series.serving.scoring import Scorer, Uncalibrated
from nightfleet_tasks.series.serving.watching import LOOK_BACK, MOST_NEW, Key
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.training.terms import SeriesTerms

_FEWEST_A_DAY = 24  # of one machine
_ROW = "machine, file, time, turn"
_NEWEST_FIRST = "ORDER BY file DESC, time DESC, turn DESC"


class Seen(Value):
    """The maker in service, and by machine the newest row that it may have learned from."""

    maker: int
    commonest: str  # class, when it came
    machines: dict[str, Key] = {}


def keep_score(db: Database, served: Served, settings: SeriesSettings) -> None:
    columns, target = store.columns(db), settings.target or ""
    if target not in columns:
        target = renamings.former_names(db, "channel").get(target, "")
    if settings.target and target in columns:
        _Keeper(db, served, settings, target).keep()


class _Keeper:
    def __init__(self, db: Database, served: Served, settings: SeriesSettings, target: str) -> None:
        self._db, self._served, self._settings, self._target = db, served, settings, target
        self._column, self._machines = store.columns(db)[target], store.machines(db)
        self._classes = SeriesTerms.of(served.terms).classes

    def keep(self) -> None:
        seen, maker = noted(self._db, Seen), maker_id(self._db, self._served)
        if seen is None or seen.maker != maker:
            seen = Seen(maker=maker, commonest=self._commonest() if self._classes else "")
        marks = {name: seen.machines.get(name) or self._newest(name) for name in self._machines}
        for name, mark in marks.items():
            self._guess(name, mark, seen)
        self._drop_old(marks)
        self._score()
        keep_note(self._db, seen.with_(machines=marks))

    def _commonest(self) -> str:
        query = f"SELECT {self._column} FROM rows WHERE machine = ? {_NEWEST_FIRST} LIMIT ?"
        rows = (self._db.execute(query, [name, self._settings.history]) for name in self._machines)
        counts = Counter(as_text(cell) for its in rows for (cell,) in its)
        return max(self._classes, key=counts.__getitem__)

    def _newest(self, name: str) -> Key:
        """A misdated row must not hide those that are still to come."""
        if store.is_dated(self._db, name):
            ticks = doubts.believed(self._db, name, 1).ticks
            return 0, round(ticks[-1] * MICRO) if len(ticks) else 0, 2**31
        query = f"SELECT file, time, turn FROM rows WHERE machine = ? {_NEWEST_FIRST} LIMIT 1"
        file, time, turn = self._db.execute(query, [name]).fetchone()
        return file, time, turn

    def _due(self, name: str, mark: Key, maker: int) -> dict[int, tuple[Key, str]]:
        """The rows to predict and their days, each under its place from the newest, which is 1."""
        rows = self._db.execute(
            f"""SELECT file, time, turn, iif(file, {store.ARRIVAL} * {DAY}, time / {MICRO} + shift),
                {self._column} NOTNULL AND maker ISNULL
            FROM rows LEFT JOIN guesses USING ({_ROW})
            WHERE machine = ? AND (file, time, turn) > (?, ?, ?)
            {_NEWEST_FIRST} LIMIT {MOST_NEW}""",
            [name, *mark],
        ).fetchall()
        query = "SELECT day, count(*) FROM guesses WHERE machine = ? AND maker = ? GROUP BY day"
        counts = Counter(dict(self._db.execute(query, [name, maker]).fetchall()))
        due, most = {}, max(MOST_A_DAY // len(self._machines), _FEWEST_A_DAY)
        for place, (file, time, turn, seconds, is_new) in reversed([*enumerate(rows, 1)]):
            # Half is held back and given out by the hour, or a fast feed's would all be of 00:00.
            allowed = most if file else most * (1 + seconds % DAY / DAY) / 2
            if is_new and counts[day := str(doubts.as_date(seconds // DAY))] < allowed:
                counts[day] += 1
                due[place] = (file, time, turn), day
        return due

    def _guess(self, name: str, mark: Key, seen: Seen) -> None:
        db, settings = self._db, self._settings
        if not (due := self._due(name, mark, seen.maker)):
            return
        try:
            scorer = Scorer.on_device(db, self._served, settings, name)
        except Uncalibrated:
            return
        machine = doubts.believed(db, name, max(due) + settings.ahead + settings.window + LOOK_BACK)
        if not (places := _places(machine, due)):
            return
        frame, is_labelled = scorer.frame(machine), machine.labels(self._target) != ""
        rows = [
            row for row in places if is_labelled[row] and frame.since_gap[row] >= settings.ahead
        ]
        if not rows:
            return
        said = scorer.predictions(frame, np.array(rows) - settings.ahead)
        rule: float | str = seen.commonest
        if scale := scorer.calibration.target:
            guesses, [rule] = said.tolist(), scale.centres
        else:
            guesses = [self._classes[place] for place in said.argmax(1)]
        db.conn.executemany(
            "INSERT INTO guesses VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                (name, *places[row][0], places[row][1], seen.maker, settings.target, guess, rule)
                for row, guess in zip(rows, guesses, strict=True)
            ],
        )

    def _drop_old(self, marks: dict[str, Key]) -> None:
        query = "SELECT DISTINCT day FROM guesses ORDER BY day DESC LIMIT 1 OFFSET ?"
        if last := self._db.execute(query, [KEPT_DAYS]).fetchone():
            query = f"DELETE FROM guesses WHERE day <= ? RETURNING {_ROW}"
            for name, file, time, turn in self._db.execute(query, last).fetchall():
                if name in marks:
                    marks[name] = max(marks[name], (file, time, turn))

    def _score(self) -> None:
        """All days that are kept, by the labels as they are now."""
        query = "SELECT DISTINCT day FROM guesses WHERE target = ?"
        days = {
            day: defaultdict[tuple[int, bool], list[tuple[object, ...]]](list)
            for (day,) in self._db.execute(query, [self._settings.target])
        }
        for day, maker, guess, rule, label in self._db.execute(
            f"""SELECT day, maker, guess, rule, {self._column} FROM guesses JOIN rows USING ({_ROW})
            WHERE target = ? AND {self._column} NOTNULL""",
            [self._settings.target],
        ):
            is_class = isinstance(rule, str)
            truth = as_text(label) if is_class else SWITCHES.get(str(label).lower(), label)
            if not is_class and isinstance(truth, str):
                continue
            days[day][maker, is_class].append((guess, rule, truth))
        for day, found in days.items():
            scores = {
                ("", maker): (score_of_classes if is_class else score_of_numbers)(*np.array(its).T)
                for (maker, is_class), its in found.items()
            }
            put_scores(self._db, date.fromisoformat(day), scores)


def _places(machine: Machine, due: dict[int, tuple[Key, str]]) -> dict[int, tuple[Key, str]]:
    """The same under their rows of a machine, which lacks those of days that are set aside."""
    if not machine.is_dated:
        return {len(machine) - place: its for place, its in due.items()}
    times, found = np.rint(machine.ticks * MICRO).astype(np.int64), {}
    for (file, time, turn), day in due.values():
        row = int(np.searchsorted(times, time)) + turn
        if row < len(times) and times[row] == time:
            found[row] = (file, time, turn), day
    return found
