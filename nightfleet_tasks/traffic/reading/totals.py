"""Finds the columns that are sums of others, so that nothing is counted twice."""

import numpy as np

from nightfleet_core.tables.words import names, words
from nightfleet_core.values import Array

TOTAL_WORDS = frozenset(
    names("total totals sum summe gesamt insgesamt totaal totale 合计 总计 总数")
)
# With fewer distinct rows to spare than this, one column can equal a sum of others by chance.
SPARE_ROWS = 8


def find_totals(labels: list[str], values: Array) -> tuple[dict[int, list[int]], list[int]]:
    """Each total with its parts; and the columns that seem to be totals, but do not add up."""
    totals = _by_value(values)
    spelled = [words(label) for label in labels]
    doubtful = []
    for column, own in enumerate(spelled):
        if column in totals:
            continue
        stem = [word for word in own if word not in TOTAL_WORDS]
        says_total = len(stem) < len(own)
        others = [c for c in range(len(labels)) if c != column and c not in totals]
        parts = [c for c in others if stem and spelled[c][: len(stem)] == stem]
        if says_total and not parts:
            parts = [c for c in others if TOTAL_WORDS.isdisjoint(spelled[c])]
        if len(parts) < (1 if says_total else 2):
            continue
        share = _agreement(values, column, parts)
        if share == 1:
            totals[column] = parts
        elif share > 0.5 or not stem:
            doubtful.append(column)
    return totals, doubtful


def _by_value(values: Array) -> dict[int, list[int]]:
    """Taken from the smallest column up, a total is one that adds no new direction.

    One QR factorisation finds all such columns, however totals nest.
    """
    columns = values.shape[1]
    if columns < 3:
        return {}
    rows = np.linspace(0, len(values) - 1, min(len(values), columns + 1000)).astype(int)
    sample = np.unique(np.nan_to_num(values[rows]), axis=0)
    if len(sample) < columns + SPARE_ROWS:
        return {}
    sums = sample.sum(axis=0)
    order = np.argsort(sums, kind="stable")[np.count_nonzero(sums == 0) :]
    sample = sample[:, order]
    new = np.abs(np.diag(np.linalg.qr(sample, mode="r"))) > 1e-9 * np.linalg.norm(sample, axis=0)
    if new.all():
        return {}
    weights = np.linalg.lstsq(sample[:, new], sample[:, ~new], rcond=None)[0]
    guesses = {
        int(total): order[new][weight > 0.5].tolist()
        for total, weight in zip(order[~new], weights.T, strict=True)
    }
    return {
        total: parts
        for total, parts in guesses.items()
        if len(parts) > 1 and _agreement(values, total, parts) == 1
    }


def _agreement(values: Array, total: int, parts: list[int]) -> float:
    """The share of rows on which the parts add up, of those that can tell."""
    summed = np.nansum(values[:, parts], axis=1)
    equal = np.isclose(values[:, total], summed, rtol=1e-12, atol=1e-6)
    complete = ~np.isnan(values[:, [total, *parts]]).any(axis=1)
    telling = (equal | complete) & (values[:, total] + summed > 0)
    return float(equal[telling].mean()) if telling.any() else 0.0
