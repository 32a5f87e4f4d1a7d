"""Charts of points on two axes: lines and dots."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

import numpy as np

from nightfleet_core.reports.axes import (
    Axis,
    axis_for,
    card,
    empty_card,
    numbers,
    plane,
    spell,
    value_axis,
)
from nightfleet_core.reports.elements import Dots, Lines
from nightfleet_core.reports.markup import Markup, join, percent, tag
from nightfleet_core.reports.palette import BLOCK, STROKE, Palette, legend_key
from nightfleet_core.values import Array

_MOST_MARKS = 25  # on one line; more would hide it
_MOST_LARGE_DOTS = 80
_MOST_TIPS = 1000
_FINEST = 2  # places to each percent, where a crowd of dots is thinned: about 2 pixels


def draw_lines(chart: Lines, palette: Palette) -> Markup:
    xs = numbers(chart.x)
    series = {name: _along(xs, values) for name, values in chart.series.items()}
    band = [_along(xs, edge) for edge in (chart.band.low, chart.band.high)] if chart.band else []
    everything = np.array([*series.values(), *band])
    if np.isnan(everything).all():
        return empty_card(chart.title)
    x = axis_for(xs, chart.x_ticks, tight=True)
    y = value_axis(everything, chart.y_label, chart.least_span)

    marked = len(xs) <= _MOST_MARKS
    legend, data = palette.legend(series, None if marked else STROKE), []
    if chart.band:
        legend = join(legend, legend_key(chart.band.name, BLOCK, "band"))
        low, high = band
        outlines = (
            _path(np.append(xs[run], xs[run[::-1]]), np.append(low[run], high[run[::-1]]), x, y)
            for run in _runs(low + high)
        )
        data.append(_stretched(outlines, "band"))
    data += [_line(name, xs, ys, x, y, palette) for name, ys in reversed(series.items())]
    if len(xs) <= _MOST_TIPS:
        data += _readings(chart, series, x)
    return card(chart.title, legend, plane(x, y, chart.x_label, chart.y_label, data))


def draw_dots(chart: Dots, palette: Palette) -> Markup:
    given = {name: numbers(points).reshape(len(points), 2) for name, points in chart.series.items()}
    series = {name: points[~np.isnan(points).any(axis=1)] for name, points in given.items()}
    everything = np.concatenate([np.empty((0, 2)), *series.values()])
    if not len(everything):
        return empty_card(chart.title)
    x, y = axis_for(everything[:, 0], chart.x_ticks), axis_for(everything[:, 1], chart.y_ticks)

    def dots(name: str) -> Iterator[Markup]:
        if len(everything) > _MOST_TIPS:
            places = {
                (round(_FINEST * x.across(a)), round(_FINEST * y.down(b))) for a, b in series[name]
            }
            for across, down in sorted(places):
                yield palette.mark(name, across / _FINEST, down / _FINEST, small=True)
            return
        for a, b in series[name]:
            tip = f"{name}\n{_told(chart.x_label, a, chart.x_ticks)}"
            tip += f"\n{_told(chart.y_label, b, chart.y_ticks)}"
            yield palette.mark(
                name, x.across(a), y.down(b), tip, len(everything) > _MOST_LARGE_DOTS
            )

    groups = (tag("g", dots(name), class_=f"marks {palette.colour(name)}") for name in series)
    body = plane(x, y, chart.x_label, chart.y_label, groups)
    return card(chart.title, palette.legend(series), body)


def _along(xs: Array, values: Iterable[float]) -> Array:
    return np.where(np.isnan(xs), np.nan, numbers(list(values)).reshape(xs.shape))


def _runs(values: Array) -> list[Array]:
    """The indices of each stretch without a NaN."""
    known = np.flatnonzero(~np.isnan(values))
    return np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if known.size else []


def _line(name: str, xs: Array, ys: Array, x: Axis, y: Axis, palette: Palette) -> Markup:
    runs = _runs(ys)
    few = len(xs) <= _MOST_MARKS
    marks = (
        palette.mark(name, x.across(xs[index]), y.down(ys[index]), small=not few)
        for run in runs
        if few or len(run) == 1  # a lone point makes no line
        for index in run
    )
    line = _stretched((_path(xs[run], ys[run], x, y) for run in runs), "line")
    return tag("g", line, tag("g", marks, class_="marks solid"), class_=palette.colour(name))


def _path(xs: Array, ys: Array, x: Axis, y: Axis) -> str:
    return "M" + " ".join(f"{x.across(a):.2f},{y.down(b):.2f}" for a, b in zip(xs, ys, strict=True))


def _stretched(paths: Iterable[str], look: str) -> Markup:
    """A path takes no percentages, so it gets a canvas of 100 by 100 that is pulled to size."""
    path = tag("path", d="".join(paths), class_=look)
    return tag("svg", path, viewBox="0 0 100 100", preserveAspectRatio="none")


def _readings(chart: Lines, series: Mapping[str, Array], x: Axis) -> Iterator[Markup]:
    """A strip around each x, whose tooltip gives every value there."""
    xs = numbers(chart.x)
    order = [index for index in np.argsort(xs) if not np.isnan(xs[index])]
    places = np.array([x.across(xs[index]) for index in order])
    edges = [0, *(places[1:] + places[:-1]) / 2, 100]
    for index, (left, right) in zip(order, pairwise(edges), strict=True):
        lines = [_told(chart.x_label, xs[index], chart.x_ticks)]
        lines += [_told(name, ys[index]) for name, ys in series.items() if not np.isnan(ys[index])]
        box = {"x": percent(left), "width": percent(right - left), "height": "100%"}
        yield tag("rect", tag("title", "\n".join(lines)), class_="strip", **box)


def _told(label: str, value: float, ticks: Mapping[float, str] | None = None) -> str:
    return f"{label}: {(ticks or {}).get(value, spell(value))}"
