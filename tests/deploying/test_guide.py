"""docs/guides/deploy.md, followed on a Debian that boots in qemu, with synthetic records.

The stages share one install, because everything in the emulator takes ten times as long.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from coordinator.home.folder import Home
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.processes import stop_children
from nightfleet_core.version import VERSION
from tests.deploying import image
from tests.deploying.deployment import COMMAND, HOME, UNIT, Deployment
from tests.deploying.gateway import PATIENCE_SECONDS
from tests.fleet import shell
from tests.fleet.doors import add_villages, write_doors

SOURCE = Path(__file__).parents[2]
OLD_COMMIT, OLD_VERSION = "827e8f7", "0.1.0"
PROGRAMS = "qemu-system-x86_64", "qemu-img", "debootstrap", "mkfs.ext4", "ssh", "git", "mosquitto"
ROUNDS, PACKAGES = 2, "lib/python3.11/site-packages"
HUB_HOME, HUB_PYTHON, HUB_UNIT = (
    "/var/lib/nightfleet-hub",
    "/opt/hub/bin/python",
    "nightfleet-coordinator",
)
# A measured profile would tie the outcome to the emulator's speed.
PROFILE = b"""
name = "emulated"
memory_mb = 1800
cores = 1
gflops = 0.1
uplink_kbps = 5000
round_trip_ms = 40
window_minutes = 240
latency_ms = 60000
"""


def patient(survey):
    """The program with a longer survey: on a busy machine, the emulator misses its 90 seconds."""
    script = f"import {survey} as survey; survey.SURVEY_SECONDS = {PATIENCE_SECONDS}"
    return sys.executable, "-P", "-c", f"{script}; from nightfleet.cli import main; main()"


def job_options():
    far_from_now = f"{(time.localtime().tm_hour + 12) % 24:02}:00"  # so no night comes between
    return "--task", "travel", "--rounds", ROUNDS, "--at", far_from_now


def join_and_install_the_service(fleet):
    gateway, site = fleet.gateway, fleet.folder / "old-site"
    shutil.unpack_archive(fleet.old_bundle, site)
    shutil.unpack_archive(next(site.glob("*/wheels/nightfleet-*.whl")), site, "zip")
    fleet.program = "env", f"PYTHONPATH={site}", *patient("coordinator.rules.phase")
    fleet.on_hub(
        "coordinator", "init", "--mqtt-port", fleet.ports[0], "--http-port", fleet.ports[1]
    )
    fleet.start_coordinator()
    invite = fleet.on_hub("coordinator", "invite", "east")["invite"]

    gateway.switch_on()
    gateway.plug_in()
    gateway.receive(write_doors(fleet.folder / "doors.csv", "east"))
    gateway.run("cat > emulated.toml", PROFILE)
    gateway.run(f"""
        sudo useradd --system nightfleet
        sudo {COMMAND} agent join {invite} --profile emulated.toml --home {HOME}
        sudo {COMMAND} agent ingest travel doors.csv --home {HOME}
        sudo chown -R nightfleet: {HOME}
        sudo {COMMAND} agent install-service --home {HOME}
    """)


def run_a_first_night(fleet):
    fleet.wait_until_connected()
    fleet.on_hub("job", "add", "doors", *job_options())
    assert fleet.night() == 1


def upgrade(fleet):
    gateway = fleet.gateway
    fleet.on_hub("coordinator", "backup", fleet.folder / "fleet.tar.gz")
    stop_children(fleet.coordinators)
    fleet.program = patient("coordinator.rules.phases.survey")
    fleet.on_hub("job", "edit", "doors", "--aggregation", "mean")
    fleet.start_coordinator()

    backup = f"agent backup /var/backups/agent.tar.gz --home {HOME}"
    gateway.run(f"sudo {COMMAND} {backup}")
    gateway.receive(fleet.bundle)
    gateway.run(f"tar -xzf {fleet.bundle.name}")
    # Some systems give root this mask, and the service's user must still read the program.
    gateway.run(f"sudo sh -c 'umask 077; {fleet.installer}'")
    assert fleet.status()["version"] == VERSION
    assert fleet.answer() == 1


def run_a_night_after_the_upgrade(fleet):
    fleet.gateway.run(f"sudo nightfleet agent install-service --home {HOME}")
    fleet.wait_until_connected()
    assert fleet.night() == 2
    assert Home.open(fleet.hub).store().devices()[0].hello.version == VERSION
    assert fleet.gateway.run(f"sudo find {HOME} ! -user nightfleet") == ""


def cut_the_power_in_a_round(fleet):
    store = Home.open(fleet.hub).store()
    number = fleet.on_hub("job", "run", "doors")["number"]
    shell.eventually(lambda: store.night(number).heard_by_round, PATIENCE_SECONDS)
    fleet.gateway.cut_power()
    assert store.night(number).state == "training"

    fleet.gateway.switch_on()
    fleet.wait_for(lambda: fleet.service("ActiveState") == "active")
    assert fleet.answer() == 2, "it serves before it has a network"
    fleet.gateway.plug_in()
    fleet.wait_for(lambda: store.night(number).is_over)
    night = store.night(number)
    assert (night.state, night.rounds_by_device) == ("released", {"east": ROUNDS}), night.reason
    fleet.wait_until_it_serves(3)


def hang_the_agent(fleet):
    assert fleet.service("NRestarts") == "0", "the watchdog has left a working agent alone"
    fleet.gateway.run(f"sudo kill -STOP {fleet.service('MainPID')}")
    fleet.wait_for(lambda: fleet.service("NRestarts") == "1")
    fleet.wait_for(lambda: fleet.service("ActiveState") == "active")
    journal = fleet.gateway.run(f"sudo journalctl --boot --unit {UNIT} --output cat")
    assert "Failed with result 'watchdog'" in journal
    assert "edge_agent/service.py" in journal, "it shows where the agent hung"
    assert fleet.answer() == 3


def run_a_coordinator_as_a_service(fleet):
    """That of a second fleet, whose device is on this machine."""
    gateway, home, program = fleet.gateway, HUB_HOME, HUB_PYTHON
    with LocalFleet(fleet.folder / "second", "embedded") as second:
        add_villages(second, "west", start=False)
        second.stop_coordinator()
        hub = second.coordinator
        shell.run("job", "add", "doors", *job_options(), "--home", hub.folder)
        shell.run("job", "edit", "doors", "--aggregation", "mean", "--home", hub.folder)
        gateway.receive(Path(shutil.make_archive(fleet.folder / "hub", "tar", hub.folder)))
        gateway.run(f"""
            sudo mount -o ro /dev/vdb /mnt
            sudo python3 -m venv --without-pip /opt/hub
            printf '%s\\n' $(readlink -f /opt/nightfleet/current)/{PACKAGES} /mnt > borrowed.pth
            sudo cp borrowed.pth /opt/hub/{PACKAGES}
            sudo mkdir {home}
            sudo tar -xf hub.tar -C {home}
            sudo chown -R nightfleet: {home}
            sudo {program} -m nightfleet coordinator install-service --home {home}
        """)
        gateway.let_in([hub.settings.http.port, hub.settings.mqtt.port])
        second.start_agent("west")
        west = "agent", "status", "--home", second.agents["west"].folder
        fleet.wait_for(lambda: shell.ask(*west)["connected"])
        night = f"sudo {program} -m nightfleet job run doors --wait --json --home {home}"
        assert json.loads(gateway.run(night))["state"] == "released"
        fleet.wait_for(lambda: "doors" in shell.ask(*west)["serving"])
    assert fleet.service("NRestarts", HUB_UNIT) == "0"
    assert "Traceback" not in gateway.run("sudo journalctl --unit nightfleet-coordinator")
    gateway.run("sudo systemctl disable --now nightfleet-coordinator")
    assert fleet.service("Result", HUB_UNIT) == "success"


def go_back(fleet):
    gateway = fleet.gateway
    refused = gateway.attempt(f"sudo {fleet.installer} --back")
    assert refused.returncode == 1, refused.stdout
    assert "written by a newer nightfleet" in refused.stderr
    assert "restore the backup" in refused.stderr
    gateway.run(f"""
        sudo systemctl stop {UNIT}
        sudo mv {HOME} {HOME}.newer
        sudo nightfleet agent restore /var/backups/agent.tar.gz --home {HOME}
        sudo chown -R nightfleet: {HOME}
        sudo systemctl start {UNIT}
    """)
    fleet.wait_until_connected()
    assert fleet.status()["version"] == OLD_VERSION
    current = Home.open(fleet.hub).store().current_release("doors").number
    fleet.wait_until_it_serves(current)
    assert fleet.night() == current + 1


def hang_a_coordinator_with_mosquitto_and_a_low_port(fleet):
    gateway, broker = fleet.gateway, "/usr/sbin/mosquitto"
    libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", broker], text=True))
    packed = subprocess.check_output(["tar", "-chP", broker, *libraries])
    gateway.run("sudo tar -xP --skip-old-files --keep-directory-symlink", packed)
    settings = json.loads(gateway.run(f"sudo cat {HUB_HOME}/coordinator.json"))
    settings["http"]["port"], settings["broker"] = 443, "mosquitto"
    gateway.run(f"sudo tee {HUB_HOME}/coordinator.json", json.dumps(settings).encode())
    gateway.run(f"sudo systemctl stop {UNIT}; sudo systemctl start --no-block {HUB_UNIT}")

    def check_it_runs():
        fleet.wait_for(lambda: fleet.service("ActiveState", HUB_UNIT) == "active")
        assert gateway.run("grep -lx mosquitto /proc/[0-9]*/comm | wc -l") == "1"
        gateway.run("python3 -", b"import socket; socket.create_connection(('127.0.0.1', 443))")

    check_it_runs()
    gateway.run(f"sudo kill -STOP {fleet.service('MainPID', HUB_UNIT)}")
    fleet.wait_for(lambda: fleet.service("NRestarts", HUB_UNIT) == "1")
    check_it_runs()
    assert "Failed with result 'watchdog'" in gateway.run(f"sudo journalctl --unit {HUB_UNIT}")


STAGES = (
    join_and_install_the_service,
    run_a_first_night,
    upgrade,
    run_a_night_after_the_upgrade,
    cut_the_power_in_a_round,
    hang_the_agent,
    run_a_coordinator_as_a_service,
    go_back,
    hang_a_coordinator_with_mosquitto_and_a_low_port,
)


def bundle_of(source):
    command = "sh", source / "deploy/bundle.sh", sys.executable, "x86_64", "3.11"
    return Path(subprocess.check_output(command, text=True).splitlines()[-1])


@pytest.fixture
def debian(tmp_path):
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"these programs are not installed: {', '.join(missing)}")
    # The bundle.sh of 0.1.0 builds rightly only for the Python that runs it.
    if (platform.machine(), sys.version_info[:2]) != ("x86_64", (3, 11)):
        pytest.skip("it needs x86-64 and Python 3.11, like the gateway")
    folder = Path(os.environ.get("NIGHTFLEET_DEBIAN_IMAGE") or tmp_path / "debian").absolute()
    if not image.is_built(folder):
        if os.geteuid() != 0 or not image.debian_mirror():
            pytest.skip("making the image needs root, on a Debian that has run `apt-get update`")
        archive = tmp_path / "old.tar"
        if subprocess.run(["git", "-C", SOURCE, "archive", "-o", archive, OLD_COMMIT]).returncode:
            pytest.skip(f"this checkout lacks commit {OLD_COMMIT}, which is version {OLD_VERSION}")
        shutil.unpack_archive(archive, tmp_path / "old")
        image.build(folder, bundle_of(tmp_path / "old"))
    return folder


@pytest.mark.slow
@pytest.mark.timeout(3 * 3600)
def test_a_gateway_is_installed_upgraded_and_taken_back_and_outlives_a_power_cut_and_a_hang(
    debian, tmp_path
):
    fleet = Deployment(debian, tmp_path, bundle_of(SOURCE))
    try:
        for stage in STAGES:
            print(time.strftime("%X"), stage.__name__, flush=True)
            stage(fleet)
    finally:
        fleet.gateway.cut_power()
        stop_children(fleet.coordinators)
