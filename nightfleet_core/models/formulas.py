"""Counts that depend on a model's free axes, written as sums of products: `49*batch*units+3`."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

Terms = Mapping[tuple[str, ...], float]  # the factor of each product of axes

UNITS_OF = "units_of_"  # and a number: the axis of all prunable layers that are so wide when whole


def spelled(terms: Terms) -> str:
    products = (
        "*".join([str(round(factor))] * (factor != 1 or not axes) + list(axes))
        for axes, factor in terms.items()
        if round(factor)
    )
    return "+".join(products) or "0"


def value_of(formula: int | str, lengths: Mapping[str, Any]) -> Any:
    """Lengths may be numbers, or torch's stand-ins for free ones."""
    if isinstance(formula, int):
        return formula
    if formula in lengths:
        return lengths[formula]
    return sum(
        factor * math.prod(lengths[axis] for axis in axes) for axes, factor in _terms(formula)
    )


def axes_in(formulas: Iterable[int | str]) -> list[str]:
    named = (each for each in formulas if isinstance(each, str))
    return sorted({axis for formula in named for axes, _ in _terms(formula) for axis in axes})


@lru_cache(maxsize=1024)
def _terms(formula: str) -> list[tuple[list[str], int]]:
    products = [term.split("*") for term in formula.split("+")]
    return [
        (factors[1:], int(factors[0])) if factors[0].lstrip("-").isdecimal() else (factors, 1)
        for factors in products
    ]
