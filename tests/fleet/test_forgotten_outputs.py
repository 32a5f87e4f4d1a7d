"""After `agent forget`, no file and no retained message names the household."""

import json
import shutil
import time
from contextlib import contextmanager

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.broker.mosquitto import find_mosquitto
from edge_agent.records import backup
from nightfleet.local_fleet import LocalFleet, free_ports
from nightfleet_core.processes import start_child, stop_children
from tests.fleet.doors import DAY_AFTER, add_villages, household
from tests.fleet.shell import ask, eventually, needs_mosquitto, night_of

pytestmark = needs_mosquitto


class Site:
    def __init__(self, fleet):
        self.fleet, self.home, [self.port] = fleet, fleet.agents["east"], free_ports(1)
        self.plain = self.home.settings().path.read_text()
        (fleet.folder / "site.conf").write_text(
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\nuser root\n"
            f"persistence true\npersistence_location {fleet.folder}/\n"
        )

    def start_broker(self):
        command = [find_mosquitto(), "-c", self.fleet.folder / "site.conf"]
        self.broker = start_child(command, self.fleet.folder / "site.log")

    def set_outputs(self, **households):
        """Each is named after its topic and its file, and None asks about everyone."""
        text = f'{self.plain}[site_broker]\nhost = "127.0.0.1"\nport = {self.port}\n'
        for name, number in households.items():
            whom = f', household = "{household("east", number)}"' if number else ""
            text += f'[[outputs]]\ntask = "travel"\nquestion = {{ date = "{DAY_AFTER}"{whom} }}\n'
            text += f'topic = "out/{name}"\nfile = "{name}.answer"\n'
        self.home.settings().path.write_text(text)

    def retained(self):
        heard, client = {}, Client(CallbackAPIVersion.VERSION2)
        client.on_message = lambda _, __, got: heard.update({got.topic: got.payload.decode()})
        try:
            client.connect("127.0.0.1", self.port)
        except ConnectionError:
            return None
        client.subscribe("out/#")
        client.publish("out/end", "the retained ones come before this")
        deadline = time.monotonic() + 30
        while "out/end" not in heard and time.monotonic() < deadline:
            client.loop(0.1)
        client.disconnect()
        return {topic[4:]: text for topic, text in heard.items() if text and topic != "out/end"}

    def files(self):
        return {path.stem: path.read_text().strip() for path in self.home.folder.glob("*.answer")}

    def forget(self, number):
        who = household("east", number)
        return ask("agent", "forget", "--household", who, "--home", self.home.folder)["pending"]

    @contextmanager
    def without_agent(self):
        self.fleet.stop_agent("east")
        yield
        self.fleet.start_agent("east")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with LocalFleet(tmp_path_factory.mktemp("outputs")) as fleet:
        add_villages(fleet, "east")
        (site := Site(fleet)).start_broker()
        try:
            fleet.wait_until_connected()
            assert night_of(fleet, rounds=1).state == "released"
            yield site
        finally:
            stop_children([site.broker])


def test_with_the_agent_stopped_each_output_is_rewritten_or_cleared_at_once(site):
    site.set_outputs(everyone=None, own=1, removed=1)
    eventually(lambda: len(site.retained() or {}) == 3)
    with site.without_agent():
        residents = json.loads(site.files()["everyone"])["residents"]
        site.set_outputs(everyone=None, own=1)
        assert site.forget(1) == []
        assert site.retained() == site.files()
        assert list(site.files()) == ["everyone"]
        assert json.loads(site.files()["everyone"])["residents"] == residents - 1


def test_a_broker_that_is_down_is_named_and_cleared_when_it_is_back(site):
    site.set_outputs(other=2, own=3)
    eventually(lambda: {"other", "own"} <= {*(site.retained() or ())})
    stop_children([site.broker])
    assert any("out/own" in each and "as soon as" in each for each in site.forget(3))
    assert list(site.files()) == ["other"]

    with site.without_agent():  # so the debt must outlast a restart
        site.start_broker()
        assert "own" in eventually(site.retained)
    eventually(lambda: list(site.retained()) == ["other"])


def test_a_restored_agent_erases_the_household_and_its_output_unasked(site, tmp_path):
    site.set_outputs(own=5)
    eventually(lambda: "own" in site.retained())
    backup.back_up(site.home, tmp_path / "east.tar.gz")
    assert site.forget(5) == []
    left = site.home.holdings()["travel"].counts
    with site.without_agent():
        shutil.rmtree(site.home.folder)
        backup.restore(tmp_path / "east.tar.gz", site.home.folder)
        assert site.home.holdings()["travel"].counts != left

    eventually(lambda: not site.home.restore_mark.exists())
    assert site.home.holdings()["travel"].counts == left
    eventually(lambda: not list(site.home.folder.glob("outputs.[do]*")))
    assert site.retained() == site.files() == {}
