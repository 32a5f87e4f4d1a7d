"""From a file's bytes to lines of text: gzip, encodings and the limits on size."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

from nightfleet_core.tables.notes import cannot_read, quoted

MOST_BYTES = 4 << 30  # once unpacked
LONGEST_LINE = 1 << 20  # characters
SAMPLE_BLOCKS = 2
START_BYTES = 4096

READ = ("ascii", "utf-8", "utf-8-sig", "gb18030", "cp1252")
WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# The detector must know these, or it would take them for one of the above. But it also takes
# some French or Italian for them, so the user has the last word.
ASKED = {"cp1251": "Cyrillic", "cp932": "Japanese", "cp949": "Korean"}

# A byte over 127 keeps what follows it, which may be the rest of its character.
WORD = re.compile(rb"(?:(?:[\x81-\xfe]\d){2}|[\x80-\xff][@-~]?|[A-Za-z])++")
LINE_END = re.compile("[\r\n]")
NAME_IT = (
    "Save the file as UTF-8, or name its encoding with --encoding, such as gbk, big5, cp932, "
    "cp949, cp1250, cp1251 (Cyrillic) or cp1252."
)


@contextmanager
def unpacked(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes. Gzip is known by its first bytes, not by the file's name."""
    try:
        if path.is_dir():
            raise cannot_read(path, "it is a folder. Name a file in it.")
        if not path.exists():
            raise cannot_read(path, "there is no such file. Check the path.")
        if not path.is_file():
            raise cannot_read(path, "it is a pipe or a device. Save its contents to a file.")
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if packed else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        cause = f"the gzip file is cut short or damaged ({error}). Copy or export it again."
        raise cannot_read(path, cause) from None
    except OSError as error:
        raise cannot_read(path, f"{error.strerror or error}.") from None


def lines(path: Path, encoding: str) -> Iterator[str]:
    with unpacked(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
        yield text.readline().removeprefix("\ufeff")
        yield from text


def settle_encoding(path: Path, given: str | None) -> str:
    """An encoding in which the whole file reads. This also holds the file to the limits."""
    encoding = given or _detect(path)
    if bad_line := _first_bad_line(path, encoding):
        raise cannot_read(path, f"line {bad_line} is not {encoding} text. {NAME_IT}")
    return encoding


def _detect(path: Path) -> str:
    import chardet  # here, so that a process that is told the encoding never pays its memory

    encoding = chardet.detect(
        _sample(path),
        include_encodings=(*READ, *WIDE, *ASKED),
        compat_names=False,
    )["encoding"]
    if encoding is None:
        raise cannot_read(path, f"its encoding is not known. {NAME_IT}")
    if encoding in ASKED:
        raise cannot_read(
            path,
            f"it is not in UTF-8, and its letters look {ASKED[encoding]}. If they are, add "
            f"--encoding {encoding}. Otherwise name its encoding, such as --encoding cp1252 for "
            "Western Europe, cp1250 for Central Europe or gbk for Chinese.",
        )
    return encoding


def _sample(path: Path) -> bytes:
    """The first words that are not plain ASCII, each once, however far down they stand.

    The detector is made for prose. Among a table's digits and repeats it goes wrong.
    """
    with unpacked(path) as file:
        start = file.read(START_BYTES)
    if b"\0" in start:
        return start  # wide characters cannot be cut into words byte by byte
    foreign = (block for block in _whole_lines(path) if not block.isascii())
    words = (word for block in islice(foreign, SAMPLE_BLOCKS) for word in WORD.findall(block))
    # No line end follows the last word: to the detector, é before one is a Cyrillic word's ending.
    return b"\n".join(word for word in dict.fromkeys(words) if not word.isascii())


def _whole_lines(path: Path) -> Iterator[bytes]:
    rest = b""
    for block in _blocks(path):
        cut = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        yield rest + block[:cut]
        rest = block[cut:]
    yield rest


def _blocks(path: Path) -> Iterator[bytes]:
    with unpacked(path) as file:
        while block := file.read(LONGEST_LINE):
            if max(file.tell(), path.stat().st_size) > MOST_BYTES:
                limit = f"{MOST_BYTES / (1 << 30):g} GiB"
                raise cannot_read(path, f"it holds more than {limit}. Split it into parts.")
            yield block


def _first_bad_line(path: Path, encoding: str) -> int | None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # unlike `codecs`, takes text encodings only
    except (LookupError, ValueError):
        cause = f"--encoding {quoted(encoding)} is not known. Try utf-8, gbk or cp1252."
        raise cannot_read(path, cause) from None
    decoder = codecs.getincrementaldecoder(encoding)()
    line, length = 1, 0
    try:
        for block in _blocks(path):
            text = decoder.decode(block)
            end = LINE_END.search(text)
            length += end.start() if end else len(text)
            if length > LONGEST_LINE:
                cause = f"line {line} has more than {LONGEST_LINE:,} characters. Is it a table?"
                raise cannot_read(path, cause)
            if end:
                length = len(text) - 1 - max(text.rfind("\n"), text.rfind("\r"))
                line += text.count("\n") or text.count("\r")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None
