"""From a file's bytes to lines of text: gzip, encodings and the limits on size."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from nightfleet_core.tables.notes import cannot_read, quoted

MOST_BYTES = 4 << 30  # once unpacked
LONGEST_LINE = 1 << 20  # characters
SAMPLE_BYTES = 1 << 16

# UTF-32's first mark starts with UTF-16's, so it is tried before it.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
LINE_END = re.compile("[\r\n]")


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


def settle_encoding(path: Path, given: str | None, names_columns: Callable[[str], bool]) -> str:
    """An encoding in which the whole file reads. This also holds the file to the limits."""
    encoding = given or _declared(path)
    bad_line = _first_bad_line(path, encoding or "utf-8")
    if bad_line and not encoding:
        encoding = _guess(_foreign_lines(path), names_columns)
        bad_line = _first_bad_line(path, encoding) if encoding else bad_line
    if bad_line:
        raise cannot_read(
            path,
            f"line {bad_line} is not {encoding or 'utf-8'} text. Save the file as UTF-8, or name "
            "its encoding with --encoding, such as gbk, big5, cp932, cp949, cp1250 or cp1252.",
        )
    return encoding or "utf-8"


def _declared(path: Path) -> str | None:
    with unpacked(path) as file:
        start = file.read(512)
    for mark, encoding in MARKS.items():
        if start.startswith(mark):
            return encoding
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > 0.6 * len(high_bytes) and start.count(0) < 0.6 * len(start):
            return encoding
    return None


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


def _foreign_lines(path: Path) -> bytes:
    """The first lines that are not plain ASCII: only they tell encodings apart."""
    sample = bytearray()
    with unpacked(path) as file:
        while len(sample) < SAMPLE_BYTES and (line := file.readline(LONGEST_LINE)):
            if not line.isascii():
                sample += line
    return bytes(sample)


def _guess(sample: bytes, names_columns: Callable[[str], bool]) -> str | None:
    """Any bytes read as Latin-1 and most as GB18030, so the letters must also look right."""
    chinese = sample.decode("gb18030", "replace")
    if "\ufffd" not in chinese and names_columns(re.sub("[A-Za-z]", "", chinese)):
        return "gb18030"
    runs = set(re.findall(rb"[\x80-\xff]+", sample))
    if _share([_reads_as(run, "utf-8") for run in runs]) >= 0.5:
        return None  # damaged UTF-8, or two files joined: any guess would garble the rest
    if _share([_is_cyrillic_word(run) for run in runs if len(run) > 2]) > 0.9:
        return "cp1251"
    if _share([_reads_as(run, "gb2312") for run in runs]) > 0.8:
        return "gb18030"
    if _share([len(run) <= 2 for run in runs]) > 0.9:
        return "cp1252" if _reads_as(sample, "cp1252") else None
    return None


def _is_cyrillic_word(run: bytes) -> bool:
    word = run.decode("cp1251", "replace")
    return bool(re.fullmatch("[\u0401\u0410-\u042f]?[\u0430-\u044f\u0451]+", word))


def _reads_as(data: bytes, encoding: str) -> bool:
    return "\ufffd" not in data.decode(encoding, "replace")


def _share(votes: list[bool]) -> float:
    return sum(votes) / len(votes) if votes else 0.0
