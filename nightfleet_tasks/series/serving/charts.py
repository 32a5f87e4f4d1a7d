"""Draws a machine's scores or predictions, row by row."""

from collections.abc import Mapping

import numpy as np

from nightfleet_core.reports.elements import Band, Lines
from nightfleet_core.values import Array

_MOST_POINTS = 400
_HIGHEST = 4  # thresholds; a score of thousands would flatten the rest


def score_chart(
    title: str, rows: Array, scores: Array, threshold: float, faults: Array | None = None
) -> Lines:
    """Each point is the highest score of its rows, so that no short alarm is lost."""
    top, starts = _HIGHEST * threshold, _starts(len(rows))
    highest = np.maximum.reduceat(scores, starts).clip(max=top)
    band = None
    if faults is not None and faults.any():
        high = top * np.maximum.reduceat(faults.astype(float), starts)
        band = Band("labelled as a fault", [0.0] * len(starts), high.tolist())
    series = {"score": highest.tolist(), "threshold": [threshold] * len(starts)}
    return Lines(title, rows[starts].tolist(), series, "row", f"score, up to {top:g}", band=band)


def value_chart(title: str, rows: Array, series: Mapping[str, Array], label: str) -> Lines:
    """The newest rows, each as it is."""
    shown = {name: values[-_MOST_POINTS:].tolist() for name, values in series.items()}
    return Lines(title, rows[-_MOST_POINTS:].tolist(), shown, "row", label)


def _starts(count: int) -> Array:
    return np.arange(0, count, -(-count // _MOST_POINTS))
