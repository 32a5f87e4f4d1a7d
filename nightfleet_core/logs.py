"""A program's log: on standard error, and in its home, where it never outgrows two files."""

import json
import logging
import os
from datetime import UTC, datetime
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from nightfleet_core.storage.owner import home_opener

LOG_FILE = "nightfleet.log"
MAX_LOG_BYTES = 2**20
FORMAT_VARIABLE = "NIGHTFLEET_LOG_FORMAT"  # in the environment, so that child processes follow

# A line whose very time tells of a record or a question is marked, and never leaves its device.
LOCAL_MARK = "(local) "
LOCAL = {"is_local": True}  # as a line's `extra`
_LOCAL_LOGGERS = (
    *("edge_agent.serving", "edge_agent.records"),
    *("nightfleet_core.records", "nightfleet_core.tables", "nightfleet_tasks"),
)


def start_logging(home: Path, *, rotates: bool = True) -> None:
    logging.raiseExceptions = False  # a full disk must not turn each line into a traceback
    screen = logging.StreamHandler()
    screen.setFormatter(_Json() if os.environ.get(FORMAT_VARIABLE) == "json" else _Words())
    file = _File(home / LOG_FILE, maxBytes=MAX_LOG_BYTES * rotates, backupCount=1, delay=True)
    file.setFormatter(_Words())
    logging.basicConfig(handlers=[screen, file])
    for package in ("coordinator", "edge_agent", "nightfleet_core"):
        logging.getLogger(package).setLevel(logging.INFO)


class _File(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding=self.encoding, opener=home_opener)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            super().emit(record)
        except OSError:
            self.handleError(record)


class _Words(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(mark)s%(message)s", "%Y-%m-%d %H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        """A device's words can neither forge a line nor steer a terminal."""
        is_local = hasattr(record, "is_local") or record.name.startswith(_LOCAL_LOGGERS)
        record.mark = LOCAL_MARK * is_local
        line = super().formatMessage(record)
        return "".join(letter if letter.isprintable() else " " for letter in line)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)
