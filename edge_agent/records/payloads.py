"""Takes in records that came as a message or a request, through the reader of files."""

import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edge_agent.home.folder import Home
from edge_agent.records.ingesting import (
    Feeding,
    Imported,
    feeding,
    ingest_live,
    raise_own_fault,
    why_refused,
)
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_task
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import MAX_FILE_BYTES, Ingested
from nightfleet_core.values import Json

MAX_PAYLOAD_BYTES = 4 * 2**20  # once unpacked

_UTF_8 = "utf-8"
_FEWEST_JOINED = 3
# A line of names and some rows, in ASCII and without quotes.
_PLAIN_TABLE = re.compile(rb"([A-Za-z_][\w ]*(?:[,;\t][A-Za-z_][\w ]*)+\r?\n)([\t\r\n !#-~]+)")


def limit_of(label: str | None) -> int:
    """Only a photo has a label."""
    return MAX_PAYLOAD_BYTES if label is None else MAX_FILE_BYTES


def ingest_payloads(
    home: Home, task: str, payloads: Sequence[bytes], options: ReadOptions, feed: str
) -> list[Imported]:
    """All of them or none."""
    for payload in payloads:
        _check_size(payload, options.label)
    with home.scratch() as scratch:
        files = [Path(scratch, str(number)) for number in range(len(payloads))]
        texts = [_as_text(payload, options) for payload in payloads]
        for file, payload, text in zip(files, payloads, texts, strict=True):
            file.write_bytes(payload if text is None else text.head + text.rows)
        if all(texts):
            options = options.with_(encoding=_UTF_8)
        try:
            return ingest_live(home, task, files, options, feed)
        except DatabaseRefusal:
            raise
        except Refusal as refusal:
            raise Refusal(_without_paths(str(refusal), files)) from refusal


def ingest_each(
    home: Home,
    task: str,
    messages: Sequence[tuple[bytes, str | None]],
    options: ReadOptions,
    feed: str,
) -> list[str]:
    """Each payload, with its label, goes in or stays out by itself. Return why some stayed out."""
    joins, alike = find_task(task).joins_messages, dict[object, list[_Text]]()
    with (
        home.scratch() as scratch,
        feeding(home, task, options, feed) as fed,
    ):
        batch = _Batch(fed, Path(scratch, "message"))
        for payload, label in messages:
            try:
                _check_size(payload, label)
            except Refusal as refusal:
                batch.refusals.append(str(refusal))
                continue
            if (text := _as_text(payload, options)) is None:
                batch.add_alone(payload, {"label": label})
            elif joins and text.shape:
                alike.setdefault(text.shape, []).append(text)
            else:
                batch.add_alone(text.head + text.rows, {"label": label, "encoding": _UTF_8})
        for texts in alike.values():
            batch.add_alike(texts)
    return batch.refusals


class _Text(NamedTuple):
    """A payload that is UTF-8 for certain, which spares the agent the memory of the detector."""

    shape: object  # the same for those that can be rows of one file; None for one that cannot
    head: bytes
    rows: bytes


class _Batch:
    """Opening a file costs far more than a row does, so like messages are read as one.

    The reader goes by a file's contents. So the joined reading holds only if its notes are those
    of a message that was read alone. Otherwise each half is tried, down to single messages.
    """

    def __init__(self, fed: Feeding, file: Path) -> None:
        self._fed, self._file = fed, file
        self.refusals: list[str] = []

    def add_alone(self, payload: bytes, changes: Json) -> Ingested | None:
        self._file.write_bytes(payload)
        try:
            return self._fed.add(self._file, changes)
        except Exception as error:
            self.refusals.append(_without_paths(why_refused(error), [self._file]))
        return None

    def add_alike(self, texts: Sequence[_Text]) -> None:
        for place, text in enumerate(texts, 1):
            if first := self.add_alone(text.head + text.rows, {"encoding": _UTF_8}):
                self._add_joined(texts[place:], _gist(first))
                return

    def _add_joined(self, texts: Sequence[_Text], gist: set[str]) -> None:
        if len(texts) < _FEWEST_JOINED:
            for text in texts:
                self.add_alone(text.head + text.rows, {"encoding": _UTF_8})
            return
        self._file.write_bytes(texts[0].head + b"".join(text.rows for text in texts))
        try:
            if self._fed.add(self._file, {"encoding": _UTF_8}, lambda its: _gist(its) == gist):
                return
        except Exception as error:
            raise_own_fault(error)
        self._add_joined(texts[: len(texts) // 2], gist)
        self._add_joined(texts[len(texts) // 2 :], gist)


def _gist(ingested: Ingested) -> set[str]:
    """How it was read, without the lines and the numbers."""
    return {re.sub(r": lines? \d.*|\d[\d,]*", "", note) for note in ingested.notes}


def _without_paths(words: str, files: Sequence[Path]) -> str:
    for file in reversed(files):
        words = words.replace(str(file), "the records")
    if "--" in words:
        words += " An option goes in the source's mapping, or in the request's query."
    return words


def _check_size(payload: bytes, label: str | None) -> None:
    limit = limit_of(label)
    if (_unpacked_size(payload) if label is None else len(payload)) > limit:
        raise Refusal(f"Unpacked, it is over the limit of {limit >> 20} MiB. Import it as a file.")


def _unpacked_size(payload: bytes) -> int:
    """Counts no further than just past the limit. zipfile holds each part to its stated size."""
    try:
        if payload.startswith(b"\x1f\x8b"):
            payload = gzip.GzipFile(fileobj=io.BytesIO(payload)).read(MAX_PAYLOAD_BYTES + 1)
        if len(payload) <= MAX_PAYLOAD_BYTES and payload.startswith(b"PK\x03\x04"):
            return sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(payload)).infolist())
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        raise Refusal(f"It is packed, and cut short or damaged ({error}). Send it again.") from None
    return len(payload)


def _as_text(payload: bytes, options: ReadOptions) -> _Text | None:
    """One JSON object or an array of them becomes JSON Lines. Anything else is a file already."""
    try:
        document = json.loads(payload)
        records = document if isinstance(document, list) else [document]
        rows = "".join(f"{json.dumps(record)}\n" for record in records).encode()
    except (ValueError, RecursionError):
        table = _PLAIN_TABLE.fullmatch(payload)
        if table is None or options.encoding or options.header_line is not None:
            return None
        return _Text(table[1], table[1], table[2].rstrip(b"\r\n") + b"\n")
    shapes = {tuple(record) if isinstance(record, dict) else None for record in records}
    return _Text(shapes.pop() if len(shapes) == 1 else None, b"", rows)
