"""What an operator does at a shell, for tests with real processes and a real broker."""

import json
import subprocess
import sysconfig
import time
import venv
from importlib.metadata import distribution
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from packaging.requirements import Requirement

from coordinator.broker.mosquitto import find_mosquitto
from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from nightfleet.local_fleet import NIGHTFLEET
from tests import forking

needs_mosquitto = pytest.mark.skipif(not find_mosquitto(), reason="Mosquitto is not installed")
BROKERS = [pytest.param("mosquitto", marks=needs_mosquitto), "embedded"]


def with_clock(setting):
    """The program, under a clock such as "+200d" or "@1970-01-02 00:00:00"."""
    if not (found := list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))):
        pytest.skip("faketime is not installed")
    variables = f"LD_PRELOAD={found[0]}", f"FAKETIME={setting}", "DONT_FAKE_MONOTONIC=1"
    return "env", *variables, "FAKETIME_FORCE_MONOTONIC_FIX=0", "NO_FAKE_STAT=1", *NIGHTFLEET


def night_of(fleet, name="doors", **options):
    """Run a short night of travel, and wait until the devices serve its outcome."""
    store = fleet.coordinator.store()
    job = jobs.make_job(name, "travel", None, {}, options.pop("rounds", 2), paused=True, **options)
    jobs.add(store, job, replace=True)
    return wait_for_night(fleet.coordinator, store.add_night(job).number, lambda _: None)[0]


def log_of(home, name="log.txt"):
    return (home.folder / name).read_text()


def attempt(*arguments, program=NIGHTFLEET):
    if program == NIGHTFLEET:
        done = forking.command(*arguments)
    else:
        done = subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run(*arguments, program=NIGHTFLEET):
    done = attempt(*arguments, program=program)
    assert done.returncode == 0, done.stderr
    return done.stdout


def ask(*arguments, program=NIGHTFLEET):
    return json.loads(run(*arguments, "--json", program=program))


def refusal(*arguments, program=NIGHTFLEET):
    done = attempt(*arguments, program=program)
    assert done.returncode != 0, done.stdout
    assert not done.stdout
    return done.stderr


def fetch(url, body=None, **headers):
    try:
        with build_opener(ProxyHandler({})).open(Request(url, body, headers)) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return result


def plain_install(folder):
    """An environment with just what `pip install .` brings, linked from this one. No network."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    wanted, linked = ["nightfleet"], set()
    while wanted:
        installed = distribution(wanted.pop())
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"} - linked:
            (site / top).symlink_to(installed.locate_file(top))
            linked.add(top)
        needs = map(Requirement, installed.requires or [])
        wanted += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return folder / "bin" / "python", "-P", "-m", "nightfleet"
