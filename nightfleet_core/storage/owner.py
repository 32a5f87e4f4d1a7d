"""What root makes in a service's home goes to the home's owner, or the service could not open it.

The command stays root, since it may have to read and write where only root can.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def give_to_folders_owner(path: Path) -> None:
    """At once, for what a running service may open before the command has ended."""
    if os.geteuid() != 0:
        return
    with suppress(OSError):  # a container's root may lack the right
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _give(path.name, folder, os.fstat(folder))
        finally:
            os.close(folder)


def make_folder(path: Path) -> None:
    path.mkdir(mode=0o700, exist_ok=True)
    give_to_folders_owner(path)


@contextmanager
def leaving_nothing_to_root(home: Path) -> Iterator[None]:
    """For all else that appears meanwhile. What was root's before may be meant to be, and stays."""
    if os.geteuid() != 0 or not home.is_dir() or (owner := home.stat()).st_uid == 0:
        yield
        return
    before = {key for key, _, _ in _owned_by_root(home)}
    try:
        yield
    finally:
        for key, name, folder in _owned_by_root(home):
            if key not in before:
                with suppress(OSError):
                    _give(name, folder, owner)


def _owned_by_root(home: Path) -> Iterator[tuple[object, str, int]]:
    """By open folders, so that no link which the service plants can lead out of its home."""
    with suppress(OSError):
        for where, folders, files, folder in os.fwalk(home.resolve()):
            for name in (*folders, *files):
                with suppress(OSError):
                    if (found := os.lstat(name, dir_fd=folder)).st_uid == 0:
                        yield (where, name, found.st_ino), name, folder


def _give(name: str, folder: int, owner: os.stat_result) -> None:
    found = os.lstat(name, dir_fd=folder)
    # A file with a second name may be one of the system's.
    is_only_here = stat.S_ISDIR(found.st_mode) or found.st_nlink == 1
    if found.st_uid == 0 and owner.st_uid != 0 and is_only_here:
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)
