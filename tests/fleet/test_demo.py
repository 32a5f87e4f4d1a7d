import json
import os
import shutil
import signal
import subprocess
from itertools import takewhile

import psutil
import pytest

from coordinator.home.folder import Home
from coordinator.watching.days import ScorecardView
from nightfleet.local_fleet import NIGHTFLEET
from tests.fleet.doors import VILLAGES, write_doors
from tests.fleet.shell import ask, refusal, run


def left_behind(out):
    return [
        process.info["cmdline"]
        for process in psutil.process_iter(["cmdline"])
        if str(out) in " ".join(process.info["cmdline"] or [])
    ]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    return out, run("demo", "--out", out)


def test_the_demo_runs_ten_agents_to_a_prediction_and_a_report(demo):
    out, said = demo
    report = json.loads((out / "report.json").read_text())

    assert (report["state"], report["devices"], report["synthetic"]) == ("released", 10, True)
    assert "the records are synthetic" in said
    assert "Chance of going out" in said
    assert not left_behind(out)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_opens_in_a_browser_and_says_that_it_is_synthetic(demo, tmp_path):
    options = ["--headless", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    options += ["--no-first-run", "--disable-component-update", f"--user-data-dir={tmp_path}"]
    options += ["--no-sandbox"] * (os.geteuid() == 0)
    url = (demo[0] / "report.html").as_uri()
    page = subprocess.run(["chromium", *options, url], capture_output=True, text=True).stdout

    assert "Synthetic data" in page
    assert page.count("<svg") >= 9
    assert "http://" not in page.replace("http://www.w3.org", "")


@pytest.mark.slow
def test_ctrl_c_in_the_night_leaves_no_process_behind(tmp_path):
    data = write_doors(tmp_path / "doors.csv", *VILLAGES)
    command = [*NIGHTFLEET, "demo", "--data", data, "--out", tmp_path, "--rounds", "5000"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        assert any(line.startswith("Round 1") for line in process.stdout)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        _, complaint = process.communicate()

    assert len(children) >= 4
    assert not [child for child in children if child.is_running()]
    assert process.returncode != 0
    assert "Traceback" not in complaint


def test_the_demo_never_clears_a_folder_that_it_did_not_make(tmp_path):
    (tmp_path / "fleet").mkdir()
    assert "no demo made it" in refusal("demo", "--out", tmp_path)


@pytest.mark.slow
def test_the_traffic_demo_plays_a_day_with_forecasts_alarms_and_a_scorecard(tmp_path):
    options = ["--out", tmp_path, "--rounds", "4", "--keep-running"]
    command = [*NIGHTFLEET, "demo", "traffic", *options]
    with subprocess.Popen(command, text=True, stdout=subprocess.PIPE) as process:
        try:
            said = "".join(takewhile(lambda line: "The day is over" not in line, process.stdout))
            print(said)
            home = ("--home", tmp_path / "fleet/devices/owner-1")
            alarms, card = (
                ask("agent", "alarms", *home),
                ask("agent", "scorecard", "traffic", *home),
            )
            run("agent", "report", *home)
            hub = Home.open(tmp_path / "fleet/coordinator")
            assert ScorecardView.of(hub.store().last_night("traffic")).devices == 4
            assert "no new record" not in run("coordinator", "status", "--home", hub.folder)
        finally:
            process.send_signal(signal.SIGINT)

    assert said.count(": forecast ") >= 24 and "rule's error" in said
    assert alarms["alarms"] == []
    assert {"low", "silent"} <= {each["kind"] for each in alarms["closed"]}
    assert len(card["days"]) == 1 and not left_behind(tmp_path)


@pytest.mark.slow
def test_the_city_ends_with_a_route_that_avoids_a_crowd(tmp_path):
    said = run("demo", "city", "--out", tmp_path)
    page = (tmp_path / "route.html").read_text()

    assert "are synthetic" in said and "Synthetic data" in page
    assert "% of the crowding" in said and "% of the crowding" in page
    assert "No forecast" not in said
    assert not left_behind(tmp_path)


def test_the_city_takes_no_records():
    assert "takes no --data" in refusal("demo", "city", "--data", "doors.csv")
