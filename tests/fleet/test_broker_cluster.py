"""A night over two RabbitMQ nodes, of which one is killed. It needs RabbitMQ 3.12 to 4.1."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from coordinator.home.folder import Home
from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from nightfleet.local_fleet import LocalFleet, free_ports
from tests.fleet.doors import write_doors
from tests.fleet.shell import eventually, log_of, run

SERVER = shutil.which("rabbitmq-server", path=f"{os.environ.get('NIGHTFLEET_RABBITMQ')}/bin")
pytestmark = pytest.mark.skipif(
    not SERVER, reason="set NIGHTFLEET_RABBITMQ to a conda environment with rabbitmq-server=4.1"
)


@contextmanager
def process(command, log, **settings):
    path = f"{Path(SERVER).parent}:{os.environ['PATH']}"
    with log.open("w") as output:
        child = subprocess.Popen(
            command,
            env=os.environ | settings | {"PATH": path},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield child
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def node(folder, name, mqtt_port, common):
    (own := folder / name).mkdir()
    (own / "plugins").write_text("[rabbitmq_mqtt].")
    (own / "rabbitmq.conf").write_text(
        "listeners.tcp = none\n"
        f"mqtt.listeners.tcp.1 = 127.0.0.1:{mqtt_port}\n"
        "distribution.listener.interface = 127.0.0.1\n"
        "cluster_formation.peer_discovery_backend = classic_config\n"
        "cluster_formation.classic_config.nodes.1 = one@localhost\n"
        "cluster_formation.classic_config.nodes.2 = two@localhost\n"
    )
    return process(
        [SERVER],
        own / "log.txt",
        RABBITMQ_NODENAME=f"{name}@localhost",
        RABBITMQ_DIST_PORT=str(free_ports(1)[0]),
        RABBITMQ_CONFIG_FILE=str(own / "rabbitmq.conf"),
        RABBITMQ_ENABLED_PLUGINS_FILE=str(own / "plugins"),
        RABBITMQ_MNESIA_BASE=str(own),
        RABBITMQ_LOG_BASE=str(own),
        **common,
    )


@pytest.fixture
def nodes(tmp_path):
    """Each node's process, by its MQTT port."""
    epmd, *ports = free_ports(3)
    common = {"HOME": str(tmp_path), "ERL_EPMD_PORT": str(epmd), "ERL_EPMD_ADDRESS": "127.0.0.1"}
    (tmp_path / ".erlang.cookie").write_text("for-this-test")
    (tmp_path / ".erlang.cookie").chmod(0o400)
    with ExitStack() as running:
        running.enter_context(
            process([Path(SERVER).with_name("epmd")], tmp_path / "epmd.txt", **common)
        )
        started = {
            port: running.enter_context(node(tmp_path, name, port, common))
            for name, port in zip(("one", "two"), ports, strict=True)
        }
        eventually(lambda: all(map(answers, ports)), 180)
        yield started


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_night_outlasts_the_node_that_the_coordinator_is_on(nodes, tmp_path):
    fleet, home = LocalFleet(tmp_path / "fleet"), tmp_path / "hub"
    cluster = "mqtt://" + ",".join(f"127.0.0.1:{port}" for port in nodes)
    run("coordinator", "init", "--home", home, "--http-port", free_ports(1)[0], "--broker", cluster)
    fleet.coordinator = Home.open(home)
    with fleet:
        for name in ("east", "north", "west"):
            fleet.add_device(name, "travel", [write_doors(tmp_path / f"{name}.csv", name)])
            fleet.start_agent(name)
        fleet.wait_until_connected()
        [lost] = (
            port
            for port in nodes
            if f"Connected to the broker at 127.0.0.1:{port}" in log_of(fleet.coordinator)
        )
        store = fleet.coordinator.store()
        jobs.add(
            store, job := jobs.make_job("doors", "travel", None, {}, 30, quorum=1, paused=True)
        )
        number = store.add_night(job).number

        eventually(lambda: store.night(number).round >= 2, 180)
        os.killpg(nodes[lost].pid, signal.SIGKILL)
        assert store.night(number).state == "training"
        night, lagging = wait_for_night(fleet.coordinator, number, lambda night: None)

    assert (night.state, lagging, set(night.heard_by_round.values())) == ("released", [], {3})
    assert f"Lost the connection to the broker at 127.0.0.1:{lost}" in log_of(fleet.coordinator)
