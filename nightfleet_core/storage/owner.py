"""What root makes in a service's home goes to the home's owner, or the service could not open it.

The command stays root, since it may have to read and write where only root can. The service can
rename and link anything in its home meanwhile, so each file is judged and given once it is open.
"""

import errno
import os
import pwd
import stat
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nightfleet_core.errors import Refusal


def give_to_folders_owner(path: Path) -> None:
    """At once, for what a running service may open. Call it while the file or folder is empty."""
    if _is_roots_visit(path.parent):
        # A container's root may lack the right.
        with suppress(OSError), _opened(path.parent, os.O_DIRECTORY) as folder:
            _give(path.name, folder, os.fstat(folder), _is_empty)


def make_folder(path: Path, mode: int = 0o700) -> None:
    path.mkdir(mode=mode, exist_ok=True)
    give_to_folders_owner(path)


def home_opener(path: str | Path, flags: int, mode: int = 0o666) -> int:
    """The `opener` of a file in a home that is written in place."""
    if not _is_roots_visit(Path(path).parent):
        return os.open(path, flags, mode)
    try:
        descriptor = os.open(path, flags | os.O_NOFOLLOW, mode)
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        raise Refusal(
            f"{path} is a link, and root writes through none in another user's folder. Remove "
            "it, or run the command as that user."
        ) from error
    give_to_folders_owner(Path(path))
    return descriptor


def touch(path: Path, mode: int = 0o666) -> None:
    if not _is_roots_visit(path.parent):
        path.touch(mode)
        return
    with os.fdopen(home_opener(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
        os.utime(file.fileno())


@contextmanager
def acting_as_owner(home: Path) -> Iterator[None]:
    """For a path that the service has named, and that may be anywhere. It holds for all threads."""
    with ExitStack() as undo:
        if _is_roots_visit(home):
            owner = home.stat()
            groups = [owner.st_gid]
            with suppress(KeyError):  # a user without a name
                groups = os.getgrouplist(pwd.getpwuid(owner.st_uid).pw_name, owner.st_gid)
            own_groups, own_group = os.getgroups(), os.getegid()
            os.setgroups(groups)
            undo.callback(os.setgroups, own_groups)
            os.setegid(owner.st_gid)
            undo.callback(os.setegid, own_group)
            os.seteuid(owner.st_uid)
            undo.callback(os.seteuid, 0)
        yield


@contextmanager
def leaving_nothing_to_root(home: Path) -> Iterator[None]:
    """For all else that appears meanwhile. What was root's before may be meant to be, and stays."""
    if not _is_roots_visit(home):
        yield
        return
    # Held open, or a link in its place would lead the second walk through the system's files.
    with _opened(home, os.O_DIRECTORY) as top:
        before = {mark for _, _, marks in _owned_by_root(top) for mark in marks}

        def is_new(descriptor: int) -> bool:
            return _state(os.fstat(descriptor)) not in before

        try:
            yield
        finally:
            for name, folder, marks in _owned_by_root(top):
                if before.isdisjoint(marks):
                    with suppress(OSError):
                        _give(name, folder, os.fstat(top), is_new)


def _is_roots_visit(folder: Path) -> bool:
    return os.geteuid() == 0 and folder.is_dir() and folder.stat().st_uid != 0


@contextmanager
def _opened(path: str | Path, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _owned_by_root(top: int) -> Iterator[tuple[str, int, tuple[Hashable, ...]]]:
    """Each with its open folder, and with marks that outlast an edit and a new name."""
    with suppress(OSError):
        for where, folders, files, folder in os.fwalk(dir_fd=top):
            for name in (*folders, *files):
                with suppress(OSError):
                    if (found := os.lstat(name, dir_fd=folder)).st_uid == 0:
                        yield name, folder, ((where, name, found.st_ino), _state(found))


def _state(found: os.stat_result) -> Hashable:
    """With the time, since a new file may get the number of one that was deleted."""
    return found.st_ino, found.st_mtime_ns


def _is_empty(descriptor: int) -> bool:
    found = os.fstat(descriptor)
    return not (os.listdir(descriptor) if stat.S_ISDIR(found.st_mode) else found.st_size)


def _give(name: str, folder: int, owner: os.stat_result, is_new: Callable[[int], bool]) -> None:
    if owner.st_uid == 0 or os.lstat(name, dir_fd=folder).st_uid != 0:
        return
    with _opened(name, os.O_NOFOLLOW | os.O_NONBLOCK, folder) as descriptor:
        found = os.fstat(descriptor)
        # A file with a second name may be one of the system's.
        is_only_here = stat.S_ISDIR(found.st_mode) or found.st_nlink == 1
        if found.st_uid == 0 and is_only_here and is_new(descriptor):
            os.fchown(descriptor, owner.st_uid, owner.st_gid)
