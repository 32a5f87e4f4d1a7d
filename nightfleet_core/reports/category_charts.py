"""Charts of values by category: bars and marks."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nightfleet_core.reports.axes import (
    NARROW,
    Axis,
    card,
    empty_card,
    fits,
    numbers,
    plane,
    rows,
    spell,
    value_axis,
)
from nightfleet_core.reports.elements import Bars, Marks
from nightfleet_core.reports.markup import Markup, percent, tag
from nightfleet_core.reports.palette import BLOCK, Palette
from nightfleet_core.values import Array

_FILLED = 0.74  # of a category's room; the rest parts it from its neighbours
_MOST_COLUMNS = 48
_ROW_HEIGHT = 24
_BAR_HEIGHT = 11


class _Bar(NamedTuple):
    start: float  # along the categories, each of which is 1 long
    thickness: float
    low: float
    high: float
    colour: str
    tip: str


def draw_bars(chart: Bars, palette: Palette) -> Markup:
    bars = list(_bars(chart, palette))
    if not bars:
        return empty_card(chart.title)
    values = value_axis([0, *(end for bar in bars for end in (bar.low, bar.high))], chart.y_label)
    middles = {index + 0.5: name for index, name in enumerate(chart.categories)}
    places = Axis(0, len(middles), middles)
    if _suit_columns(chart.categories):
        columns = (_column(bar, places, values) for bar in bars)
        body = plane(places, values, chart.x_label, chart.y_label, columns)
    else:
        lanes = 1 if chart.stacked else len(chart.series)
        height = max(_ROW_HEIGHT, round(lanes * _BAR_HEIGHT / _FILLED))
        beams = (_beam(bar, places, values) for bar in bars)
        body = rows(chart.categories, height, values, (chart.x_label, chart.y_label), beams)
    return card(chart.title, palette.legend(chart.series, BLOCK), body)


def draw_marks(chart: Marks, palette: Palette) -> Markup:
    table = _table(chart)
    if np.isnan(table).all():
        return empty_card(chart.title)
    x, places = value_axis(table, chart.x_label), Axis(0, len(chart.categories), {})
    spans, groups = [], []
    for index, row in enumerate(table.T):
        if not np.isnan(row).all():
            left, right = (percent(x.across(end)) for end in (np.nanmin(row), np.nanmax(row)))
            y = percent(places.across(index + 0.5))
            spans.append(tag("line", x1=left, x2=right, y1=y, y2=y, class_="span"))
    for name, values in zip(chart.series, table, strict=True):
        marks = (
            palette.mark(name, x.across(value), places.across(index + 0.5), tip)
            for index, value, tip in _present(chart, name, values)
        )
        groups.append(tag("g", marks, class_=f"marks {palette.colour(name)}"))
    # The first series is the one that matters most, so it lies on top.
    body = rows(chart.categories, _ROW_HEIGHT, x, ("", chart.x_label), [*spans, *groups[::-1]])
    return card(chart.title, palette.legend(chart.series), body)


def _table(chart: Bars | Marks) -> Array:
    """A row for each series."""
    shape = (len(chart.series), len(chart.categories))
    return numbers(list(chart.series.values())).reshape(shape)


def _present(chart: Bars | Marks, name: str, values: Array) -> Iterator[tuple[int, float, str]]:
    for index, value in enumerate(values.tolist()):
        if not np.isnan(value):
            yield index, value, f"{chart.categories[index]}\n{name}: {spell(value)}"


def _bars(chart: Bars, palette: Palette) -> Iterator[_Bar]:
    reached: dict[tuple[int, bool], float] = {}  # each stack grows up and down from 0
    for lane, (name, values) in enumerate(zip(chart.series, _table(chart), strict=True)):
        thickness = _FILLED if chart.stacked else _FILLED / len(chart.series)
        for index, value, tip in _present(chart, name, values):
            start, base = index + (1 - _FILLED) / 2, 0.0
            if chart.stacked:
                base = reached.get((index, value < 0), 0.0)
                reached[index, value < 0] = base + value
            else:
                start += lane * thickness
            low, high = sorted((base, base + value))
            yield _Bar(start, thickness, low, high, palette.colour(name), tip)


def _suit_columns(categories: Sequence[str]) -> bool:
    """Every name must show, in a row if need be. Numbers such as hours may skip some."""
    counted = all(re.fullmatch(r"[\d:.]{1,5}", name) for name in categories)
    return fits(categories, NARROW) or (counted and len(categories) <= _MOST_COLUMNS)


def _column(bar: _Bar, places: Axis, values: Axis) -> Markup:
    top, height = values.down(bar.high), values.across(bar.high) - values.across(bar.low)
    return _rectangle(bar, places.across(bar.start), top, places.across(bar.thickness), height)


def _beam(bar: _Bar, places: Axis, values: Axis) -> Markup:
    left, width = values.across(bar.low), values.across(bar.high) - values.across(bar.low)
    return _rectangle(bar, left, places.across(bar.start), width, places.across(bar.thickness))


def _rectangle(bar: _Bar, *box: float) -> Markup:
    x, y, width, height = map(percent, box)
    tip, classes = tag("title", bar.tip), f"bar {bar.colour}"
    return tag("rect", tip, x=x, y=y, width=width, height=height, class_=classes)
