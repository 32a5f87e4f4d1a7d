"""What surrounds a chart's data: its title, legend, grid and axes.

Places are given in percent and sizes in pixels. So a chart stretches to any width, while its text
and its marks keep their size.
"""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from nightfleet_core.pages.markup import Markup, join, percent, tag
from nightfleet_core.pages.scales import Scale

# The least width of a plot in pixels: on a phone, and from page.css's container query upwards.
NARROW, _WIDE = 250, 400

_LABEL_GAP = 7
_LABEL_HEIGHT = 16
_LONGEST_LABEL = 110
_PLOT_HEIGHT = 240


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


def plane(x: Scale, y: Scale, x_label: str, y_label: str, data: Iterable[Markup]) -> Markup:
    """Data over two axes."""
    places = [y.down(value) for value in y.ticks]
    stride = _stride(places, [_LABEL_HEIGHT] * len(places), _PLOT_HEIGHT)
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
        tag("div", plot, _x_axis(x, x_label), class_="plot", style=f"margin-left:{gutter:.0f}px"),
    )


def rows(
    categories: Sequence[str],
    height: int,
    x: Scale,
    labels: tuple[str, str],
    data: Iterable[Markup],
) -> Markup:
    """A row of `height` pixels for each category. `labels` name the rows and the values."""
    names = (tag("li", name, title=name) for name in categories)
    places = (percent(x.across(value)) for value in x.ticks)
    grid = tag("g", (tag("line", x1=at, x2=at, y2="100%") for at in places), class_="grid")
    return join(
        labels[0] and tag("p", labels[0], class_="y-label"),
        tag(
            "div",
            tag("ol", names, style=f"line-height:{height}px"),
            tag("div", tag("svg", grid, data, height=height * len(categories)), class_="plot"),
            tag("div", class_="foot"),
            tag("div", _x_axis(x, labels[1], crowded=True), class_="plot foot"),
            class_="rows",
        ),
    )


def _x_axis(x: Scale, label: str, crowded: bool = False) -> Markup:
    ticks = tag("svg", _x_ticks(x, 0.7 if crowded else 1), class_="ticks below", height=22)
    return join(ticks, tag("p", label, class_="x-label"))


def _x_ticks(x: Scale, room: float) -> Iterator[Markup]:
    """As many labels as fit. Those that fit only a wide chart are hidden in a narrow one."""
    places = [x.across(value) for value in x.ticks]
    widths = [text_width(_shortened(text)) + _LABEL_GAP for text in x.ticks.values()]
    wide = _stride(places, widths, room * _WIDE)
    narrow = wide * math.ceil(_stride(places, widths, room * NARROW) / wide)
    for index, (at, text, width) in enumerate(zip(places, x.ticks.values(), widths, strict=True)):
        if index % wide == 0:
            # A long label at an end turns inwards, or it would leave the card.
            overhang = width / 2 - min(at, 100 - at) / 100 * NARROW
            anchor = None if overhang < 28 else "start" if at < 50 else "end"
            shown = "roomy" if index % narrow else None
            yield _label(text, x=percent(at), y=16, class_=shown, text_anchor=anchor)


def _stride(places: Sequence[float], sizes: Sequence[float], length: float) -> int:
    """The least n at which every nth label is clear of the next."""
    needed = max(sizes, default=0) * 100 / length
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
