"""What a device is asked by day, and how it answers."""

import numpy as np
from pydantic import Field
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.models.served import Served
from nightfleet_core.task import Answer, Question
from nightfleet_core.values import Value
from nightfleet_tasks.series.records import doubts, store
from nightfleet_tasks.series.serving.scoring import Scorer, Uncalibrated
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.training.normal import REASONS

_LOOK_BACK = 1000  # rows, for the start of an alarm and the usual step


class SeriesQuestion(Question):
    """Asks about the newest row of each machine."""

    machine: str | None = Field(None, description="only this machine")


class Reading(Value):
    """What a release makes of one machine's newest row."""

    machine: str
    time: str | None = None  # of that row, on the site's clock
    why_not: str | None = None  # then it has neither a score nor a prediction
    missing: tuple[str, ...] = ()  # sensors that the machine has, but not in the last window
    is_provisional: bool = False  # no night has learned this machine's levels yet
    # Without a target:
    score: float | None = None
    alarm: bool | None = None
    sensor: str | None = None  # that gave the score
    reason: str | None = None  # of an alarm
    since: str | None = None  # the first row of this alarm
    # With one:
    prediction: float | str | None = None
    probabilities: dict[str, float] | None = None

    def in_words(self, target: str | None) -> str:
        if self.why_not:
            said = f"no answer. {self.why_not}"
        elif self.alarm:
            since = f" since {self.since}" if self.since else ""
            said = f"alarm{since}, score {self.score:.1f}: {self.sensor} {self.reason}."
        elif self.score is not None:
            said = f"normal, score {self.score:.1f}."
        elif self.probabilities:
            said = f"{target} is {self.prediction} ({max(self.probabilities.values()):.0%})."
        else:
            said = f"{target} is {self.prediction:.6g}."
        said += f" Missing: {', '.join(self.missing)}." if self.missing else ""
        said += " No night has learned its levels yet." if self.is_provisional else ""
        return f"{self.machine or 'Newest row'}{f' at {self.time}' if self.time else ''}: {said}"


class SeriesAnswer(Answer):
    """A reading for each machine that was asked about."""

    machines: list[Reading]
    alarm: bool | None = None  # whether any of them has one; None with a target
    threshold: float | None = None
    target: str | None = None
    ahead: int = 0  # rows, by which the target lies after the newest

    def in_words(self) -> str:
        target = f"in {self.ahead} rows, {self.target}" if self.ahead else self.target
        lines = [each.in_words(target) for each in self.machines]
        limit = f", with alarms above a score of {self.threshold:g}" if self.threshold else ""
        return "\n".join([*lines, f"Release {self.release}{limit}."])


def answer(
    db: Database, served: Served, settings: SeriesSettings, question: SeriesQuestion
) -> SeriesAnswer:
    if question.machine is not None:
        store.check_held(db, question.machine)
    if not (readings := newest_readings(db, served, settings, question.machine)):
        raise Refusal(
            "This device has no sensor rows. Add some: nightfleet agent ingest series FILE"
        )
    found = SeriesAnswer(release=served.release, machines=readings)
    if settings.target:
        return found.with_(target=settings.target, ahead=settings.ahead)
    return found.with_(alarm=any(each.alarm for each in readings), threshold=settings.threshold)


def newest_readings(
    db: Database, served: Served, settings: SeriesSettings, only: str | None = None
) -> list[Reading]:
    """Score the newest window of each machine on a device. It changes nothing."""
    readings = []
    for name in store.machines(db) if only is None else [only]:
        try:
            readings.append(_newest(db, Scorer.on_device(db, served, settings, name), name))
        except Uncalibrated as why:
            readings.append(Reading(machine=name, why_not=str(why)))
    return readings


def _newest(db: Database, scorer: Scorer, name: str) -> Reading:
    settings, terms = scorer.settings, scorer.terms
    machine = doubts.believed(db, name, _LOOK_BACK + settings.window + settings.smoothing)
    if not len(machine):
        raise Uncalibrated("All its rows are set aside. See `nightfleet agent doubts`.")
    frame = scorer.frame(machine)
    is_silent = np.isnan(frame.values[-min(settings.window, frame.since_gap[-1] + 1) :]).all(0)
    missing = np.array(terms.sensors)[is_silent & scorer.calibration.scale.is_known]
    reading = Reading(
        machine=name,
        time=machine.time_of(-1),
        missing=tuple(missing.tolist()),
        is_provisional=scorer.is_provisional,
    )
    if is_silent.all():
        return reading.with_(why_not="Its newest rows have none of the release's sensors.")
    if settings.target:
        [said] = scorer.predictions(frame, np.array([len(frame) - 1]))
        if not terms.classes:
            return reading.with_(prediction=float(said))
        chances = dict(zip(terms.classes, said.tolist(), strict=True))
        return reading.with_(prediction=terms.classes[said.argmax()], probabilities=chances)
    scores, sensors, reasons = scorer.scores(frame)
    reading = reading.with_(score=float(scores[-1]), sensor=terms.sensors[sensors[-1]], alarm=False)
    if scores[-1] <= settings.threshold:
        return reading
    first = int(np.flatnonzero(scores <= settings.threshold).max(initial=-1)) + 1
    return reading.with_(alarm=True, reason=REASONS[reasons[-1]], since=machine.time_of(first))
