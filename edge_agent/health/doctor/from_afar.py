"""Answers `coordinator diagnose`."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from edge_agent.health.doctor import examine
from edge_agent.home.folder import Home
from nightfleet_core.logs import LOCAL_MARK, LOG_FILE
from nightfleet_core.protocol.messages import Diagnosis, Message

MAX_LINES, MAX_LINE_LENGTH = 60, 250

_ENTRY = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ")
_LOCAL = re.compile(  # the marked lines, and those that a version without the mark wrote
    rf"{_ENTRY.pattern}({re.escape(LOCAL_MARK)}|(Imported|Deleted) \d|A feed met|The local API met"
    r"|.*: A source or an output fails)"
)
_FRAME = re.compile(r'  File "[^"]*?([^"/]+)", (line \d+, in [\w<>]+)$')
_ERROR = re.compile(r"[\w.]+(Error|Exception|Refusal)(?=:|$)")
_QUOTED = re.compile(r"""".*"|(?<!\w)'.*'""")


class Diagnoses:
    """Sends the coordinator the doctor's findings and the redacted log, one request at a time."""

    def __init__(self, home: Home, send: Callable[[Message], None]) -> None:
        self._home, self._send = home, send
        self._busy = threading.Lock()

    def start(self) -> None:
        if self._busy.acquire(blocking=False):
            threading.Thread(target=self._answer, daemon=True).start()

    def _answer(self) -> None:
        try:
            lines: list[str] = []
            with suppress(OSError):
                lines = (self._home.folder / LOG_FILE).read_text(errors="replace").splitlines()
            # Cut only afterwards, or the tail's length would count the lines that are left out.
            log = list(redacted(lines))[-MAX_LINES:]
            self._send(Diagnosis(findings=examine(self._home, from_afar=True), log=log))
        finally:
            self._busy.release()


def redacted(lines: Iterable[str]) -> Iterator[str]:
    """Of a traceback only the places and the error's kind, since its text may hold a record."""
    is_local = True  # until a first entry shows whose traceback this is
    for line in lines:
        if entry := _ENTRY.match(line):
            is_local = bool(_LOCAL.match(line))
        if is_local:
            continue
        if entry:
            yield _QUOTED.sub("[left out]", line)[:MAX_LINE_LENGTH]
        elif frame := _FRAME.match(line):
            yield f"  {frame[1]}, {frame[2]}"[:MAX_LINE_LENGTH]
        elif error := _ERROR.match(line):
            yield f"  {error[0]}"[:MAX_LINE_LENGTH]
