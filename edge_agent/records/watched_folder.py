"""Imports each file of a folder when it has come to rest. It never moves or deletes one."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from edge_agent.home.folder import Home
from edge_agent.records.ingesting import (
    NOTHING_IMPORTED,
    adopt_files,
    ingest,
    ingest_live,
    why_refused,
)
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.names import file_name_of
from nightfleet_core.records.fingerprints import source_of
from nightfleet_core.records.wording import counted
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.tables.options import ReadOptions

log = logging.getLogger(__name__)

MAX_FILES = 100_000
HALF_LINE_SECONDS = 60.0  # that a file gets to end its last line

_REFUSALS_SHOWN = 3
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart", "~")


def refusals_in_words(refusals: list[str]) -> str:
    """The newest few, so that an old bad file does not hide a feed that has stopped."""
    order = " The newest first:" if refusals[1:] else ""
    return "\n  ".join([f"Files refused: {len(refusals):,}.{order}", *refusals[:_REFUSALS_SHOWN]])


def _entries(folder: Path, with_subfolders: bool) -> Iterator[tuple[str, Path]]:
    for path in folder.iterdir():
        if not path.name.startswith((".", "~$")) and not path.name.endswith(_UNFINISHED):
            yield path.name, path
            if with_subfolders and path.is_dir():
                yield from ((f"{path.name}/{name}", its) for name, its in _entries(path, False))


def _why(name: str, words: str) -> str:
    why = words.removesuffix(NOTHING_IMPORTED)
    return why if f"{os.sep}{name}" in why else f"{name}: {why}"


class WatchedFolder:
    """A folder from settings.toml whose new and changed files are imported for one task."""

    def __init__(
        self,
        home: Home,
        task: str,
        folder: Path,
        *,
        is_labelled: bool = False,
        ask: Callable[[Path], None] | None = None,
    ) -> None:
        """A labelled folder has a subfolder of photos for each class. `ask` replaces importing."""
        self._home, self._task, self._folder = home, task, folder
        self._is_labelled, self._ask = is_labelled, ask
        name = f"{task} {folder}{' asked' * bool(ask)}{' labelled' * is_labelled}"
        self._memory = home.folder / "watched" / file_name_of(name)
        self._imported: dict[str, str] = {}  # each file's size and time, to spare reading it
        self._is_first_look = not (ask or is_labelled)
        self._resting: dict[str, tuple[str, float]] = {}
        self._refused: dict[str, tuple[object, str]] = {}
        with suppress(OSError, ValueError):  # then each file is known by its bytes
            self._imported = json.loads(self._memory.read_bytes())

    def look(self, options: ReadOptions) -> list[str]:
        """Return why each file that is still there was refused, the newest first."""
        found, now = self._list(), time.monotonic()
        imported = {name: stamp for name, stamp in self._imported.items() if name in found}
        if self._is_first_look:
            unchanged = [name for name, stamp in imported.items() if found[name] == stamp]
            adopt_files(self._home, self._task, [self._folder / name for name in unchanged])
            self._is_first_look = False
        self._refused = {k: v for k, v in self._refused.items() if v[0] == (found.get(k), options)}
        before, self._resting = self._resting, {}
        for name, stamp in found.items():
            if name in self._refused or stamp == imported.get(name):
                continue
            seen, since = before.get(name, ("", now))
            self._resting[name] = stamp, since if seen == stamp else now
            try:
                if seen == stamp and (now > since + HALF_LINE_SECONDS or self._is_whole(name)):
                    self._take(self._folder / name, options)
                    imported[name] = stamp
            except FileNotFoundError:
                continue
            except Exception as error:
                self._refused[name] = (stamp, options), _why(name, why_refused(error))
        if imported != self._imported:
            self._imported = imported
            self._memory.parent.mkdir(exist_ok=True)
            write_atomically(self._memory, json.dumps(imported).encode())
        return [self._refused[name][1] for name in reversed(found) if name in self._refused]

    def _take(self, file: Path, options: ReadOptions) -> None:
        if self._ask is not None:
            self._ask(file)
        elif self._is_labelled:  # as a feed, or each photo would be an import of its own
            label = file.parent.name if file.parent != self._folder else options.label
            feed = f"the folder {source_of(self._folder)}"
            ingest_live(self._home, self._task, [file], options.with_(label=label), feed)
        else:
            [result] = ingest(self._home, self._task, [file], options, is_watched=True)
            log.info("Imported %s for %s.", counted(result.added, "new records"), self._task)

    def _list(self) -> dict[str, str]:
        """The oldest first, so that a correction comes after what it corrects."""
        found = []
        for name, path in _entries(self._folder, self._is_labelled):
            with suppress(FileNotFoundError):
                if path.is_file() and (stat := path.stat()).st_size:
                    stamp = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_mode}"
                    found.append((stat.st_mtime_ns, name, stamp))
            if len(found) > MAX_FILES:
                raise Refusal(f"{self._folder} has over {MAX_FILES:,} files. Clear out old ones.")
        return {name: stamp for _, name, stamp in sorted(found)}

    def _is_whole(self, name: str) -> bool:
        """A line that is cut short may still read, and wrongly. Packed files check themselves."""
        if self._ask or self._is_labelled:  # a photo or a question that is cut short is refused
            return True
        with (self._folder / name).open("rb") as file:
            is_packed = file.read(2) in (b"PK", b"\x1f\x8b")
            file.seek(max(0, file.seek(0, 2) - 2))
            return is_packed or b"\n" in file.read()
