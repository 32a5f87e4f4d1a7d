"""Control charts: a signal's recent mean, against limits that its normal rows give."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nightfleet_core.values import Array

FEWEST_POINTS = 20  # from which a chart gets its limits

_BLOCKS = 8


class Chart(NamedTuple):
    """One statistic, by row and sensor."""

    signal: Array | None  # that its points average; None for the chart of power
    rows: int  # over which they do
    points: Array
    shares: Array  # of those rows that had a value

    def beyond(self, points: Array, centres: Array) -> Array:
        """Less power than usual is no fault."""
        return (points - centres).clip(0) if self.signal is None else np.abs(points - centres)


def charts_of(
    values: Array, unexplained: Array, errors: Array, usual: Array, since_gap: Array, rows: int
) -> Iterator[Chart]:
    """In the order of `normal.REASONS`. `usual` is the size of each sensor's normal error."""
    for signal, span in ((values, rows), (unexplained, rows), (unexplained, 1), (errors, rows)):
        yield Chart(signal, span, *trailing_mean(signal, since_gap, span))
    yield Chart(errors, 1, *trailing_mean(errors, since_gap, 1))
    power, shares = trailing_mean((errors / usual).clip(-100, 100) ** 2, since_gap, rows)
    # A mean of squares has a long tail, and its cube root is about normal (Wilson and Hilferty).
    yield Chart(None, rows, np.cbrt(power), shares)


def limits_of(chart: Chart, floors: Array) -> tuple[Array, Array]:
    """Each sensor's centre and deviation on a chart of normal rows."""
    centres, deviations = np.zeros((2, len(floors)))
    for at, floor in enumerate(floors):
        shares = chart.shares[:, at]
        if len(points := chart.points[shares > 0, at]) < FEWEST_POINTS:
            continue
        centres[at] = max(np.median(points), 1) if chart.signal is None else np.median(points)
        far = chart.beyond(points, centres[at]) * np.sqrt(shares[shares > 0])
        # The quantile widens the limits of a signal with heavy tails, such as one that switches.
        deviation = max(np.sqrt(np.mean(far**2)), np.quantile(far, 0.99) / 2.576)
        if chart.signal is None:
            deviations[at] = max(deviation, (2 / 9 / chart.rows) ** 0.5)
            continue
        signal = chart.signal[~np.isnan(chart.signal[:, at]), at]
        deviation = max(deviation, signal.std() / chart.rows**0.5, floor)
        deviations[at] = deviation / np.sqrt(1 - _slow_share(signal))
    return centres, deviations


def _slow_share(signal: Array) -> float:
    """The share of a signal's variance that lies between long blocks of it.

    Near 1 it wanders or drifts, and the normal rows have not shown how far it will go.
    """
    if len(signal) < FEWEST_POINTS or not signal.var():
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
