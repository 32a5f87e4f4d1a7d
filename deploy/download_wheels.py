"""download_wheels.py FOLDER LOCK MACHINE PYTHON_VERSION REQUIREMENT...: wheels for another machine.

With --python-version, pip chooses files for that Python, but still reads markers such as
`python_version < "3.14"` for the one that runs it. So the markers are read here.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from importlib.metadata import PathDistribution
from pathlib import Path

# pip's own copies, so that any Python with pip can build a bundle.
from pip._vendor.packaging.requirements import Requirement
from pip._vendor.packaging.utils import canonicalize_name, parse_wheel_filename

GLIBC_MINORS = range(28, 16, -1)


def download(folder: Path, lock: Path, machine: str, version: str, wanted: set[str]) -> None:
    """Ask again with what the wheels need, until they need nothing new."""
    gateway = {
        "python_version": version,
        "python_full_version": f"{version}.0",
        "implementation_version": f"{version}.0",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "platform_machine": machine,
        "platform_system": "Linux",
        "sys_platform": "linux",
        "os_name": "posix",
    }
    tags = [*(f"manylinux_2_{minor}" for minor in GLIBC_MINORS), "manylinux2014"]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    pip += [f"--python-version={version}", *(f"--platform={tag}_{machine}" for tag in tags)]
    locked = "\n".join(_that_apply(lock.read_text().splitlines(), gateway, ()))
    wheels: dict[str, Path] = {}
    with tempfile.TemporaryDirectory() as scratch:
        (pins := Path(scratch, "pins.txt")).write_text(locked)
        while names := {_name_of(line) for line in wanted if not _is_met(line, wheels)}:
            asked = sorted(line for line in wanted if _name_of(line) in names)
            place = Path(tempfile.mkdtemp(dir=scratch))
            failed = subprocess.run(
                [*pip, "--constraint", pins, "--dest", place, *asked]
            ).returncode
            wheels |= {parse_wheel_filename(path.name)[0]: path for path in place.iterdir()}
            if failed or not all(_is_met(line, wheels) for line in asked):
                sys.exit(f"No bundle was made: pip lacks a wheel for {machine}, Python {version}.")
            # A wheel that is at hand may be wanted again, with another extra.
            while new := {n for w in wheels.values() for n in _needs(w, wanted, gateway)} - wanted:
                wanted = wanted | new
        for wheel in wheels.values():
            shutil.copy(wheel, folder)


def _name_of(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def _is_met(line: str, wheels: dict[str, Path]) -> bool:
    if (wheel := wheels.get(_name_of(line))) is None:
        return False
    version = parse_wheel_filename(wheel.name)[1]
    return Requirement(line).specifier.contains(version, prereleases=True)


def _needs(wheel: Path, wanted: set[str], gateway: dict[str, str]) -> set[str]:
    name = parse_wheel_filename(wheel.name)[0]
    asked = [Requirement(line) for line in wanted if _name_of(line) == name]
    with zipfile.ZipFile(wheel) as archive:
        [info] = (top for top in zipfile.Path(archive).iterdir() if top.name.endswith(".dist-info"))
        lines = PathDistribution(info).requires or []
    return _that_apply(lines, gateway, [extra for each in asked for extra in each.extras])


def _that_apply(lines: Iterable[str], gateway: dict[str, str], extras: Iterable[str]) -> set[str]:
    """Without their markers, which pip would read again."""
    found, cases = set(), [gateway | {"extra": extra} for extra in ("", *extras)]
    for requirement in map(Requirement, lines):
        marker, requirement.marker = requirement.marker, None
        if marker is None or any(map(marker.evaluate, cases)):
            found.add(str(requirement))
    return found


def _as_requirement(word: str) -> str:
    """A wheel's path, perhaps with [extras] after it, gets the name of its package."""
    path, is_wheel, extras = word.rpartition(".whl")
    if not is_wheel:
        return word
    wheel = Path(f"{path}.whl").resolve()
    return f"{wheel.name.partition('-')[0]}{extras} @ {wheel.as_uri()}"


if __name__ == "__main__":
    folder, lock, machine, version, *words = sys.argv[1:]
    download(Path(folder), Path(lock), machine, version, set(map(_as_requirement, words)))
