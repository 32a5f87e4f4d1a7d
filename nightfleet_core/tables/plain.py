"""Reads a clean CSV file."""

import csv
import gzip
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from nightfleet_core.errors import Refusal


def rows(path: Path) -> Iterator[list[str]]:
    if not path.is_file():
        raise Refusal(f"Cannot read {path}: there is no such file.")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as text:
        yield from csv.reader(text)


def chunks(path: Path) -> Iterator[dict[str, list[str]]]:
    source = rows(path)
    header = next(source)
    while block := list(islice(source, 20_000)):
        yield dict(zip(header, map(list, zip(*block, strict=True)), strict=True))
