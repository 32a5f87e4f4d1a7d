"""A device's scorecard: for each day and release, sums over forecasts whose truth has arrived."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import NamedTuple, Self

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.tables import has_tables
from nightfleet_core.models.served import Served
from nightfleet_core.protocol.messages import Tally
from nightfleet_core.values import Array, Json, Value

KEPT_DAYS = 35  # of forecasts, which is how far back a correction is scored again
FLEET = "fleet"  # the model of a release whose metadata names no other


class Score(Value):
    """Sums over some forecasts, and over the simple rule's for the same values. Scores add up."""

    values: int = 0  # numbers that were forecast
    error: float = 0  # absolute
    baseline_error: float = 0
    predicted: float = 0
    baseline_predicted: float = 0
    actual: float = 0
    intervals: int = 0
    covered: int = 0
    choices: int = 0  # of a slot or a class
    right: int = 0
    baseline_right: int = 0
    times: int = 0  # of day, which are right to within half an hour
    right_times: int = 0
    baseline_right_times: int = 0
    reminders: int = 0
    right_reminders: int = 0
    # A case is what errs by itself, such as a resident's day, or one step of all stations.
    cases: int = 0
    loss: float = 0
    baseline_loss: float = 0
    squared_gaps: float = 0  # between a case's two losses

    @classmethod
    def of_numbers(cls, predicted: Array, baseline: Array, actual: Array) -> Self:
        predicted, baseline, actual = np.array([predicted, baseline, actual], np.float64)
        return cls(
            values=actual.size,
            error=np.abs(predicted - actual).sum(),
            baseline_error=np.abs(baseline - actual).sum(),
            predicted=predicted.sum(),
            baseline_predicted=baseline.sum(),
            actual=actual.sum(),
        )

    @classmethod
    def of_choices(cls, is_right: Array, baseline_is_right: Array) -> Self:
        right, baseline_right = int(is_right.sum()), int(baseline_is_right.sum())
        return cls(choices=is_right.size, right=right, baseline_right=baseline_right)

    @classmethod
    def of_cases(cls, losses: Array, baseline_losses: Array) -> Self:
        ours, theirs = np.array([losses, baseline_losses], np.float64)
        squares = np.square(ours - theirs).sum()
        return cls(
            cases=ours.size, loss=ours.sum(), baseline_loss=theirs.sum(), squared_gaps=squares
        )

    def __add__(self, other: "Score") -> Self:
        return self.with_(**{name: its + getattr(other, name) for name, its in self})

    @property
    def excess(self) -> Tally:
        """The loss less the simple rule's, case by case, as `gate.verdict_on` takes it."""
        total = self.loss - self.baseline_loss
        return Tally(count=self.cases, total=total, squares=self.squared_gaps)

    def figures(self) -> Json:
        """Means and shares. One that does not apply is None."""

        def share(part: float, whole: float) -> float | None:
            return part / whole if whole else None

        return {
            "values": self.values,
            "mae": share(self.error, self.values),
            "baseline_mae": share(self.baseline_error, self.values),
            "bias": share(self.predicted - self.actual, abs(self.actual)),
            "baseline_bias": share(self.baseline_predicted - self.actual, abs(self.actual)),
            "coverage": share(self.covered, self.intervals),
            "choices": self.choices,
            "accuracy": share(self.right, self.choices),
            "baseline_accuracy": share(self.baseline_right, self.choices),
            "time_accuracy": share(self.right_times, self.times),
            "baseline_time_accuracy": share(self.baseline_right_times, self.times),
            "reminders": self.reminders,
            "right_reminders": self.right_reminders,
            "loss": share(self.loss, self.cases),
            "baseline_loss": share(self.baseline_loss, self.cases),
        }


def total_of(scores: Iterable[Score]) -> Score:
    return sum(scores, Score())


class Maker(NamedTuple):
    """What made a forecast."""

    job: str
    release: int
    model: str  # `FLEET`, or what the device served in its place: `Served.metadata["model"]`


def maker_id(db: Database, served: Served) -> int:
    """The number under which a task keeps the maker of its forecasts."""
    described = served.metadata
    maker = Maker(described.get("job", ""), served.release, described.get("model", FLEET))
    query = "SELECT id FROM _makers WHERE (job, release, model) = (?, ?, ?)"
    if row := db.execute(query, maker).fetchone():
        return int(row[0])
    [(id_,)] = db.execute(
        "INSERT INTO _makers VALUES (NULL, ?, ?, ?) RETURNING id", maker
    ).fetchall()
    return int(id_)


class DayScore(NamedTuple):
    """How one maker's forecasts for one day have turned out so far."""

    date: date
    maker: Maker
    parts: dict[str, Score]  # such as by village
    is_outdated: bool  # its records have changed, and its forecasts are no longer kept

    @property
    def score(self) -> Score:
        return total_of(self.parts.values())


def recent_scores(db: Database, days: int) -> list[DayScore]:
    """Of the newest days that have any, the oldest first. A day has one for each maker."""
    if not has_tables(db):
        return []
    rows = db.execute(
        """SELECT day, job, release, model, part, sums, is_outdated
        FROM _scores JOIN _makers ON id = maker
        WHERE day IN (SELECT DISTINCT day FROM _scores ORDER BY day DESC LIMIT ?)
        ORDER BY day, maker, length(part), part""",
        [days],
    )
    found: dict[tuple[str, Maker], DayScore] = {}
    for day, *made_by, part, sums, is_outdated in rows:
        maker = Maker(*made_by)
        blank = DayScore(date.fromisoformat(day), maker, {}, bool(is_outdated))
        found.setdefault((day, maker), blank).parts[part] = Score.model_validate_json(sums)
    return list(found.values())


def put_scores(
    db: Database, day: date, scores: Mapping[tuple[str, int], Score], part: str | None = None
) -> None:
    """Put these, by part and `maker_id`, in place of a day's scores, or of those of one part."""
    db.conn.execute(
        "DELETE FROM _scores WHERE day = ?1 AND (?2 ISNULL OR part = ?2)", [str(day), part]
    )
    rows = [
        (str(day), *key, score.model_dump_json(exclude_defaults=True))
        for key, score in scores.items()
        if score.values or score.cases
    ]
    db.conn.executemany("INSERT INTO _scores VALUES (?, ?, ?, ?, 0)", rows)


def mark_outdated(db: Database, day: date, part: str | None = None) -> None:
    db.conn.execute(
        "UPDATE _scores SET is_outdated = 1 WHERE day = ?1 AND (?2 ISNULL OR part = ?2)",
        [str(day), part],
    )
