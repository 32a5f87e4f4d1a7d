"""A running agent leaves its status in a file, so that `agent status` need not load the runtime."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightfleet_core.storage.lock import is_running

STATUS_FILE = "status.json"
IMPORT_MARK = "records/imported"
_CHANGED_FROM_OUTSIDE = (IMPORT_MARK, "settings.toml", "device.json")


def stamp_of(home: Path) -> list[int]:
    """Changes with whatever a command or a person may change while the agent runs."""
    paths = (home / name for name in _CHANGED_FROM_OUTSIDE)
    return [path.stat().st_mtime_ns if path.exists() else 0 for path in paths]


def read_note(home: Path) -> dict[str, Any]:
    """The agent's `activity`, its `status` and the `stamp` of that. Empty unless an agent runs."""
    with suppress(OSError, ValueError, TypeError):
        note = dict(json.loads((home / STATUS_FILE).read_bytes()))
        return note if is_running(home) else {}
    return {}


def noted_status(home: Path) -> dict[str, Any] | None:
    """None unless the agent runs, and has seen the latest change."""
    note = read_note(home)
    return note.get("status") if note and note.get("stamp") == stamp_of(home) else None
