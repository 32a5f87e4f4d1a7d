"""Opens a file of sensor rows, whose columns may have any names."""

from itertools import islice
from pathlib import Path

from nightfleet_core.tables.cells import number_readings
from nightfleet_core.tables.column_names import Roles, clean, is_missing
from nightfleet_core.tables.dates import looks_dated
from nightfleet_core.tables.header import HEADER_WITHIN
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.table import Table
from nightfleet_core.tables.time_columns import dated_columns


def open_table(path: Path, options: ReadOptions, roles: Roles) -> Table:
    """With neither dates nor usual names to go by, a row with a class can pass for the header."""
    table = Table(path, options, roles)
    if options.header_line is not None or not any(map(is_number, table.names)):
        return table
    if table.source.header_line is not None or (table.has_header and dated_columns(table)):
        return table
    for line, cells in islice(table.source.rows(), HEADER_WITHIN):
        if 2 * sum(bool(cell.strip()) for cell in cells) > len(table.names):
            numbers = [cell.strip() for cell in cells if is_number(cell)]
            # Whole numbers may name columns, as those of channels do, but each only one.
            is_header = all(map(str.isdigit, numbers)) and len(set(numbers)) == len(numbers)
            is_header &= len(numbers) < len(cells) and not any(map(looks_dated, cells))
            return Table(path, options.with_(header_line=line if is_header else 0), roles)
    return table


def is_number(cell: str) -> bool:
    return not is_missing(clean(cell)) and bool(number_readings(cell))
