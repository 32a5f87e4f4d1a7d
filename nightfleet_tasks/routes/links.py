"""A network that is given as a table of links, each with its minutes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nightfleet_core.tables.cells import identifier, needed_identifier
from nightfleet_core.tables.column_names import names, words
from nightfleet_core.tables.notes import quoted
from nightfleet_core.tables.numbers import Numbers
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.table import RowChunk, Table
from nightfleet_tasks.routes.network import IN, OUT, Link, Network, Node, Walk, new_graph
from nightfleet_tasks.traffic.records.reading.columns import ROLES as COUNTER_ROLES
from nightfleet_tasks.traffic.records.reading.links import yes_or_no

if TYPE_CHECKING:
    from networkx import DiGraph

MOST_LINKS = 50_000
LONGEST_MINUTES, TOP_SPEED = 600, 1000

_ROLES = {
    "from": COUNTER_ROLES["from"],
    "to": COUNTER_ROLES["to"],
    "minutes": names("minutes minute mins min travel_minutes duration_minutes 分钟"),
    "line": names("line line_name route road 线路"),
    "one_way": names("one_way oneway 单向"),
    "speed": names("speed free_speed free_flow_speed speed_limit 限速"),
    "sensor": names("sensor sensor_id detector detector_id"),
}


class LinkNetwork(Network):
    """Its graph is the same on every day."""

    def __init__(self, links: Iterable[Link], change_minutes: float) -> None:
        """Each link runs one way."""
        self._graph = graph = new_graph()
        self.names, self.notes, self._sensors = {}, [], set[str | None]()
        for link in links:
            graph.add_edge(("on", link.line, link.start), ("on", link.line, link.end), way=link)
            self._sensors.add(link.sensor)
            for station in (link.start, link.end):
                self.names[station] = station
                aboard, step = ("on", link.line, station), Walk(station, station)
                graph.add_edges_from([((IN, station), aboard), (aboard, (OUT, station))], way=step)
        for station in self.names:
            graph.add_edge(
                (OUT, station), (IN, station), way=Walk(station, station, change_minutes)
            )

    def find(self, name: str) -> str | None:
        return name if name in self.names or name in self._sensors else None

    def graph(self, day: date) -> "DiGraph[Node]":
        return self._graph


def read_links(path: Path, options: ReadOptions, change_minutes: float) -> LinkNetwork:
    """A link runs both ways, unless it is marked as one way or the way back has its own row."""
    table = Table(path, options, _ROLES)
    given, back = dict[tuple[str, str, str], Link](), dict[tuple[str, str, str], Link]()
    for count, (line, link, is_one_way) in enumerate(_rows(table), 1):
        if count > MOST_LINKS:
            raise table.refusal(
                f"it has more than {MOST_LINKS:,} links. Cut it to the site's area."
            )
        if given.setdefault((link.start, link.end, link.line), link) != link:
            raise table.refusal(
                f"line {line} gives the link from {quoted(link.start)} to {quoted(link.end)} "
                "again, with other values. Keep one row, or name each one's line."
            )
        if not is_one_way:
            back[link.end, link.start, link.line] = replace(link, start=link.end, end=link.start)
    network = LinkNetwork((back | given).values(), change_minutes)
    told = ("Left out, as column", "Columns not used")
    network.notes = [
        f"{path.name}: {its}" for its in table.notes.sentences() if its.startswith(told)
    ]
    return network


def _rows(table: Table) -> Iterator[tuple[int, Link, bool]]:
    columns = {role: table.find(role) for role in _ROLES}
    start, end, minutes = (_needed(table, role) for role in ("from", "to", "minutes"))
    if {"s", "sec", "seconds", "h", "hours"} & {*words(table.names[minutes])}:
        raise table.refusal(f"the column {table.listed([minutes])} is not in minutes. Convert it.")
    table.note_columns({role: [column] for role, column in columns.items()})
    measured = [minutes] if columns["speed"] is None else [minutes, columns["speed"]]
    reader = Numbers(table, measured)

    def texts(chunk: RowChunk, role: str) -> list[str]:
        if (column := columns[role]) is None:
            return [""] * len(chunk.lines)
        return table.convert(chunk, column, _flag if role == "one_way" else identifier, "")

    for chunk in table.chunks():
        starts, ends = (table.convert(chunk, each, needed_identifier, "") for each in (start, end))
        lines, sensors, one_way = (texts(chunk, role) for role in ("line", "sensor", "one_way"))
        numbers = reader.read(chunk)
        for row in np.flatnonzero(chunk.kept).tolist():
            length, speed = np.append(numbers[row], np.nan)[:2].tolist()
            if not 0 <= length <= LONGEST_MINUTES:
                table.reject(
                    chunk, row, minutes, f"which is not from 0 to {LONGEST_MINUTES} minutes"
                )
            elif speed <= 0 or speed > TOP_SPEED:
                table.reject(chunk, row, measured[1], f"which is not above 0 and up to {TOP_SPEED}")
            elif starts[row] != ends[row]:
                known = None if np.isnan(speed) else speed
                link = Link(starts[row], ends[row], lines[row], length, known, sensors[row] or None)
                yield int(chunk.lines[row]), link, bool(one_way[row])


def _needed(table: Table, role: str) -> int:
    if (column := table.find(role)) is None:
        raise table.missing(role, role if role == "minutes" else f"{role}_station")
    return column


def _flag(cell: str) -> str:
    return "yes" if yes_or_no(cell) else ""
