"""Takes in records that came as a message or a request, through the reader of files."""

import gzip
import io
import json
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from edge_agent.home.folder import Home
from edge_agent.records.ingesting import Imported, ingest_live
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.tables.options import ReadOptions

MAX_PAYLOAD_BYTES = 4 * 2**20  # once unpacked


def ingest_payloads(
    home: Home, task: str, payloads: Sequence[bytes], options: ReadOptions, feed: str
) -> list[Imported]:
    """All of them or none."""
    if any(_unpacked_size(payload) > MAX_PAYLOAD_BYTES for payload in payloads):
        raise Refusal(
            f"Unpacked, it is over the limit of {MAX_PAYLOAD_BYTES >> 20} MiB. Import it as a file."
        )
    with tempfile.TemporaryDirectory(dir=home.folder, prefix="incoming-") as scratch:
        files = [Path(scratch, str(number)) for number in range(len(payloads))]
        lines = list(map(_as_lines, payloads))
        for file, payload, its_lines in zip(files, payloads, lines, strict=True):
            file.write_bytes(payload if its_lines is None else its_lines)
        if all(lines):  # which spares the agent the memory of the detector
            options = options.with_(encoding="utf-8")
        try:
            return ingest_live(home, task, files, options, feed)
        except DatabaseRefusal:
            raise
        except Refusal as refusal:
            words = str(refusal)
            for file in reversed(files):
                words = words.replace(str(file), "the records")
            if "--" in words:
                words += " An option goes in the source's mapping, or in the request's query."
            raise Refusal(words) from refusal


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


def _as_lines(payload: bytes) -> bytes | None:
    """One JSON object or an array of them becomes JSON Lines. Anything else is a table already."""
    try:
        document = json.loads(payload)
    except (ValueError, RecursionError):
        return None
    records = document if isinstance(document, list) else [document]
    return "\n".join(map(json.dumps, records)).encode()
