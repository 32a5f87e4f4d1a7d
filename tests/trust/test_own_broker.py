"""An operator's own Mosquitto, with passwords, over TLS and WebSockets."""

import socket
import subprocess
from contextlib import contextmanager

from coordinator.broker.mosquitto import find_mosquitto
from coordinator.home.authority import Authority
from coordinator.home.folder import Home
from edge_agent.home.folder import Home as AgentHome
from nightfleet.local_fleet import LocalFleet, free_ports
from nightfleet_core.processes import start_child, stop_children
from nightfleet_core.trust.tls import Credentials
from tests.fleet.doors import write_doors
from tests.fleet.shell import attempt, eventually, log_of, needs_mosquitto, night_of, run

pytestmark = needs_mosquitto


@contextmanager
def fleet_on(folder, scheme, monkeypatch, *more):
    port, http, spare = free_ports(3)
    Authority.create(own := Credentials(folder / "keys"), "the operator's", "localhost")
    (passwords := folder / "passwords").write_text("hub:open-sesame\neast:open-sesame\n")
    subprocess.run(["mosquitto_passwd", "-U", passwords], check=True)
    lines = [
        "user root",
        f"password_file {passwords}",
        *more,
        f"listener {spare} 127.0.0.1",
        f"listener {port} 127.0.0.1",
    ]
    lines += ["socket_domain ipv4", f"certfile {own.certificate}", f"keyfile {own.key}"]
    (folder / "own.conf").write_text(
        "\n".join([*lines, *["protocol websockets"] * (scheme == "wss"), ""])
    )
    broker = start_child([find_mosquitto(), "-c", folder / "own.conf"], folder / "own.log")
    monkeypatch.setenv("NIGHTFLEET_BROKER_PASSWORD", "open-sesame")
    try:
        eventually(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0, 20)
        fleet, home = LocalFleet(folder / "unused"), folder / "hub"
        login = ("--broker-user", "hub", "--broker-authority", own.authority)
        run(
            "coordinator",
            "init",
            "--home",
            home,
            "--http-port",
            http,
            "--broker",
            f"{scheme}://127.0.0.1:{port}",
            *login,
        )
        fleet.coordinator = Home.open(home)
        with fleet:
            invite = run("coordinator", "invite", "east", "--home", home).strip()
            east = ("--home", folder / "east")
            run("agent", "join", invite, *east, "--profile", "generic", "--broker-user", "east")
            run("agent", "ingest", "travel", write_doors(folder / "doors.csv", "east"), *east)
            fleet.agents["east"] = AgentHome.open(folder / "east")
            yield fleet
    finally:
        stop_children([broker])


def test_a_night_runs_over_websockets_and_doctor_names_a_wrong_password(tmp_path, monkeypatch):
    with fleet_on(tmp_path, "wss", monkeypatch) as fleet:
        east = fleet.agents["east"]
        fleet.start_agent("east")
        fleet.wait_until_connected()
        assert night_of(fleet).state == "released"

        fleet.stop_agent("east")
        login = east.credentials.broker_login
        assert login.stat().st_mode & 0o777 == 0o600
        assert "open-sesame" not in log_of(east) + log_of(fleet.coordinator)
        login.write_text(login.read_text().replace("open", "shut"))
        assert "FAIL broker's login" in attempt("agent", "doctor", "--home", east.folder).stdout


def test_a_brokers_packet_limit_is_named_and_ends_the_night(tmp_path, monkeypatch):
    with fleet_on(tmp_path, "mqtts", monkeypatch, "max_packet_size 20000") as fleet:
        fleet.start_agent("east")
        night = night_of(fleet)
    assert night.state == "failed"
    assert "max_packet_size" in night.reason
