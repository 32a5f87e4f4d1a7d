"""Sets sections on one page, which needs no script and no other file."""

import re
from collections.abc import Iterator, Sequence
from importlib import resources
from itertools import groupby, zip_longest

from nightfleet_core.reports.category_charts import draw_bars, draw_marks
from nightfleet_core.reports.elements import (
    Bars,
    Chart,
    Dots,
    Element,
    Headlines,
    Heatmap,
    Lines,
    Marks,
    Section,
    Table,
    Text,
)
from nightfleet_core.reports.heatmap import draw_heatmap
from nightfleet_core.reports.markup import Markup, join, tag
from nightfleet_core.reports.palette import Palette, shapes
from nightfleet_core.reports.point_charts import draw_dots, draw_lines

_META = Markup(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
)
_FIGURE = re.compile(r"[-+−±<>≈]?\s?\.?\d.{0,30}|[-–—]?|n/a")
_SENTENCE = 50  # characters, from which a cell leaves a phone no room for its row


def render(
    title: str, subtitle: str, sections: Sequence[Section], notice: str | None = None
) -> str:
    """`notice` is a banner that no reader can miss, such as "Synthetic data"."""
    style = Markup(base_style())
    header = tag(
        "header",
        tag("p", "nightfleet", class_="brand"),
        tag("h1", title),
        tag("p", subtitle, class_="subtitle"),
        tag("p", notice, class_="notice", role="note") if notice else "",
    )
    page = tag(
        "html",
        tag("head", _META, tag("title", title), tag("style", style)),
        tag("body", shapes(), header, tag("main", draw_sections(sections))),
        lang="en",
    )
    # A name from a file or a command line may hold half a character, which cannot be saved.
    return f"<!doctype html>\n{page}\n".encode(errors="replace").decode()


def base_style() -> str:
    return resources.files(__package__).joinpath("page.css").read_text("utf-8")


def draw_sections(sections: Sequence[Section]) -> list[Markup]:
    palette = _palette_for([part for section in sections for part in section.parts])
    return [tag("section", tag("h2", it.title), _parts(it.parts, palette)) for it in sections]


def draw_parts(parts: Sequence[Element]) -> Markup:
    """For a page that has sections of its own."""
    return join(_parts(parts, _palette_for(parts)))


def _palette_for(parts: Sequence[Element]) -> Palette:
    return Palette(part.series for part in parts if isinstance(part, Bars | Marks | Lines | Dots))


def _parts(elements: Sequence[Element], palette: Palette) -> Iterator[Markup]:
    for charts, parts in groupby(elements, lambda part: isinstance(part, Chart)):
        drawn = [_part(part, palette) for part in parts]
        yield from [tag("div", drawn, class_="charts")] if charts else drawn


def _part(part: Element, palette: Palette) -> Markup:
    match part:
        case Markup():
            return part
        case Text():
            return tag("p", part.text, class_="prose")
        case Headlines():
            pairs = part.figures.items()
            tiles = (tag("div", tag("dt", label), tag("dd", figure)) for label, figure in pairs)
            return tag("dl", tiles, class_="headlines")
        case Table():
            return _table(part)
        case Bars():
            return draw_bars(part, palette)
        case Marks():
            return draw_marks(part, palette)
        case Lines():
            return draw_lines(part, palette)
        case Dots():
            return draw_dots(part, palette)
        case Heatmap():
            return draw_heatmap(part)


def _table(table: Table) -> Markup:
    # The first column names its row. Of the others, those that hold only figures align right.
    worded = {0} | {
        column
        for row in table.rows
        for column, cell in enumerate(row)
        if not _FIGURE.fullmatch(cell)
    }

    has_sentences = any(len(cell) >= _SENTENCE for row in table.rows for cell in row[1:])
    labels = table.header if has_sentences else [None] * len(table.header)

    def row_of(kind: str, cells: Sequence[str]) -> Markup:
        looks = (None if column in worded else "figure" for column in range(len(cells)))
        columns = zip_longest(cells, looks, labels[: len(cells)])
        return tag("tr", (tag(kind, a, class_=b, data_label=c) for a, b, c in columns))

    head = tag("thead", row_of("th", table.header))
    body = tag("tbody", (row_of("td", row) for row in table.rows))
    whole = tag("table", head, body, class_="sentences" if has_sentences else None)
    return tag("div", whole, class_="table", tabindex=0)  # to scroll by keys
