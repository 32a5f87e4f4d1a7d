"""The limits that Linux's control groups, of version 1 or 2, set on this process."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")

_NO_LIMIT = 2**60  # version 1 writes "none" as a number near 2**63


def memory_limit(root: Path = ROOT) -> int | None:
    """In bytes. Past `memory.high` a process is not killed, but it all but stops."""
    limits = [
        number
        for group in _groups(root, "memory")
        for file in ("memory.max", "memory.high", "memory.limit_in_bytes")
        for number in _numbers(group / file)
    ]
    return min(limits, default=None)


def cpu_quota(root: Path = ROOT) -> float | None:
    """In cores."""
    quotas = []
    for group in _groups(root, "cpu"):
        old = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or old:
            case [quota, period]:
                quotas.append(quota / period)
    return min(quotas, default=None)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, since each one's limit holds."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            # A container may have its own group mounted as the top, so the top is always read.
            top = root / "sys/fs/cgroup" / (controllers and controller)
            own = PurePosixPath(path.lstrip("/"))
            yield from (top / group for group in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """Without "max", -1 and the like, which all mean that there is no limit."""
    numbers = (int(word) for word in _text(file).split() if word.isdecimal())
    return [number for number in numbers if 0 < number < _NO_LIMIT]


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
