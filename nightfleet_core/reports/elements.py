"""What a report is made of. Every string is plain text; `html.render` escapes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nightfleet_core.reports.markup import Markup


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    text: str


@dataclass(frozen=True)
class Headlines:
    """A few large figures, each under its label."""

    figures: Mapping[str, str]


@dataclass(frozen=True)
class Table:
    """A table of text, under a header."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Bars:
    """A chart with a group of bars for each category. A NaN leaves its bar out."""

    title: str
    categories: Sequence[str]
    series: Mapping[str, Sequence[float]]
    x_label: str
    y_label: str
    stacked: bool = False


@dataclass(frozen=True)
class Marks:
    """A chart with a row for each category and a mark for each series, for close values."""

    title: str
    categories: Sequence[str]
    series: Mapping[str, Sequence[float]]
    x_label: str


@dataclass(frozen=True)
class Band:
    """A shaded range behind the lines of a chart."""

    name: str
    low: Sequence[float]
    high: Sequence[float]


@dataclass(frozen=True)
class Lines:
    """A line chart. A NaN breaks its line."""

    title: str
    x: Sequence[float]
    series: Mapping[str, Sequence[float]]
    x_label: str
    y_label: str
    x_ticks: Mapping[float, str] | None = None
    band: Band | None = None
    least_span: float = 0  # of the y axis, as a share of the values, so that a slight gap looks so


@dataclass(frozen=True)
class Dots:
    """A scatter chart."""

    title: str
    series: Mapping[str, Sequence[tuple[float, float]]]
    x_label: str
    y_label: str
    x_ticks: Mapping[float, str] | None = None
    y_ticks: Mapping[float, str] | None = None


@dataclass(frozen=True)
class Heatmap:
    """A grid of cells, each shaded by its value."""

    title: str
    values: Sequence[Sequence[float]]  # rows from the top
    x_label: str
    y_label: str
    scale: tuple[float, float]  # the values of the lightest and the darkest colour
    scale_label: str
    dividers: Sequence[int] = ()  # a line is drawn before each of these rows and columns
    names: Sequence[str] = ()  # of the rows, and of the columns of a square grid


Chart = Bars | Marks | Lines | Dots | Heatmap
Element = Markup | Text | Headlines | Table | Chart


@dataclass(frozen=True)
class Section:
    """A titled part of a report. Charts in a row stand side by side on a wide screen."""

    title: str
    parts: Sequence[Element]


def in_percent(share: float) -> str:
    """A share as a table shows it, with a dash for NaN."""
    return "-" if math.isnan(share) else f"{share:.1%}"
