"""Takes in records that came as a message or a request, through the reader of files."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from edge_agent.home import Home
from edge_agent.ingesting import ingest
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Ingested

MAX_PAYLOAD_BYTES = 4 * 2**20


def ingest_payloads(
    home: Home, task: str, payloads: Sequence[bytes], options: ReadOptions
) -> list[Ingested]:
    """All of them or none."""
    if any(len(payload) > MAX_PAYLOAD_BYTES for payload in payloads):
        raise Refusal(
            f"It is over the limit of {MAX_PAYLOAD_BYTES >> 20} MiB. Import it as a file."
        )
    with tempfile.TemporaryDirectory(dir=home.folder, prefix="incoming-") as scratch:
        files = [Path(scratch, str(number)) for number in range(len(payloads))]
        for file, payload in zip(files, payloads, strict=True):
            file.write_bytes(_as_lines(payload))
        try:
            return ingest(home, task, files, options, is_live=True)
        except DatabaseRefusal:
            raise
        except Refusal as refusal:
            words = str(refusal)
            for file in reversed(files):
                words = words.replace(str(file), "the records")
            if "--" in words:
                words += " An option goes in the source's mapping, or in the request's query."
            raise Refusal(words) from refusal


def _as_lines(payload: bytes) -> bytes:
    """One JSON object or an array of them becomes JSON Lines. Anything else is a table already."""
    try:
        document = json.loads(payload)
    except (ValueError, RecursionError):
        return payload
    records = document if isinstance(document, list) else [document]
    return "\n".join(map(json.dumps, records)).encode()
