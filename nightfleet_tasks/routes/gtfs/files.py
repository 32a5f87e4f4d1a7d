"""The files of a feed, in a zip or a folder. GTFS fixes their form: UTF-8, commas and a header."""

import csv
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import lru_cache
from io import TextIOWrapper
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import IO, TypeVar

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.notes import cannot_read, listed, quoted

MOST_FILE_BYTES = 256 << 20  # once unpacked
MOST_ROWS = 2_000_000
LAST_HOUR = 72

_LONGEST_LINE = 1 << 16

T = TypeVar("T")


def is_feed(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


class FeedFiles:
    """A feed's files, read as rows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._members: dict[str, zipfile.ZipInfo] = {}
        if not path.is_dir():
            try:
                with zipfile.ZipFile(path) as archive:
                    members = {each.filename: each for each in archive.infolist()}
            except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
                raise self.refusal(f"it is no whole zip file ({error}). Fetch it again.") from error
            # People zip the folder as often as its files.
            found = [name for name in members if name.rpartition("/")[2] == "stop_times.txt"]
            if len(found) > 1:
                raise self.refusal(f"it holds several feeds: {listed(found)}. Unpack one.")
            folder = found[0].removesuffix("stop_times.txt") if found else ""
            self._members = {name.removeprefix(folder): its for name, its in members.items()}

    def refusal(self, cause: str) -> Refusal:
        return cannot_read(self.path, cause)

    def has(self, name: str) -> bool:
        return name in self._members or (self.path / name).is_file()

    def read(
        self, name: str, convert: Callable[..., T], needed: str, optional: str = ""
    ) -> Iterator[T]:
        """What `convert` makes of those columns of each row. It may raise `ValueError`."""
        if not self.has(name):
            raise self.refusal(f"it has no {name}, so it is no GTFS feed. Check the path.")
        line = 1
        try:
            with TextIOWrapper(self._open(name), "utf-8-sig", newline="") as file:
                rows = csv.reader(_lines(file), skipinitialspace=True)
                header = [cell.strip() for cell in next(rows, [])]
                pick, blanks = _picker(header, needed.split(), optional.split()), [""] * len(header)
                for line, cells in enumerate(rows, 2):
                    if line > MOST_ROWS + 1:
                        raise ValueError(
                            f"the limit is {MOST_ROWS:,} rows; cut the feed to the site"
                        )
                    if len(cells) > len(header) and any(cells[len(header) :]):
                        raise ValueError("it has more fields than the header; a comma needs quotes")
                    if any(cells):
                        yield convert(*map(str.strip, pick([*cells, *blanks, ""])))
        except UnicodeDecodeError as error:
            raise self.refusal(f"{name} is not in UTF-8, as GTFS asks. Save it so.") from error
        except (ValueError, csv.Error) as error:
            raise self.refusal(f"in {name}, line {line}: {error}.") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise self.refusal(f"{name} does not unpack ({error}). Fetch it again.") from error

    def _open(self, name: str) -> IO[bytes]:
        member = self._members.get(name)
        if (member.file_size if member else (self.path / name).stat().st_size) > MOST_FILE_BYTES:
            limit = f"{MOST_FILE_BYTES >> 20} MiB"
            raise self.refusal(f"{name} has more than {limit}. Cut the feed to the site's area.")
        if member is None:
            return (self.path / name).open("rb")
        with zipfile.ZipFile(self.path) as archive:  # which stays open for its member
            return archive.open(member)


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise ValueError(f"the next line has more than {_LONGEST_LINE:,} characters")
        yield line


def _picker(
    header: list[str], needed: list[str], optional: list[str]
) -> Callable[[list[str]], Sequence[str]]:
    if header and (lacking := [name for name in needed if name not in header]):
        raise ValueError(
            f"no column is named {lacking[0]}. GTFS asks for commas and a header in the first "
            f"line, which here reads {listed(header)}"
        )
    return itemgetter(*(header.index(it) if it in header else -1 for it in chain(needed, optional)))


@lru_cache(maxsize=1 << 14)
def read_time(text: str) -> float:
    """In minutes since the service day began, which may be more than a day's."""
    match = re.fullmatch("([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9]))?", text)
    if not match or int(match[1]) >= LAST_HOUR:
        raise ValueError(f"{quoted(text)} is no time from 00:00:00 to {LAST_HOUR - 1}:59:59")
    return 60 * int(match[1]) + int(match[2]) + int(match[3] or 0) / 60


def read_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{quoted(text)} is no date such as 20250304") from None


def read_whole(text: str, most: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 10 and int(text) <= most):
        raise ValueError(f"{quoted(text)} is no whole number from 0 to {most:,}")
    return int(text)


def known(ids: dict[str, T], id_: str, file: str) -> T:
    if id_ not in ids:
        raise ValueError(f"{quoted(id_)} is not in {file}")
    return ids[id_]
