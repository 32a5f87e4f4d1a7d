"""Announces a device's sensors to Home Assistant by MQTT discovery, and keeps them up to date.

Each sensor has a retained configuration and a retained state, which is one of the two ways that
Home Assistant's documentation gives for outlasting its restarts.
"""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import cast

from edge_agent.home.folder import Home
from edge_agent.home.live_settings import Source
from edge_agent.home.queues import Outbox
from edge_agent.home.settings import Settings
from edge_agent.serving.api import Predict
from edge_agent.serving.live.places import answer_to
from edge_agent.serving.live.site import Site, node_of
from edge_agent.serving.live.workers import Problems, Worker
from edge_agent.serving.shelf import NothingServed, Shelf
from nightfleet_core.day.alarms import open_alarms
from nightfleet_core.day.outputs import Sensor
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import installed
from nightfleet_core.task import Answer
from nightfleet_core.values import Json
from nightfleet_core.version import VERSION

MAX_SENSORS = 2000  # for each task
LONGEST_STATE, MOST_ATTRIBUTE_BYTES = 255, 16_000  # Home Assistant keeps no more
REFRESH_SECONDS = 900.0  # without any event, as for a new day

_ALARM = ("alarm",)
_ALARMS_SHOWN = 20
_AT_ONCE = 200


def status_topic(home: Home, settings: Settings) -> str | None:
    if settings.site_broker is None or not settings.home_assistant.discovery:
        return None
    return f"{settings.site_broker.prefix}/sensors/{node_of(home)}/status"


def object_id(node: str, task: str, key: tuple[str, ...]) -> str:
    """Only [a-z0-9_], as a discovery topic must be. The hash keeps apart what reads alike."""
    readable = "_".join(re.findall("[a-z0-9]+", " ".join([task, *key]).lower()))[:40]
    digest = hashlib.sha256(json.dumps([task, *key]).encode()).hexdigest()[:10]
    return f"nightfleet_{node}_{readable}_{digest}"


