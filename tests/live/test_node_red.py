"""The example flow, in a real Node-RED."""

import json
import shutil
from datetime import date, timedelta
from pathlib import Path

import pytest

from edge_agent.home.events import AlarmChanged
from nightfleet.local_fleet import free_ports
from nightfleet_core.day.alarms import Alarm
from nightfleet_core.processes import start_child, stop_children
from tests.fleet.shell import eventually, fetch

EXAMPLE = Path(__file__).parents[2] / "examples/node-red"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("node-red"), reason="node-red is not on the PATH"),
]


@pytest.fixture
def node_red(broker, tmp_path):
    (folder := tmp_path / "node-red").mkdir()
    [port], log = free_ports(1), tmp_path / "node-red.log"
    flow = (EXAMPLE / "flow.json").read_text().replace('"1883"', f'"{broker.port}"')
    (folder / "flows.json").write_text(flow)
    settings = {"uiHost": "127.0.0.1", "uiPort": port, "flowFile": "flows.json"}
    settings |= {"httpAdminRoot": False, "telemetry": {"enabled": False}}
    (folder / "settings.js").write_text(f"module.exports = {json.dumps(settings)};")
    process = start_child([shutil.which("node-red"), "--userDir", folder], log)
    try:
        eventually(lambda: "Connected to broker" in log.read_text())
        yield f"http://127.0.0.1:{port}"
    finally:
        stop_children([process])


def test_the_example_flow_brings_records_in_and_passes_reminders_and_alarms_on(
    device, broker, node_red, clock
):
    def notified():
        return {got.topic: got.payload.decode() for got in broker.heard if "notify" in got.topic}

    broker.listen("notify/#")
    broker.listen("lobby/board")
    clock(6, 45)
    settings = (EXAMPLE / "settings.toml").read_text().replace("1883", str(broker.port))
    device.with_residents(**{"3/17": 7}).start(settings).connected(broker)
    assert "07:00" in eventually(notified)["notify/residents/3%2F17"]

    opening = {"card": 18, "door": "gate", "time": f"{date.today() - timedelta(1)}T18:40:00"}
    as_json = {"Content-Type": "application/json"}
    assert fetch(f"{node_red}/door", b"{}", **as_json)[0] == 400
    assert fetch(f"{node_red}/door", json.dumps(opening).encode(), **as_json)[0] == 200
    eventually(lambda: [each for each in broker.on("lobby/board") if each["residents"] == 2])

    alarm = Alarm("North", "silent", "", None, "It is silent.")
    device.home.events.announce(AlarmChanged("traffic", alarm))
    assert eventually(lambda: notified().get("notify/caretaker")) == "east, North: It is silent."
