"""A robust ridge regression that gives nothing unless it helps on days that it has not seen."""

import numpy as np

from nightfleet_core.values import Array

_FOLDS = 5
_PENALTIES = 0.3, 3.0, 30.0, 300.0  # in days of evidence that there is no effect
_REWEIGHINGS = 2


def fit_if_it_helps(
    table: Array, targets: Array, weights: Array, days: Array, sureness: float
) -> Array:
    """(features, series), for targets and weights that are (rows, series).

    Errors of one day go together, so whole days are left out, and a day counts once in the test.
    The gain must exceed zero by `sureness` standard errors.
    """
    none = np.zeros((table.shape[1], targets.shape[1]))
    rows = table.any(axis=1) & weights.any(axis=1)
    distinct, day = np.unique(days[rows], return_inverse=True)
    if distinct.size < 2:
        return none
    table, weights = table[rows].astype(np.float64), weights[rows]
    targets = np.where(weights > 0, targets[rows], 0)
    # All series share the rows' weights, so one system of equations serves them all.
    plain = (weights / np.maximum(weights.mean(axis=0), 1e-9)).mean(axis=1)
    heed = _robust(table, targets, plain, distinct.size)
    unit = _one_day(table, heed, distinct.size)

    folds = [day % _FOLDS == fold for fold in range(min(_FOLDS, distinct.size))]
    grams = [(table[its].T * heed[its]) @ table[its] for its in folds]
    moments = [(table[its].T * heed[its]) @ targets[its] for its in folds]
    gram, moment = np.sum(grams, axis=0), np.sum(moments, axis=0)
    fitted, best = none, np.zeros(targets.shape[1])
    for penalty in _PENALTIES:
        left = targets.copy()
        for its, own_gram, own_moment in zip(folds, grams, moments, strict=True):
            left[its] -= table[its] @ np.linalg.solve(
                gram - own_gram + penalty * unit, moment - own_moment
            )
        firsts = np.flatnonzero(np.diff(day, prepend=-1))
        gains = np.add.reduceat(weights * (np.abs(targets) - np.abs(left)), firsts)
        error = gains.std(axis=0, ddof=1) / np.sqrt(distinct.size)
        sure = gains.mean(axis=0) - sureness * error
        fitted = np.where(sure > best, np.linalg.solve(gram + penalty * unit, moment), fitted)
        best = np.maximum(best, sure)
    return fitted


def _one_day(table: Array, heed: Array, days: int) -> Array:
    """A penalty as strong as an average day's evidence."""
    return np.asarray(np.eye(table.shape[1]) * (heed @ (table**2).max(axis=1)) / days)


def _robust(table: Array, targets: Array, plain: Array, days: int) -> Array:
    """Huber's weights: a row that is far from the fit counts as if it were nearer."""
    heed = plain
    for _ in range(_REWEIGHINGS):
        gram = (table.T * heed) @ table + _one_day(table, heed, days)
        far = np.abs(targets - table @ np.linalg.solve(gram, (table.T * heed) @ targets)).mean(
            axis=1
        )
        heed = plain / np.maximum(far / max(float(np.median(far)), 1e-6), 1)
    return heed
