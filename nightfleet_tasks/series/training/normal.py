"""What is normal for one machine, and how far a row is from it.

Each sensor is watched through three signals: its level, what the other sensors of that row leave
unexplained of it, and the error of the network's forecast. Each signal has control charts, whose
limits come from the machine's normal rows. A score is the largest distance on any chart, in
deviations. No label is used.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nightfleet_core.values import Array, Value
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.training.control_charts import (
    FEWEST_POINTS,
    charts_of,
    limits_of,
    trailing_mean,
)
from nightfleet_tasks.series.training.windows import (
    FARTHEST,
    Frame,
    Run,
    Scale,
    steps_of,
    without_spikes,
)

REASONS = (
    "is at an unusual level",
    "is out of line with the other sensors",
    "is out of line with the other sensors",
    "does not follow its forecast",
    "jumps away from its forecast",
    "is noisier than usual",
    "is stuck",
)

_FINEST = 0.01  # of a sensor's spread: smaller differences are never news
_RIDGE = 0.01
_FOLDS = 4
_NEWEST, _LEEWAY = 3, 2  # a mean counts for at most twice that of its three newest rows
_LONGEST_REST = 100  # equal readings in a row, beyond which a sensor cannot be called stuck
_LATE = 1.5  # times the longest normal wait for a reading


class Scores(NamedTuple):
    """For each row: its score, and the sensor and the place in `REASONS` that gave it."""

    scores: Array
    sensors: Array
    reasons: Array


class Normal(Value):
    """One machine's normal behaviour. It stays on the device."""

    longest_waits: list[float]  # for a reading of each sensor, in usual steps
    longest_rests: list[int]  # of equal readings; 0 if it may rest for any time
    means: list[float]
    covariance: list[list[float]]
    usual_errors: list[float]
    centres: list[list[float]]  # for each chart and sensor
    deviations: list[list[float]]  # 0 where the normal rows gave no limit

    @classmethod
    def of(
        cls, frame: Frame, scale: Scale, run: Run, settings: SeriesSettings, unseen_from: int
    ) -> "Normal":
        """The network has not trained on the rows from `unseen_from` on."""
        floors = np.maximum(np.array(scale.grains) / np.maximum(scale.spreads, 1e-300), _FINEST)
        waits = np.minimum(frame.waits[frame.since_gap > 0], settings.window)
        longest = np.quantile(np.vstack([waits, np.ones(len(floors))]), 0.995, 0).clip(1)
        errors = _tamed(_errors(frame, run, settings, longest))
        # It errs less on the rows that it has learned than it will on new ones.
        seen, unseen = (_mean(part**2) ** 0.5 for part in np.split(errors, [unseen_from]))
        errors[:unseen_from] *= np.fmax(unseen / np.fmax(seen, floors), 1)
        usual = np.fmax(_mean(errors**2) ** 0.5, floors)

        values, filled = _tamed(frame.values), _tamed(frame.filled.astype(float))
        # Sensors that drift side by side seem related. Blocks that the fit has not seen show it up.
        unexplained = np.vstack(
            [
                _unexplained(values[block], *_moments(np.delete(filled, block, 0), floors))
                for block in np.array_split(np.arange(len(frame)), _FOLDS)
            ]
        )
        signals, rows = (values, unexplained, errors), settings.smoothing
        limits = [
            limits_of(chart, floors) for chart in charts_of(*signals, usual, frame.since_gap, rows)
        ]
        means, covariance = _moments(filled, floors)
        rests = _rests(frame).max(0) + 1
        return cls(
            longest_waits=longest.tolist(),
            longest_rests=(rests * (rests <= min(_LONGEST_REST, len(frame) / 10))).tolist(),
            means=means.tolist(),
            covariance=covariance.round(6).tolist(),
            usual_errors=usual.tolist(),
            centres=[centre.tolist() for centre, _ in limits],
            deviations=[deviation.tolist() for _, deviation in limits],
        )

    def score(self, frame: Frame, run: Run, settings: SeriesSettings) -> Scores:
        """A row's score rests on that row and earlier ones."""
        scores, sensors, reasons = np.zeros(len(frame)), *np.zeros((2, len(frame)), int)
        for reason, far in enumerate(self._distances(frame, run, settings)):
            is_new = far.max(1) > scores
            sensors[is_new], reasons[is_new] = far.argmax(1)[is_new], reason
            scores = np.maximum(scores, far.max(1))
        return Scores(scores, sensors, reasons)

    def _distances(self, frame: Frame, run: Run, settings: SeriesSettings) -> Iterator[Array]:
        """For each of `REASONS`, by row and sensor."""
        errors = _errors(frame, run, settings, np.array(self.longest_waits))
        unexplained = _unexplained(frame.values, np.array(self.means), np.array(self.covariance))
        given = frame.values, unexplained, errors, np.array(self.usual_errors), frame.since_gap
        charts = charts_of(*given, settings.smoothing)
        newest = charts_of(*given, min(_NEWEST, settings.smoothing))
        for chart, now, centres, deviations in zip(
            charts, newest, np.array(self.centres), np.array(self.deviations), strict=True
        ):
            far, far_now = chart.beyond(chart.points, centres), now.beyond(now.points, centres)
            # So an alarm ends with its fault, and not only when the mean has forgotten it.
            far = np.fmin(far, _LEEWAY * far_now)
            # A mean of fewer rows, as after a gap, strays further by chance.
            far *= np.sqrt(chart.shares) / np.where(deviations > 0, deviations, np.inf)
            yield np.nan_to_num(np.where(chart.shares > 0, far, 0))
        longest = np.array(self.longest_rests)
        yield _rests(frame) / np.where(longest > 0, longest, np.inf)


