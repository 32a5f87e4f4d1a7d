"""What surrounds a chart's data: its title, legend, grid and axes.

Places are given in percent and sizes in pixels. So a chart stretches to any width, while its text
and its marks keep their size.
"""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from nightfleet_core.reports.markup import Markup, join, percent, tag
from nightfleet_core.values import Array

_MOST_STEPS = 6
_LARGEST = 1e150  # anything beyond is left out like infinity, so that no span overflows
_ROUNDING = 0.01  # by which shares in percent may add up to over 100
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))

# The least width of a plot in pixels: on a phone, and from page.css's container query upwards.
NARROW, _WIDE = 250, 400

_LABEL_GAP = 7
_MARGIN = 28
_LABEL_HEIGHT = 16
_LONGEST_LABEL = 110
_KEPT_END = 4
_PLOT_HEIGHT = 240
_SCROLLS_ABOVE = 600
_USUAL_GUTTER = 56  # for the labels on the left; a wider one takes from the plot
_ROWS_GUTTER = 130


@dataclass(frozen=True)
class Axis:
    """The range and the ticks of a chart's axis."""

    low: float
    high: float
    ticks: Mapping[float, str]

    def across(self, value: float) -> float:
        """In percent from the left."""
        return 100 * float(value - self.low) / (self.high - self.low)

    def down(self, value: float) -> float:
        """In percent from the top."""
        return 100 - self.across(value)


def numbers(values: ArrayLike) -> Array:
    """The values as floats, with NaN for each that cannot be drawn."""
    array = np.asarray(values, float)
    return np.where(np.abs(array) <= _LARGEST, array, np.nan)


def axis_for(
    values: ArrayLike, ticks: Mapping[float, str] | None = None, *, tight: bool = False
) -> Axis:
    """Holds the values and any given ticks. Unless `tight`, it ends on round ticks."""
    known = np.append(numbers(values), list(ticks or ()))
    known = known[~np.isnan(known)]
    whole = bool((known == known.round()).all())
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    if high - low <= max(1e-9 * abs(high), 1 / _LARGEST):
        room = max(abs(high) / 10, 1 if whole or abs(high) < 1 / _LARGEST else 0)
        low, high = low - room if low or ticks else 0.0, high + room
    if ticks:
        return Axis(low, high, dict(sorted(ticks.items())))

    step = _round_step((high - low) / _MOST_STEPS, whole)
    first, last = round(low / step, 6), round(high / step, 6)
    if tight:
        counts = range(math.ceil(first), math.floor(last) + 1)
    else:
        counts = range(math.floor(first), math.ceil(last) + 1)
        low, high = counts[0] * step, counts[-1] * step
    reach = max(abs(low), abs(high))
    return Axis(
        low, high, {count * step: _tick_text(count * step, step, reach) for count in counts}
    )


def value_axis(values: ArrayLike, label: str, least_span: float = 0) -> Axis:
    """The axis of what a chart measures. One of percentages does not run on beyond 100.

    `least_span` is a share of the values, so that a slight gap looks slight.
    """
    known = numbers(values).ravel()
    low, high = float(np.nanmin(known)), float(np.nanmax(known))
    room = (low + high) / 2 * (1 + np.array([-0.5, 0.5]) * least_span) if least_span else []
    spread = np.append(known, room)
    axis = axis_for(spread)
    if "%" in label and high <= 100 + _ROUNDING < axis.high:
        return axis_for([min(np.nanmin(spread), 90 if low > 100 - _ROUNDING else low), 100])
    return axis


def spell(value: float) -> str:
    """A value as a tooltip gives it."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _round_step(least: float, whole: bool) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))
    return max(step, 1) if whole else step


def _tick_text(value: float, step: float, reach: float) -> str:
    if value == 0:
        return "0"
    if not 1e-4 <= reach < 1e15:
        return f"{value:.11g}"
    for size, prefix in _PREFIXES:
        if reach >= 10_000 and step >= size:
            return f"{value / size:,.0f}{prefix}"
    decimals = max(0, -math.floor(math.log10(step) + 1e-9))
    return f"{value:,.{decimals}f}"


def text_width(text: str) -> float:
    """In pixels, at the size of a tick's label."""
    return sum(12 if unicodedata.east_asian_width(letter) in "WF" else 6.8 for letter in text)


def fits(labels: Sequence[str], width: float) -> bool:
    return len(labels) * (max(map(text_width, labels)) + _LABEL_GAP) <= width


def card(title: str, legend: str, *body: Markup) -> Markup:
    keys = legend and tag("ul", legend, class_="legend")
    return tag("figure", tag("figcaption", title), keys, *body)


