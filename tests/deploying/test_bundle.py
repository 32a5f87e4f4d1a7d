"""Which wheels a bundle gets, from a folder of stand-in packages."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "deploy/download_wheels.py"
LOCK = "arrays==1 ; python_full_version < '3.12'\narrays==2 ; python_full_version >= '3.12'\n"


def wheel(folder, name, version, *headers):
    folder.mkdir(exist_ok=True)
    info, path = f"{name}-{version}.dist-info", folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        lines = "Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *headers
        archive.writestr(f"{info}/METADATA", "\n".join(lines))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return path


def download(folder, machine, python, *needs):
    index = folder / "index"
    wheel(index, "arrays", 1, "Requires-Dist: backport; python_version < '3.14'")
    wheel(index, "arrays", 2, "Requires-Python: >=3.12")
    for name, version in (("arrays", 3), ("backport", 1), ("pins", 1), ("photos", 1), ("lint", 1)):
        wheel(index, name, version)
    headers = ("Provides-Extra: vision", *(f"Requires-Dist: {need}" for need in needs))
    agent = wheel(folder / "my wheels", "agent", 1, *headers)
    (lock := folder / "lock").write_text(LOCK)
    (wheels := folder / "wheels").mkdir()
    done = subprocess.run(
        [sys.executable, SCRIPT, wheels, lock, machine, python, f"{agent}[vision]"],
        env=os.environ
        | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index), "PIP_CONFIG_FILE": os.devnull},
        capture_output=True,
        text=True,
    )
    return done, {path.name.removesuffix("-py3-none-any.whl") for path in wheels.iterdir()}


@pytest.mark.parametrize(
    ("machine", "python", "its_own"),
    [("x86_64", "3.11", {"arrays-1", "backport-1"}), ("aarch64", "3.14", {"arrays-2", "pins-1"})],
)
def test_a_bundle_holds_what_the_gateway_needs_whichever_python_builds_it(
    tmp_path, machine, python, its_own
):
    needs = "arrays", "pins; platform_machine == 'aarch64'"
    extras = "photos; extra == 'vision'", "lint; extra == 'dev'"
    done, wheels = download(tmp_path, machine, python, *needs, *extras)
    assert wheels == {"agent-1", "photos-1", *its_own}, done.stderr


def test_a_need_that_the_lock_rules_out_makes_no_bundle(tmp_path):
    done, wheels = download(tmp_path, "x86_64", "3.11", "arrays>=3")
    assert (done.returncode, wheels) == (1, set())
    assert "arrays>=3" in done.stdout + done.stderr
    assert "No bundle was made" in done.stderr
