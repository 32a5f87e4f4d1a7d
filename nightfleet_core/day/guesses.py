"""Scores labelled records that arrive after a release, beside the simple rule.

What the release makes of each record is kept, and is scored against the label as it is now.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.scores import KEPT_DAYS, Score, maker_id, put_scores
from nightfleet_core.day.tables import keep_note, noted
from nightfleet_core.models.served import Served
from nightfleet_core.records import imports
from nightfleet_core.records.arrivals import with_arrival
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.values import Array, Value

MOST_A_DAY = 1000  # a larger import is sampled, since each record costs an answer

_UNMET = "first >= ? AND day NOTNULL AND key NOT IN (SELECT key FROM guesses)"


def score_of_classes(guess: Array, rule: Array, truth: Array) -> Score:
    """A wrong class is a loss of 1."""
    is_right, rule_is_right = guess == truth, rule == truth
    return Score.of_choices(is_right, rule_is_right) + Score.of_cases(~is_right, ~rule_is_right)


def score_of_numbers(guess: Array, rule: Array, truth: Array) -> Score:
    """The loss is the absolute error. What is no finite number is left out."""
    numbers = np.array([guess, rule, truth], np.float64)
    guess, rule, truth = numbers[:, np.isfinite(numbers).all(0)]
    errors = np.abs(guess - truth), np.abs(rule - truth)
    return Score.of_numbers(guess, rule, truth) + Score.of_cases(*errors)


def create_table(db: Database) -> None:
    """What a release and the simple rule made of a record. One that was seen has no maker."""
    db.execute(
        """CREATE TABLE IF NOT EXISTS guesses (
            key INTEGER PRIMARY KEY, day TEXT NOT NULL, maker INTEGER, guess TEXT, rule TEXT)"""
    )


def tidy(db: Database, held: Sourced) -> None:
    """Guesses and scores go with their records. A day that has some left is scored again."""
    if db["guesses"].exists():
        kept = f"SELECT key FROM {held.table} UNION ALL SELECT key FROM {held.versions}"
        gone = f"FROM guesses WHERE key NOT IN ({kept})"
        arrived = f"SELECT day FROM {with_arrival(held)} WHERE day NOTNULL"
        db.conn.execute(
            f"DELETE FROM _scores WHERE day IN (SELECT day {gone}) OR day NOT IN ({arrived})"
        )
        db.conn.execute(f"DELETE {gone}")


class Keeping(Value):
    """The maker in service, and the first import that may bring records which it has not seen."""

    maker: int
    since: int
    rule: str  # what the simple rule said when it came
    scored: dict[str, str] = {}  # by day, how its records stood when it was last scored


class Guess(NamedTuple):
    """What a release and the simple rule made of one record, each as text."""

    key: int
    guess: str
    rule: str


class Guesser(ABC):
    """Keeps the scorecard of a task whose records lie in one table, by a hash named `key`."""

    held: Sourced
    usable = "1"  # a condition on that table
    most_a_day, at_once = MOST_A_DAY, 16

    def __init__(self, db: Database, served: Served) -> None:
        self.db, self.served = db, served

    @abstractmethod
    def rule(self) -> str:
        """What the simple rule says of any record, from those that are held now."""

    @abstractmethod
    def guess(self, keys: Sequence[int]) -> Sequence[str]:
        """What the release makes of each of these records."""

    @abstractmethod
    def score(self, guesses: Sequence[Guess]) -> Score:
        """Against the labels that these records have now."""

    def accepted(self) -> int:
        """How many records that were set aside have been taken in."""
        return 0

    def keep_score(self) -> bool:
        """For `Task.keep_score`."""
        db = self.db
        create_table(db)
        keeping, maker = noted(db, Keeping), maker_id(db, self.served)
        if keeping is None or keeping.maker != maker:
            keeping = self._begin(maker)
        if not (is_left := self._guess_new(keeping)):
            keeping = self._score_days(self._drop_old(keeping))
        keep_note(db, keeping)
        return is_left

    def _begin(self, maker: int) -> Keeping:
        """A feed's import goes on all day, so the records that it has already are noted as seen."""
        query = """SELECT min(id) FROM _imports WHERE substr(time, 1, 10) = (
            SELECT substr(time, 1, 10) FROM _imports ORDER BY id DESC LIMIT 1)"""
        since = self.db.execute(query).fetchone()[0] or 0
        self.db.execute("DELETE FROM guesses WHERE maker ISNULL")
        self.db.execute(
            f"""INSERT INTO guesses (key, day)
            SELECT key, day FROM {with_arrival(self.held)} WHERE {_UNMET}""",
            [since],
        )
        return Keeping(maker=maker, since=since, rule=self.rule())

    def _guess_new(self, keeping: Keeping) -> bool:
        """A record with a negative origin corrects one that the release may have learned from."""
        query = "SELECT day, count(*) FROM guesses WHERE maker = ? GROUP BY day"
        counts = dict(self.db.execute(query, [keeping.maker]).fetchall())
        full = [day for day, count in counts.items() if count >= self.most_a_day]
        # Keys are hashes, so the first of them are a fair sample.
        found = self.db.execute(
            f"""SELECT key, day FROM {with_arrival(self.held)}
            WHERE {_UNMET} AND origin > 0 AND {self.usable}
            AND day NOT IN ({", ".join("?" * len(full))}) ORDER BY key LIMIT {self.at_once}""",
            [keeping.since, *full],
        ).fetchall()
        new = {}
        for key, day in found:
            counts[day] = counts.get(day, 0) + 1
            if counts[day] <= self.most_a_day:
                new[key] = day
        said = zip(new.items(), self.guess([*new]) if new else (), strict=True)
        rows = [(key, day, keeping.maker, guess, keeping.rule) for (key, day), guess in said]
        self.db.conn.executemany("INSERT INTO guesses VALUES (?, ?, ?, ?, ?)", rows)
        return len(found) == self.at_once

    def _drop_old(self, keeping: Keeping) -> Keeping:
        """By the order of imports, which no wrong clock can change."""
        query = """SELECT day, max(first) FROM _origins WHERE day IN (SELECT day FROM guesses)
            GROUP BY day ORDER BY 2 DESC LIMIT -1 OFFSET ?"""
        for day, last in self.db.execute(query, [KEPT_DAYS]).fetchall():
            self.db.execute("DELETE FROM guesses WHERE day = ?", [day])
            keeping = keeping.with_(since=max(keeping.since, last + 1))
        return keeping

    def _score_days(self, keeping: Keeping) -> Keeping:
        """Only those whose records may have changed, since a task may read each in full."""
        db, present = self.db, f"{self.held.table} USING (key)"
        changes = f"{sum(imports.corrections(db).values())} {self.accepted()}"
        rows = db.execute(
            f"""SELECT day, count(origin), total(origin), day IN (SELECT day FROM _scores)
            FROM guesses LEFT JOIN {present} WHERE maker NOTNULL GROUP BY day"""
        ).fetchall()
        states = {day: f"{count} {origins} {changes}" for day, count, origins, _ in rows}
        query = f"""SELECT maker, key, guess, rule FROM guesses JOIN {present}
            WHERE day = ? AND maker NOTNULL AND {self.usable}"""
        for day, *_, has_scores in rows:
            if not has_scores or states[day] != keeping.scored.get(day):
                by_maker = dict[int, list[Guess]]()
                for maker, *guess in db.execute(query, [day]).fetchall():
                    by_maker.setdefault(maker, []).append(Guess(*guess))
                scores = {("", maker): self.score(its) for maker, its in by_maker.items()}
                put_scores(db, date.fromisoformat(day), scores)
        return keeping.with_(scored=states)