def empty_card(title: str) -> Markup:
    return card(title, "", tag("p", "Nothing to show", class_="empty"))


def plane(x: Axis, y: Axis, x_label: str, y_label: str, data: Iterable[Markup]) -> Markup:
    """Data over two axes."""
    places = [y.down(value) for value in y.ticks]
    stride = _stride(places, _LABEL_HEIGHT, _PLOT_HEIGHT)
    ticks = list(zip(places, y.ticks.values(), strict=True))[::stride]
    grid = (tag("line", x2="100%", y1=percent(at), y2=percent(at)) for at, _ in ticks)
    labels = (_label(text, x=-8, y=percent(at)) for at, text in ticks)
    gutter = 12 + max((text_width(_shortened(text)) for _, text in ticks), default=0)
    plot = tag(
        "svg",
        tag("g", grid, class_="grid"),
        tag("g", labels, class_="ticks left"),
        tag("line", x2="100%", y1="100%", y2="100%", class_="axis"),
        data,
        height=_PLOT_HEIGHT,
    )
    return join(
        tag("p", y_label, class_="y-label"),
        tag(
            "div",
            plot,
            _x_axis(x, x_label, gutter),
            class_="plot",
            style=f"margin-left:{gutter:.0f}px",
        ),
    )


def rows(
    categories: Sequence[str],
    height: int,
    x: Axis,
    labels: tuple[str, str],
    data: Iterable[Markup],
) -> Markup:
    """A row of `height` pixels for each category. `labels` name the rows and the values."""
    # Long names often differ only at their ends, so they are cut short in the middle.
    names = (
        tag("li", tag("span", name[:-_KEPT_END]), name[-_KEPT_END:], title=name)
        for name in categories
    )
    scrolls = height * len(categories) > _SCROLLS_ABOVE
    places = (percent(x.across(value)) for value in x.ticks)
    grid = tag("g", (tag("line", x1=at, x2=at, y2="100%") for at in places), class_="grid")
    return join(
        labels[0] and tag("p", labels[0], class_="y-label"),
        tag(
            "div",
            tag("ol", names, style=f"line-height:{height}px"),
            tag("div", tag("svg", grid, data, height=height * len(categories)), class_="plot"),
            tag("p", f"↕ {len(categories):,} rows" if scrolls else "", class_="foot count"),
            tag("div", _x_axis(x, labels[1], _ROWS_GUTTER), class_="plot foot"),
            class_="rows scrolls" if scrolls else "rows",
        ),
    )


def _x_axis(x: Axis, label: str, gutter: float) -> Markup:
    ticks = _x_ticks(x, lost=max(0, gutter - _USUAL_GUTTER))
    return join(
        tag("svg", ticks, class_="ticks below", height=22), tag("p", label, class_="x-label")
    )


def _x_ticks(x: Axis, lost: float) -> Iterator[Markup]:
    """As many labels as fit. Those that fit only a wide chart are hidden in a narrow one."""
    places, texts = [x.across(value) for value in x.ticks], list(x.ticks.values())
    widths = [text_width(_shortened(text)) + _LABEL_GAP for text in texts]
    anchors = list(map(_anchor, places, widths))
    room = max(widths, default=0) * (1.5 if any(anchors) else 1)
    wide = _stride(places, room, _WIDE - lost)
    narrow = wide * math.ceil(_stride(places, room, NARROW - lost) / wide)
    for index in range(0, len(places), wide):
        shown, at = "roomy" if index % narrow else None, percent(places[index])
        yield _label(texts[index], x=at, y=16, class_=shown, text_anchor=anchors[index])


def _anchor(at: float, width: float) -> str | None:
    """A long label near an end turns inwards, or it would leave the card."""
    if width / 2 - min(at, 100 - at) / 100 * NARROW <= _MARGIN:
        return None
    return "start" if at < 50 else "end"


def _stride(places: Sequence[float], size: float, length: float) -> int:
    """The least n at which every nth label is clear of the next."""
    needed = size * 100 / length
    for stride in range(1, len(places)):
        shown = places[::stride]
        if all(abs(after - before) >= needed for before, after in pairwise(shown)):
            return stride
    return max(len(places), 1)


def _label(text: str, **attributes: object) -> Markup:
    short = _shortened(text)
    return tag("text", short, "" if short == text else tag("title", text), **attributes)


def _shortened(text: str) -> str:
    if text_width(text) <= _LONGEST_LABEL:
        return text
    kept = text[:16]
    while text_width(kept + "…") > _LONGEST_LABEL:
        kept = kept[:-1]
    return kept + "…"
