"""The files in deploy/monitoring, on a coordinator with synthetic nights and a real Prometheus."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest

from coordinator.jobs import jobs
from coordinator.records import CANCELLED
from coordinator.web.metrics import measure
from nightfleet.local_fleet import free_ports
from nightfleet_core.day.fleet_figures import KNOWN
from nightfleet_core.processes import start_child, stop_children
from nightfleet_core.protocol.messages import Tally
from tests.fleet.shell import eventually, fetch
from tests.outside.commands import installed
from tests.outside.relays import wait_for_port

FILES = Path(__file__).parents[2] / "deploy/monitoring"
ENDS = {"good": ("released", ""), "bad": ("failed", "Too few."), "stopped": ("failed", CANCELLED)}

# For each alert: the series that set it off, like ones that must not, and the minutes it waits.
ALERTS = {
    "CoordinatorDown": ({"up": 0}, {"up": 1}, 5),
    "MostDevicesAway": (
        *({"nightfleet_devices": 4, "nightfleet_devices_connected": count} for count in (1, 2)),
        30,
    ),
    "NightFailed": (*({'nightfleet_last_night{state="failed"}': its} for its in (1, 0)), 0),
    "NightHeld": (*({'nightfleet_last_night{state="held"}': its} for its in (1, 0)), 0),
    "NightsNeverEnd": ({"nightfleet_nights_open": 1}, {"nightfleet_nights_open": 0}, 1440),
    "NeedsAttention": (*({f'nightfleet_concerns{{kind="{k}"}}': 2} for k in ("stale", "held")), 10),
}


@pytest.fixture
def after_some_nights(hub):
    store, figures = hub.store(), dict.fromkeys(KNOWN, Tally(count=3, total=1))
    store.add_device("east")
    for name, (state, reason) in ENDS.items():
        jobs.add(store, job := jobs.make_job(name, "travel", None, {}, 1, paused=True))
        night = store.add_night(job).with_(figures=figures, round=2, by_round={1: {"loss": 0.5}})
        store.save([night.ended(state, reason, time.time())])


def test_every_series_that_the_files_name_is_served(after_some_nights, hub):
    served = measure(hub).decode()
    texts = ((FILES / name).read_text() for name in ("alerts.yml", "grafana.json"))
    named = {each for text in texts for each in re.findall(r"nightfleet_\w+", text)}
    assert len(named) > 10
    assert named <= {*re.findall(r"^\w+", served, re.MULTILINE)}
    assert 'nightfleet_last_night{name="stopped",state="cancelled"} 1' in served


@pytest.mark.slow
def test_each_alert_fires_when_it_should_and_no_sooner(tmp_path):
    def case(name, values, minutes, count):
        series = [
            {"series": 'up{job="nightfleet"}' if key == "up" else key, "values": f"{its}x1500"}
            for key, its in values.items()
        ]
        firing = f'count(ALERTS{{alertname="Nightfleet{name}", alertstate="firing"}}) or vector(0)'
        expected = [{"labels": "{}", "value": count}]
        check = {"expr": firing, "eval_time": f"{minutes}m", "exp_samples": expected}
        return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}

    cases = [case("CoordinatorDown", {}, 5, 1)]
    for name, (bad, good, wait) in ALERTS.items():
        cases += [case(name, bad, wait, 1), case(name, good, wait + 5, 0)]
        cases += [case(name, bad, wait - 1, 0)] if wait else []
    assert re.findall(r"alert: Nightfleet(\w+)", (FILES / "alerts.yml").read_text()) == [*ALERTS]
    plan = {"rule_files": [str(FILES / "alerts.yml")], "tests": cases}
    (file := tmp_path / "cases.yml").write_text(json.dumps(plan))
    done = subprocess.run([installed("promtool"), "test", "rules", file], capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_prometheus_scrapes_raises_alerts_and_answers_every_panel(
    after_some_nights, listening, hub, command, tmp_path
):
    folder, [port] = shutil.copytree(FILES, tmp_path / "prometheus"), free_ports(1)
    shutil.copy(hub.credentials.authority, folder)
    (folder / "nightfleet-token").write_text(command("token", "add", "prometheus")["token"] + "\n")
    text = (settings := folder / "prometheus.yml").read_text().replace("1m", "1s")
    text = text.replace("hub.example.org:8470", instance := str(hub.settings.http))
    settings.write_text(f"global: {{evaluation_interval: 1s}}\n{text}")

    def ask(path, **query):
        status, body = fetch(f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(query)}")
        return json.loads(body)["data"] if status == 200 else {}

    options = f"--config.file={settings}", f"--storage.tsdb.path={folder}/data"
    program = installed("prometheus"), f"--web.listen-address=127.0.0.1:{port}", *options
    prometheus = start_child(program, folder / "log.txt")
    try:
        wait_for_port(port)

        def firing():
            time.sleep(0.2)
            alerts = ask("alerts").get("alerts", [])
            return [each["annotations"]["summary"] for each in alerts if each["state"] == "firing"]

        assert eventually(firing) == ["The last night of bad failed."]
        answers = {}
        for panel in json.loads((FILES / "grafana.json").read_text())["panels"]:
            for target in panel["targets"]:
                query = target["expr"].replace("$instance", instance).replace("$name", ".*")
                answers[panel["title"]] = found = eventually(
                    lambda query=query: ask("query", query=query).get("result")
                )
                assert {*re.findall(r"{{(\w+)}}", target["legendFormat"])} <= {*found[0]["metric"]}
        ends = {each["metric"]["name"]: each["value"][1] for each in answers["Last night"]}
        assert ends == {"good": "1", "bad": "3", "stopped": "4"}
    finally:
        stop_children([prometheus])