def _rests(frame: Frame) -> Array:
    """How many readings in a row have repeated the one before them."""
    is_known = ~np.isnan(frame.values)
    is_same = np.diff(frame.filled, axis=0, prepend=np.nan) == 0
    is_same &= (frame.since_gap[:, None] > 0) & (np.abs(frame.filled) < FARTHEST)
    repeats = (is_same & is_known).cumsum(0)
    return np.asarray((repeats - np.maximum.accumulate(repeats * ~is_same)) * is_known)


def _errors(frame: Frame, run: Run, settings: SeriesSettings, longest_waits: Array) -> Array:
    """NaN where the window is short, or lacks readings that a normal one has."""
    errors = frame.values - frame.predictions(run, np.arange(len(frame)), steps_of(settings))
    is_late = (np.minimum(frame.waits, settings.window) > _LATE * longest_waits).any(1)
    late, _ = trailing_mean(np.reshape(is_late, (-1, 1)) * 1.0, frame.since_gap, settings.window)
    errors[(late[:, 0] > 0) | (frame.since_gap < settings.window)] = np.nan
    return np.asarray(errors)


def _unexplained(values: Array, means: Array, covariance: Array) -> Array:
    """Each value less its regression on the others of its row, in deviations of that difference."""
    found, known = np.full(values.shape, np.nan), ~np.isnan(values)
    _, kinds, sizes = np.unique(np.packbits(known, 1), False, True, True, axis=0)
    for rows in np.split(np.argsort(kinds.ravel(), kind="stable"), sizes.cumsum()[:-1]):
        if len(at := np.flatnonzero(known[rows[0]])) > 1:
            precision = np.linalg.inv(covariance[np.ix_(at, at)] + _RIDGE * np.eye(len(at)))
            weights = precision / np.sqrt(precision.diagonal())
            found[np.ix_(rows, at)] = (values[np.ix_(rows, at)] - means[at]) @ weights
    return found


def _moments(filled: Array, floors: Array) -> tuple[Array, Array]:
    """With the noise of each sensor's resolution, which a quiet one may not have shown."""
    return filled.mean(0), np.cov(filled.T) + np.diag(floors**2)


def _tamed(signal: Array) -> Array:
    return np.column_stack([without_spikes(column) for column in signal.T])


def _mean(signal: Array) -> Array:
    """For each sensor, or NaN where it has too few values."""
    counts = np.count_nonzero(~np.isnan(signal), 0)
    return np.asarray(np.nansum(signal, 0) / np.where(counts >= FEWEST_POINTS, counts, np.nan))
