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


def noted_status(home: Path) -> dict[str, Any] | None:
    """None unless the agent runs, and has seen the latest change."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        note = json.loads((home / STATUS_FILE).read_bytes())
        if is_running(home) and note["stamp"] == stamp_of(home):
            return dict(note["status"])
    return None
