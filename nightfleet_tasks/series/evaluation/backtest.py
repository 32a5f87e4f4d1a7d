"""Each test row's score or prediction, beside its label and a simple rule's answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nightfleet_core.study import TrainedFleet
from nightfleet_core.values import Array
from nightfleet_tasks.series.records.machine import Machine, Records
from nightfleet_tasks.series.serving.scoring import Scorer
from nightfleet_tasks.series.training.control_charts import trailing_mean

RULE_LIMIT = 3  # deviations


@dataclass(frozen=True)
class Tested:
    """One machine's test rows. Without a target `said` is the score, and `truth` 1, 0 or NaN."""

    name: str
    device: str  # as the file has it
    rows: Array
    said: Array
    rule: Array  # what the simple rule says
    truth: Array


@dataclass(frozen=True)
class SeriesBacktest:
    """One method's results on every machine that it can judge."""

    trained: TrainedFleet[Records]
    machines: Sequence[Tested]
    classes: Sequence[str]
    untested: Sequence[str]  # a sentence for each machine that it cannot


def tested(machine: Machine, first: int, scorer: Scorer, labels: str | None) -> Tested:
    """The test starts at the row `first`. Without a target, `labels` is the column of faults."""
    settings, frame = scorer.settings, scorer.frame(machine)
    rows = np.arange(first, len(machine))
    if settings.target is None:
        said, truth = scorer.scores(frame).scores, np.sign(np.abs(machine.numbers(labels or "")))
        means, _ = trailing_mean(frame.values, frame.since_gap, settings.smoothing)
        rule = np.nan_to_num(np.abs(means)).max(1)
        return Tested(
            machine.name, machine.device, machine.rows[rows], said[rows], rule[rows], truth[rows]
        )
    # Just after a gap, the last window before it is the newest that lies far enough back.
    ends = np.maximum(rows - settings.ahead, 0)
    said = scorer.predictions(frame, ends)
    if classes := scorer.terms.classes:
        said, truth = np.array(classes, object)[said.argmax(1)], machine.labels(settings.target)
        names, counts = np.unique(truth[:first][truth[:first] != ""], return_counts=True)
        usual, is_known = names[counts.argmax()] if len(names) else classes[0], truth != ""
    else:
        assert scorer.calibration.target is not None
        truth = machine.numbers(settings.target)
        usual, is_known = scorer.calibration.target.centres[0], ~np.isnan(truth)
    rule = np.full(len(rows), usual, truth.dtype)
    if settings.ahead:
        rule = np.where(is_known[ends], truth[ends], rule)
    return Tested(machine.name, machine.device, machine.rows[rows], said, rule, truth[rows])


def detection(alarms: Array, truth: Array) -> dict[str, float]:
    """Row by row, over the rows that have a label. False alarms are a share of the normal ones."""
    hits, false = np.sum(alarms & (truth == 1)), np.sum(alarms & (truth == 0))
    faults, normal = np.sum(truth == 1), np.sum(truth == 0)
    return {
        "f1": _share(2 * hits, hits + false + faults) if faults else np.nan,
        "false_alarms": _share(false, normal),
        "missed": _share(faults - hits, faults),
        "alarms": float(alarms.mean()),
    }


def classification(said: Array, truth: Array) -> dict[str, float]:
    recalls = [np.mean(said[truth == name] == name) for name in set(truth) - {""}]
    return {
        "accuracy": _share(np.sum(said == truth), np.sum(truth != "")),
        "balanced_accuracy": _share(sum(recalls), len(recalls)),
    }


def regression(said: Array, truth: Array) -> dict[str, float]:
    errors = (said - truth)[~np.isnan(truth)]
    return {
        "mae": _share(np.abs(errors).sum(), len(errors)),
        "rmse": _share(errors @ errors, len(errors)) ** 0.5,
    }


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan
