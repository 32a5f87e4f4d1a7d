"""The choices with which a user overrules the table reader's guesses."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.toml_file import as_toml, checked, read_toml
from nightfleet_core.values import Value

DateOrder = Literal["day-first", "month-first", "year-first"]


class ReadOptions(Value):
    """How to read a file. Each field is an option of `inspect`, `agent ingest` and `simulate`."""

    timezone: str | None = Field(None, description="the site's zone, for times given in UTC")
    column: tuple[str, ...] = Field(
        (), description="ROLE=NAME or ROLE=NUMBER: what a column holds, such as time=Datum"
    )
    encoding: str | None = Field(None, description="the text's encoding, such as gbk or cp1250")
    separator: str | None = Field(None, description="the character between fields, or 'tab'")
    sheet: str | None = Field(None, description="the sheet of a workbook to read")
    header_line: int | None = Field(
        None, ge=0, description="the line that names the columns; 0 if none does"
    )
    date_order: DateOrder | None = Field(None, description="how to read a date such as 03/04/05")
    decimal: Literal["point", "comma"] | None = Field(None, description="the decimal mark")
    hours: Literal["start", "end"] | None = Field(
        None, description="whether a counter's column of hours starts or ends each interval"
    )
    counts: Literal["per-interval", "cumulative"] | None = Field(
        None, description="whether counters give each interval's count or a running total"
    )
    station: str | None = Field(
        None, description="the name of the one station in a counter file with no station column"
    )
    channel: tuple[str, ...] = Field(
        (), description="OLD=NEW: renames a channel of a counter file, such as entries=inflow"
    )
    scale: tuple[str, ...] = Field(
        (), description="NAME=FACTOR: converts a column of a table task, such as power=0.001"
    )
    gender_code: tuple[str, ...] = Field(
        (), description="CODE=F, CODE=M or CODE=unknown: what a register's code means"
    )
    outcome_code: tuple[str, ...] = Field(
        (), description="VALUE=opened or VALUE=refused: what a door's outcome means"
    )
    label: str | None = Field(None, description="the class of a file that is one photo")
    skip_bad_rows: bool = Field(
        False, description="leave out rows that cannot be read, instead of refusing the file"
    )


def read_mapping(path: Path) -> ReadOptions:
    """The options that `inspect --save-mapping` wrote."""
    return checked(ReadOptions, read_toml(path), path)


def write_mapping(options: ReadOptions, path: Path) -> None:
    write_atomically(
        path, f"{as_toml(options.model_dump(exclude_defaults=True))}\n".encode(), 0o644
    )
