"""What a report is made of. Every string is plain text; `html.render` escapes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nightfleet_core.reports.markup import Markup


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Headlines:
    """A few large figures, each under its label."""

    figures: Mapping[str, str]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Bars:
    """A group of bars for each category. A NaN leaves its bar out."""

    title: str
    categories: Sequence[str]
    series: Mapping[str, Sequence[float]]
    x_label: str
    y_label: str
    stacked: bool = False


@dataclass(frozen=True)
class Marks:
    """A row for each category, and on it a mark for each series: for values that lie close."""

    title: str
    categories: Sequence[str]
    series: Mapping[str, Sequence[float]]
    x_label: str


@dataclass(frozen=True)
class Band:
    name: str
    low: Sequence[float]
    high: Sequence[float]


@dataclass(frozen=True)
class Lines:
    """A NaN breaks its line."""

    title: str
    x: Sequence[float]
    series: Mapping[str, Sequence[float]]
    x_label: str
    y_label: str
    x_ticks: Mapping[float, str] | None = None
    band: Band | None = None


@dataclass(frozen=True)
class Dots:
    title: str
    series: Mapping[str, Sequence[tuple[float, float]]]
    x_label: str
    y_label: str
    x_ticks: Mapping[float, str] | None = None
    y_ticks: Mapping[float, str] | None = None


@dataclass(frozen=True)
class Heatmap:
    title: str
    values: Sequence[Sequence[float]]  # rows from the top
    x_label: str
    y_label: str
    scale: tuple[float, float]  # the values of the lightest and the darkest colour
    scale_label: str
    dividers: Sequence[int] = ()  # a line is drawn before each of these rows and columns


Chart = Bars | Marks | Lines | Dots | Heatmap
Element = Markup | Text | Headlines | Table | Chart


@dataclass(frozen=True)
class Section:
    """Charts that follow each other stand side by side where the screen is wide enough."""

    title: str
    parts: Sequence[Element]


def percent(share: float) -> str:
    """A share as a table shows it, with a dash for NaN."""
    return "-" if math.isnan(share) else f"{share:.1%}"
