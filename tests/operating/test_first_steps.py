"""The commands of docs/start.md, as they stand there, on free ports."""

import os
import re
import subprocess
import sys
from pathlib import Path

from nightfleet.local_fleet import free_ports

ROOT = Path(__file__).parents[2]


def test_the_first_steps_end_in_a_prediction(tmp_path):
    commands = re.search(r"```sh\n(.*?)```", (ROOT / "docs/start.md").read_text(), re.S)[1]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    mqtt, http = map(str, free_ports(2))
    settings = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "NIGHTFLEET_COORDINATOR_INIT_MQTT_PORT": mqtt,
        "NIGHTFLEET_COORDINATOR_INIT_HTTP_PORT": http,
    }
    script = f"set -e; trap 'kill $(jobs -p); wait' EXIT\n{commands}"
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert "Release 1 is out" in done.stdout
    assert "Household 17" in done.stdout
