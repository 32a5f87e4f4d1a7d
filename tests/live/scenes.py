"""An agent's feeds in this process, a default Mosquitto, and a receiver of POSTs."""

import json
import socket
import threading
from contextlib import suppress
from datetime import date
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.broker.mosquitto import find_mosquitto
from edge_agent.home.folder import Home
from edge_agent.records.ingesting import ingest
from edge_agent.serving.live.feeds import Feeds
from edge_agent.serving.releases import Installed
from edge_agent.serving.shelf import Shelf, no_fleet
from nightfleet.local_fleet import free_ports
from nightfleet_core.day.choice import Choice
from nightfleet_core.processes import start_child, stop_children
from nightfleet_core.protocol.messages import Brief, Serve
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.travel.training.habit import rules
from tests.fleet import shell
from tests.records.homes import new_home
from tests.travel.builders import MONDAY, TERMS, travel, trip, write

eventually = partial(shell.eventually, seconds=60)


class ByRules(NamedTuple):
    """A release that answers as the simple rules of travel do, and needs no compiling."""

    release: int = 3
    terms, in_place_of = TERMS, None
    run, file_in_pieces = staticmethod(rules), staticmethod(bytes)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Broker:
    def __init__(self, folder):
        if not find_mosquitto():
            pytest.skip("Mosquitto is not installed")
        self.folder, [self.port], self.process = folder, free_ports(1), None
        self.settings = f'[site_broker]\nhost = "127.0.0.1"\nport = {self.port}\n'
        self.start()

    def start(self, more=""):
        self.stop()
        text = f"listener {self.port} 127.0.0.1\nallow_anonymous true\n{more}\n"
        (file := self.folder / "site.conf").write_text(text)
        self.process = start_child([find_mosquitto(), "-c", file], self.folder / "site.log")
        eventually(lambda: listens(self.port))
        self.connect(self.port)

    def connect(self, port):
        self.client, self.heard = Client(CallbackAPIVersion.VERSION2), []
        self.client.on_message = lambda _, __, got: self.heard.append(got)
        self.client.max_inflight_messages_set(0)  # as fast as a publisher can be
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()

    def stop(self):
        if self.process:
            self.client.disconnect()
            stop_children([self.process])
        self.process = None

    def send(self, topic, *payloads):
        texts = [json.dumps(each) if isinstance(each, dict | list) else each for each in payloads]
        for sent in [self.client.publish(topic, text, qos=1) for text in texts]:
            sent.wait_for_publish()

    def listen(self, topic):
        self.client.subscribe(topic, 1)
        self.send("the subscription/comes before this", "")

    def on(self, topic):
        return [json.loads(got.payload) for got in self.heard if got.topic == topic]

    def retained(self):
        self.heard.clear()
        self.client.subscribe("#")
        self.send("end", "the retained ones come before this")
        eventually(lambda: any(got.topic == "end" for got in self.heard))
        self.client.unsubscribe("#")
        return {got.topic: got.payload.decode() for got in self.heard if got.retain}


class Hook(HTTPServer):
    """It answers with `status`, and keeps what it took."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.taken, self.tries = 204, [], []
        self.url = f"http://127.0.0.1:{self.server_port}/hook/a-secret?key=1"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.status
        self.server.tries.append((self.path, self.headers["Authorization"]))
        self.server.taken += [body] * (status < 300)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


class Device:
    def __init__(self, folder):
        self.home, self.feeds, self.releases = new_home(folder), None, {}
        self.folder = folder

    def start(self, *settings):
        """As a new process would. Without settings it keeps those that it has."""
        self.stop()
        if settings:
            self.home.settings().path.write_text("\n".join(settings))
        self.home = Home.open(self.folder)
        self.shelf = Shelf(self.home)
        for job, installed in self.releases.items():
            self.shelf.publish(job, installed)
        self.predict = partial(self.shelf.predict, ask_fleet=no_fleet)
        self.feeds = Feeds(self.home, self.shelf, self.predict)
        self.feeds.start()
        return self

    def connected(self, broker):
        """Once it answers a question, it has subscribed to its sources too."""
        broker.listen("nightfleet/answer/ready")
        before = len(broker.on("nightfleet/answer/ready"))
        eventually(
            lambda: (
                broker.send("nightfleet/predict/ready", "")
                or len(broker.on("nightfleet/answer/ready")) > before
            )
        )

    def stop(self):
        if self.feeds:
            self.feeds.stop()

    def serve(self, task, release=3):
        brief = Brief.model_construct(
            job=task.name, task=task.name, method="fedavg", timezone="UTC"
        )
        order = Serve.model_construct(job=task.name, release=release)
        self.releases[task.name] = Installed(
            brief, task, ByRules(release), order, Choice("fleet", "")
        )
        if self.feeds:
            self.shelf.publish(task.name, self.releases[task.name])

    def with_residents(self, **hours):
        """Each has left at that hour on every day of the four weeks before today."""
        today = (date.today() - MONDAY).days
        days = range(today - 28, today)
        self.ingest([trip(name, day, hour) for name, hour in hours.items() for day in days])
        self.serve(travel())
        return self

    def ingest(self, trips):
        """As a command would, from another process."""
        file = write(self.folder.parent / "doors.csv", trips)
        ingest(Home.open(self.folder), "travel", [file], ReadOptions())
        self.home.events.look_for_marks()

    def count(self, task="travel", kind="events"):
        held = self.home.holdings().get(task)
        return held.counts[kind] if held else 0

    def says(self, words):
        return eventually(lambda: [each for each in self.feeds.notices if words in each])[0]

    def lines(self, name):
        with suppress(FileNotFoundError):
            return list(map(json.loads, (self.folder / name).read_text().splitlines()))
        return []

    def holds_bytes(self, text):
        for path in self.folder.rglob("*"):
            with suppress(OSError):
                if text.encode() in path.read_bytes():
                    return path
        return None


def table(name, **keys):
    return "\n".join([f"[[{name}]]", *(f"{key} = {_toml(its)}" for key, its in keys.items())])


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(its)}" for key, its in value.items()) + "}"
    return json.dumps(value)


source, output = partial(table, "sources"), partial(table, "outputs", task="travel")


def opening(number):
    time = f"2024-04-12T{number // 3600:02}:{number // 60 % 60:02}:{number % 60:02}"
    return {"household_id": f"home-{number % 50}", "opened_time": time}
