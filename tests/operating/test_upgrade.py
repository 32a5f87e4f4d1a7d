"""deploy/install.sh, on bundles of a stand-in package, so that it takes seconds."""

import ensurepip
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "deploy/install.sh"


def bundle(folder, version, service=""):
    (wheels := folder / version / "wheels").mkdir(parents=True)
    info = f"nightfleet-{version}.dist-info"
    files = {
        "onnxruntime.py": f"def main(): print('version {version}')",
        "edge_agent/service.py": service,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: nightfleet\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\nnightfleet = onnxruntime:main\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(wheels / f"nightfleet-{version}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    places = Path(ensurepip.__file__).with_name("_bundled"), Path("/usr/share/python-wheels")
    shutil.copy(next(path for place in places for path in place.glob("pip-*.whl")), wheels)
    (wheels.parent / "FOR").write_text(f"{platform.machine()} 3.{sys.version_info.minor}\n")
    subprocess.run("sha256sum wheels/* > SHA256SUMS", shell=True, cwd=wheels.parent, check=True)
    return shutil.copy(SCRIPT, wheels.parent)


def test_an_upgrade_can_be_taken_back_and_one_that_does_not_start_changes_nothing(tmp_path):
    prefix = tmp_path / "opt"

    def after(*command):
        settings = {"PREFIX": str(prefix), "PYTHON": sys.executable, "PYTHONPATH": ""}
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        running = subprocess.check_output([prefix / "current/bin/nightfleet"], text=True)
        return done.returncode, running.split()[-1]

    first, second = bundle(tmp_path, "1"), bundle(tmp_path, "2")
    assert after(first) == (0, "1")
    assert after(first, "--back") == (1, "1")
    assert after(second) == (0, "2")
    assert after(bundle(tmp_path, "3", service="raise SystemExit(4)")) == (1, "2")
    assert after(second, "--back") == (0, "1")
    assert len(list((prefix / "versions").iterdir())) == 2
