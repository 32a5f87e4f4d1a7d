"""Tells a file of links between stations from one of counts, and reads it."""

from collections.abc import Iterator

from nightfleet_core.tables.cells import BadCell, needed_identifier
from nightfleet_core.tables.column_names import clean
from nightfleet_core.tables.dates import is_numeric_stamp
from nightfleet_core.tables.table import Table
from nightfleet_core.tables.time_columns import dated_columns

_SAYS = {
    "": None,
    **dict.fromkeys(("1", "yes", "y", "true", "x", "是"), True),
    **dict.fromkeys(("0", "no", "n", "false", "否"), False),
}


def link_columns(table: Table) -> list[int]:
    """The two ends, or none if the table is not one of links."""
    source, target = table.find("from"), table.find("to")
    # `from` and `to` can be times too.
    times = {*table.named("time"), *table.named("date"), *dated_columns(table)}
    if (source is None and target is None) or times - {source} or table.given("time"):
        return []
    if source in dated_columns(table):
        return []
    if source is None or target is None:
        raise table.missing("from" if source is None else "to")
    cells = table.sample(source)
    # Five digits alone are more often a station's id than a spreadsheet's day.
    if (
        source in times
        and all(map(is_numeric_stamp, cells))
        and len("".join(cells)) > 5 * len(cells)
    ):
        return []
    table.note_columns({"from": [source], "to": [target], "share": [table.find("share")]})
    return [source, target]


def read_links(table: Table, ends: list[int]) -> Iterator[tuple[str, str, bool | None]]:
    share = table.find("share")
    for chunk in table.chunks():
        ones, others = (table.convert(chunk, its, needed_identifier, "") for its in ends)
        says = [None] * len(ones) if share is None else table.convert(chunk, share, yes_or_no, None)
        yield from chunk.only_kept(list(zip(ones, others, says, strict=True)))


def yes_or_no(cell: str) -> bool | None:
    if (said := clean(cell).casefold().removesuffix(".0")) not in _SAYS:
        raise BadCell("which is neither yes nor no")
    return _SAYS[said]