class HomeAssistant(Worker):
    """Makes the retained messages on the site's broker match the sensors that there are now."""

    rest = 10.0

    def __init__(
        self,
        home: Home,
        shelf: Shelf,
        predict: Predict,
        outbox: Outbox,
        problems: Problems,
        site: Callable[[], Site | None],
    ) -> None:
        super().__init__("Home Assistant", problems)
        self._home, self._shelf, self._predict = home, shelf, predict
        self._outbox, self._site, self._node = outbox, site, node_of(home)
        self._settings: Settings | None = None
        self._fresh_until: dict[str, float] = {}  # by task
        self._retained: dict[str, str] = {}  # by topic, since the connection was made
        self._answers: dict[Source, Sensor] = {}

    def follow(self, settings: Settings | None) -> None:
        """None while settings.toml is wrong, which must remove no sensor."""
        self._settings = settings or self._settings
        self.announce_again()

    def announce_again(self) -> None:
        self._fresh_until, self._retained = {}, {}
        self.wake()

    def refresh(self, task: str) -> None:
        if self._settings and self._settings.home_assistant.discovery:
            self._fresh_until.pop(task, None)
            self.wake()

    def answered(self, source: Source, about: str, answer: Answer) -> None:
        told = answer.model_dump(mode="json")
        state = told.get("class", told.get("prediction", answer.in_words().partition("\n")[0]))
        self._answers[source] = _answer_sensor(source, state, {"about": about, **told})
        self.refresh(source.task)

    def step(self) -> float | None:
        settings, site, fresh_until = self._settings, self._site(), self._fresh_until
        if settings is None or site is None or not site.is_up:
            return None
        status, name = status_topic(self._home, settings), f"sensors at {site.settings.address}"
        announced = cast(dict[str, list[str]], self._outbox.recall(name) or {})
        tasks = dict.fromkeys(["", *announced, *(installed("task") if status else ())])
        for task in tasks:
            if fresh_until.get(task, 0) > time.monotonic():
                continue
            fresh_until[task] = time.monotonic() + REFRESH_SECONDS
            with self.problems.noting(f"The sensors of {task or 'the device'}"):
                wanted = self._messages(task, settings, status) if status else {}
                gone = [topic for topic in announced.get(task, ()) if topic not in wanted]
                # Noted before they go out, so that no crash leaves one behind for good.
                self._note(name, announced, task, [*gone, *wanted])
                try:
                    self._retain(site, dict.fromkeys(gone, "") | wanted)
                except Refusal:
                    fresh_until[task] = time.monotonic() + self.longest_retry
                    raise
                self._note(name, announced, task, [*wanted])
        soonest = min(fresh_until.get(task, 0) for task in tasks) - time.monotonic()
        return soonest if status or announced else None

    def _note(self, name: str, announced: dict[str, list[str]], task: str, its: list[str]) -> None:
        announced[task] = its
        if not its:
            del announced[task]
        self._outbox.remember(name, announced or None)

    def _retain(self, site: Site, messages: dict[str, str]) -> None:
        retained = self._retained
        news = [each for each in messages.items() if retained.get(each[0]) != each[1]]
        for start in range(0, len(news), _AT_ONCE):
            site.deliver(news[start : start + _AT_ONCE], retain=True)
            retained.update(news[start : start + _AT_ONCE])

    def _messages(self, task: str, settings: Settings, status: str) -> dict[str, str]:
        if not task:
            return {status: "online"}
        sensors = list(islice(self._sensors(task, settings), MAX_SENSORS + 1))
        too_many = f"Only the first {MAX_SENSORS:,} are announced." * (len(sensors) > MAX_SENSORS)
        self.problems.note(f"The list of sensors of {task}", too_many)
        messages: dict[str, str] = {}
        for sensor in sensors[:MAX_SENSORS]:
            id_, is_alarm = object_id(self._node, task, sensor.key), sensor.key == _ALARM
            topic = f"{status.rpartition('/')[0]}/{id_}"
            configuration = self._configuration(sensor, id_, topic, status)
            configuration |= {"device_class": "problem"} if is_alarm else {}
            component = "binary_sensor" if is_alarm else "sensor"
            where = f"{settings.home_assistant.prefix}/{component}/{id_}/config"
            messages |= {where: json.dumps(configuration), topic: _state_of(sensor)}
        return messages

    def _sensors(self, task: str, settings: Settings) -> Iterator[Sensor]:
        try:
            served = self._shelf.choose(task, None)
        except NothingServed:
            if self._shelf.troubles:  # it may be this task's, whose sensors must then stay
                raise
            return
        yield Sensor(("release",), f"Release of {task}", str(served.served.release))
        for source in settings.sources:
            if source.ask and source.task == task and not served.task.protects:
                yield self._answers.get(source) or _answer_sensor(source, None, {})
        with self._home.records(served.task) as db:
            alarms = open_alarms(db)
            shown = [{"subject": a.subject, "since": a.since, "text": a.text} for a in alarms]
            about = {"open": len(alarms), "alarms": shown[:_ALARMS_SHOWN]}
            yield Sensor(_ALARM, f"Alarm of {task}", "ON" if alarms else "OFF", attributes=about)
            yield from served.task.sensors(db, partial(answer_to, self._predict, task))

    def _configuration(self, sensor: Sensor, id_: str, topic: str, status: str) -> Json:
        device = {"identifiers": [f"nightfleet_{self._node}"], "name": self._home.identity.name}
        return {
            "name": sensor.name[:LONGEST_STATE],
            "unique_id": id_,
            "state_topic": topic,
            "value_template": "{{ value_json.state }}",  # a null becomes "unknown"
            "json_attributes_topic": topic,
            "json_attributes_template": "{{ value_json.attributes | tojson }}",
            "availability_topic": status,
            "device": device | {"manufacturer": "nightfleet", "sw_version": VERSION},
            "origin": {"name": "nightfleet", "sw_version": VERSION},
            **({"state_class": "measurement"} if sensor.is_number else {}),
        }


def _answer_sensor(source: Source, state: float | str | None, about: Json) -> Sensor:
    place = source.topic or source.folder or ""
    return Sensor(("answer", "to", place), f"Answer to {place}", state, attributes=about)


def _state_of(sensor: Sensor) -> str:
    state = sensor.state[:LONGEST_STATE] if isinstance(sensor.state, str) else sensor.state
    fits = len(json.dumps(sensor.attributes)) <= MOST_ATTRIBUTE_BYTES
    return json.dumps({"state": state, "attributes": sensor.attributes if fits else {}})
