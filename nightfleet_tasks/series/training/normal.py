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
from nightfleet_tasks.series.training.windows import Frame, Run, Scale, steps_of, without_spikes

REASONS = (
    "is at an unusual level",
    "is out of line with the other sensors",
    "is out of line with the other sensors",
    "does not follow its forecast",
    "jumps away from its forecast",
    "is noisier than usual, or stuck",
)

_FINEST = 0.01  # of a sensor's spread: smaller differences are never news
_RIDGE = 0.01
_FOLDS, _BLOCKS = 4, 8
_FEWEST = 20  # values, from which a chart gets its limits
_LEAST_POWER = 0.02  # of the usual one, which is how a stuck sensor shows
_LATE = 1.5  # times the longest normal wait for a reading


class Scores(NamedTuple):
    """For each row: its score, and the sensor and the place in `REASONS` that gave it."""

    scores: Array
    sensors: Array
    reasons: Array


class Normal(Value):
    """One machine's normal behaviour. It stays on the device."""

    floors: list[float]  # for each sensor, the least deviation of any chart
    longest_waits: list[float]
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
                _unexplained(values[block], *_moments(np.delete(filled, block, 0)))
                for block in np.array_split(np.arange(len(frame)), _FOLDS)
            ]
        )
        signals, rows = (values, unexplained, errors), settings.smoothing
        limits = [
            _limits(chart, floors) for chart in _charts(*signals, usual, frame.since_gap, rows)
        ]
        means, covariance = _moments(filled)
        return cls(
            floors=floors.tolist(),
            longest_waits=longest.tolist(),
            means=means.tolist(),
            covariance=covariance.round(6).tolist(),
            usual_errors=usual.tolist(),
            centres=[centre.tolist() for centre, _ in limits],
            deviations=[deviation.tolist() for _, deviation in limits],
        )

    def score(self, frame: Frame, run: Run, settings: SeriesSettings) -> Scores:
        """A row's score rests on that row and earlier ones."""
        errors = _errors(frame, run, settings, np.array(self.longest_waits))
        unexplained = _unexplained(frame.values, np.array(self.means), np.array(self.covariance))
        signals, usual = (frame.values, unexplained, errors), np.array(self.usual_errors)
        scores, sensors, reasons = np.zeros(len(frame)), *np.zeros((2, len(frame)), int)
        charts = _charts(*signals, usual, frame.since_gap, settings.smoothing)
        for reason, chart in enumerate(charts):
            deviations = np.array(self.deviations[reason])
            # A mean of fewer rows, as after a gap, strays further by chance.
            far = np.abs(chart.points - self.centres[reason]) * np.sqrt(chart.shares)
            far = np.nan_to_num(far / np.where(deviations > 0, deviations, np.inf))
            is_new = far.max(1) > scores
            sensors[is_new], reasons[is_new] = far.argmax(1)[is_new], reason
            scores = np.maximum(scores, far.max(1))
        return Scores(scores, sensors, reasons)


class _Chart(NamedTuple):
    signal: Array | None  # that its points average; None for the chart of power
    rows: int  # over which they do
    points: Array
    shares: Array  # of those rows that had a value


def _charts(
    values: Array, unexplained: Array, errors: Array, usual: Array, since_gap: Array, rows: int
) -> Iterator[_Chart]:
    """In the order of `REASONS`."""
    for signal, span in ((values, rows), (unexplained, rows), (unexplained, 1), (errors, rows)):
        yield _Chart(signal, span, *trailing_mean(signal, since_gap, span))
    yield _Chart(errors, 1, *trailing_mean(errors, since_gap, 1))
    power, shares = trailing_mean((errors / usual).clip(-100, 100) ** 2, since_gap, rows)
    yield _Chart(None, rows, np.log(power + _LEAST_POWER) / 2, shares)


def _limits(chart: _Chart, floors: Array) -> tuple[Array, Array]:
    """Each sensor's centre and deviation on a chart of normal rows."""
    centres, deviations = np.zeros((2, len(floors)))
    for at, floor in enumerate(floors):
        shares = chart.shares[:, at]
        if len(points := chart.points[shares > 0, at]) < _FEWEST:
            continue
        centres[at] = np.median(points)
        far = np.abs(points - centres[at]) * np.sqrt(shares[shares > 0])
        # The quantile widens the limits of a signal with heavy tails, such as one that switches.
        deviation = max(np.sqrt(np.mean(far**2)), np.quantile(far, 0.99) / 2.576)
        if chart.signal is None:
            deviations[at] = max(deviation, (2 * chart.rows) ** -0.5)
            continue
        signal = chart.signal[~np.isnan(chart.signal[:, at]), at]
        deviation = max(deviation, signal.std() / chart.rows**0.5, floor)
        deviations[at] = deviation / np.sqrt(1 - _slow_share(signal))
    return centres, deviations


def _slow_share(signal: Array) -> float:
    """The share of a signal's variance that lies between long blocks of it.

    Near 1 it wanders or drifts, and the normal rows have not shown how far it will go.
    """
    if len(signal) < _FEWEST or not signal.var():
        return 0.0
    blocks = np.array([block.mean() for block in np.array_split(signal, _BLOCKS)])
    return float(min(np.mean((blocks - signal.mean()) ** 2) / signal.var(), 0.99))


def trailing_mean(signal: Array, since_gap: Array, rows: int) -> tuple[Array, Array]:
    """The mean of the known values among the last rows since a gap, and their share of `rows`."""
    ends = np.arange(1, len(signal) + 1)
    starts = ends - np.minimum(since_gap + 1, rows)

    def total(values: Array) -> Array:
        running = np.vstack([np.zeros(values.shape[1]), values.cumsum(0)])
        return np.asarray(running[ends] - running[starts])

    counts = total(~np.isnan(signal))
    # Cut off, since one huge value would leave a running sum too coarse for all later ones.
    sums = total(np.nan_to_num(signal).clip(-1e6, 1e6))
    return sums / np.where(counts > 0, counts, np.nan), counts / rows


def _errors(frame: Frame, run: Run, settings: SeriesSettings, longest_waits: Array) -> Array:
    """NaN where the window is short, or lacks readings that a normal one has."""
    errors = frame.values - frame.predictions(run, np.arange(len(frame)), steps_of(settings))
    is_late = (np.minimum(frame.waits, settings.window) > _LATE * longest_waits).any(1)
    late, _ = trailing_mean(is_late[:, None].astype(float), frame.since_gap, settings.window)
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


def _moments(filled: Array) -> tuple[Array, Array]:
    return filled.mean(0), np.atleast_2d(np.cov(filled.T))


def _tamed(signal: Array) -> Array:
    return np.column_stack([without_spikes(column) for column in signal.T])


def _mean(signal: Array) -> Array:
    """For each sensor, or NaN where it has too few values."""
    counts = np.count_nonzero(~np.isnan(signal), 0)
    return np.asarray(np.nansum(signal, 0) / np.where(counts >= _FEWEST, counts, np.nan))
