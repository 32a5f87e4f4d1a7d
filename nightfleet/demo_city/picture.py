"""The page on which the demo shows a resident's route on the city's map."""

import math
from collections.abc import Iterable, Iterator

from nightfleet.demo_city.city import LINES, POSITIONS
from nightfleet_core.reports.elements import Headlines, Section, Table, Text
from nightfleet_core.reports.html import render
from nightfleet_core.reports.markup import Markup, tag
from nightfleet_core.reports.palette import STROKE, legend_key
from nightfleet_tasks.routes.questions import Route, RouteAnswer

_STOP, _MARGIN = 42, 250  # pixels from one stop to the next, and from the centre to the edge
_LARGEST = 17  # the radius of the busiest station
_DOT = tag("circle", cx=7, cy=7, r=6)


def page(answer: RouteAnswer, busy: dict[str, float]) -> str:
    """`busy` holds each station's forecast for the wished time."""
    best, routes = answer.best, [answer.best, *answer.alternatives]
    plain = next((each for each in routes if each.merit == "plain"), best)
    figures = {
        "Likely to leave": f"{answer.wished:%H:%M}",
        "Advised to leave": f"{best.leave:%H:%M}",
        "Minutes, door to door": f"{best.minutes:.0f}",
        "Less crowding": f"{best.crowding_saved or 0:.0%}",
    }
    header = ["route", "lines", "leave", "arrive", "minutes saved", "crowding saved"]
    return render(
        f"From {answer.origin} to {answer.destination}",
        f"Household {answer.household}, {answer.wished:%A %Y-%m-%d}",
        [
            Section(
                "The advice", [Text(answer.advice), Headlines(figures), _map(best, plain, busy)]
            ),
            Section("The choices", [Table(header, [*map(_row, routes)])]),
        ],
        "Synthetic data: the city, its residents and its counts are made up.",
    )


def _row(route: Route) -> list[str]:
    return [
        route.merit,
        ", ".join(leg.line or "walk" for leg in route.legs),
        f"{route.leave:%H:%M}",
        f"{route.arrive:%H:%M}",
        f"{round(route.minutes_saved)}",
        f"{route.crowding_saved or 0:.0%}",
    ]


def _map(best: Route, plain: Route, busy: dict[str, float]) -> Markup:
    most = max(busy.values(), default=0) or 1
    crowds = (_dot(name, _LARGEST * math.sqrt(its / most)) for name, its in busy.items())
    drawing = tag(
        "svg",
        tag("g", crowds, class_="c1 pale"),
        tag("g", (_path(its, 2) for its in LINES.values()), class_="c6 pale"),
        tag("g", (_path(leg.stations, 7) for leg in best.legs), class_="c0"),
        tag("g", (_path(leg.stations, 3, "2 7") for leg in plain.legs), class_="c5"),
        tag("g", (_dot(name, 3) for name in POSITIONS), class_="c6"),
        tag("g", _labels(best), style="fill: var(--ink); font-size: 14px; font-weight: 600"),
        viewBox=f"{-_MARGIN} {-_MARGIN} {2 * _MARGIN} {2 * _MARGIN}",
        role="img",
        aria_label="The advised route and the plain one, on the city's network",
        style="max-width: 560px; margin: auto",
    )
    keys = [
        legend_key(f"advised, at {best.leave:%H:%M}", STROKE, "c0"),
        legend_key(f"plain quickest, at {plain.leave:%H:%M}", STROKE, "c5"),
        legend_key("people forecast at the likely time", _DOT, "c1 pale"),
    ]
    return tag("figure", tag("figcaption", "The route"), tag("ul", keys, class_="legend"), drawing)


def _labels(route: Route) -> Iterator[Markup]:
    last = route.legs[-1]
    for name, time in [*((leg.start, leg.leave) for leg in route.legs), (last.end, last.arrive)]:
        x, y = _point(name)
        yield _dot(name, 6)
        if abs(x) > _MARGIN - 2 * _STOP:  # at the map's edge, the label stands above its station
            yield tag("text", name, x=x, y=y - 34, text_anchor="middle")
            yield tag("text", f"{time:%H:%M}", x=x, y=y - 18, text_anchor="middle")
        else:
            yield tag("text", f"{name}, {time:%H:%M}", x=x + 14, y=y - 14)


def _point(station: str) -> tuple[int, int]:
    east, north = POSITIONS[station]
    return round(_STOP * east), round(-_STOP * north)


def _dot(station: str, radius: float) -> Markup:
    x, y = _point(station)
    return tag("circle", tag("title", station), cx=x, cy=y, r=round(radius, 1))


def _path(stations: Iterable[str], width: int, dashes: str | None = None) -> Markup:
    points = " ".join(f"{x},{y}" for x, y in map(_point, stations))
    look = {"stroke_width": width, "stroke_dasharray": dashes, "stroke_linecap": "round"}
    return tag("polyline", points=points, fill="none", stroke="currentColor", **look)
