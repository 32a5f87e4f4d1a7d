"""MQTT discovery, held to the rules in Home Assistant's documentation."""

import json
import re

import pytest
from jinja2 import Template

from edge_agent.home.events import AlarmChanged, RecordsChanged
from edge_agent.records.changes import removing
from edge_agent.records.payloads import ingest_each
from nightfleet_core.day.alarms import Alarm, raise_alarm
from nightfleet_core.errors import Refusal
from nightfleet_core.records.upkeep import Selection
from nightfleet_core.storage.database import transaction
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.series.serving.answers import Reading, SeriesAnswer
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.task import Series
from nightfleet_tasks.traffic.serving.questions import Forecast, TrafficAnswer
from nightfleet_tasks.traffic.task import Traffic
from tests.live.scenes import eventually
from tests.traffic.builders import traffic

ON = "[home_assistant]\ndiscovery = true"
STATIONS = ["a/b", "a+b", "A B", "#", "龙翔桥", "凤起路", "{{ 7 * 7 }}", "x" * 120]
DISCOVERY_TOPIC = r"homeassistant/(sensor|binary_sensor)/([a-zA-Z0-9_-]+)/config"


def entities(broker):
    """By name, what Home Assistant would show once it has read the retained messages."""
    retained, found = broker.retained(), {}
    for topic in (each for each in retained if each.startswith("homeassistant/")):
        its = json.loads(retained[topic])
        assert re.fullmatch(DISCOVERY_TOPIC, topic)[2] == its["unique_id"]
        assert its["device"]["identifiers"]
        assert its["origin"]["name"]
        if message := retained.get(its["state_topic"]):
            state, attributes = (
                Template(its[key]).render(value_json=json.loads(message))
                for key in ("value_template", "json_attributes_template")
            )
            assert len(state) <= 255
            if retained[its["availability_topic"]] != "online":
                state = "unavailable"
            found[its["name"]] = state, json.loads(attributes), its["unique_id"]
    return found


def shows(broker, name, state):
    return eventually(lambda: (now := entities(broker)).get(name, [None])[0] == state and now)


@pytest.fixture
def stations(device, monkeypatch):
    def predict(*_):
        if not device.is_open:
            raise Refusal("The stations are closed.")
        cell = {"time": "2025-03-03T08:15", "minutes": 15, "channel": "in", "low": 1, "high": 9}
        rows = [
            Forecast(station=name, step=step, prediction=place + step, **cell)
            for place, name in enumerate(STATIONS)
            for step in (1, 2)
        ]
        return TrafficAnswer.model_construct(forecasts=rows)

    rows = [{"station_id": name, "time": "2025-03-03 08:00", "in": 4} for name in STATIONS]
    messages = [(json.dumps(row).encode(), None) for row in rows]
    assert ingest_each(device.home, "traffic", messages, ReadOptions(), "a feed") == []
    monkeypatch.setattr(Traffic, "predict", predict)
    device.is_open = True
    device.serve(traffic()[0])
    return device


def test_each_station_has_a_sensor_for_as_long_as_it_has_records(stations, broker):
    stations.start(broker.settings, ON)
    first = shows(broker, f"{STATIONS[-1]} in forecast", "8.0")
    assert [first[f"{name} in forecast"][0] for name in STATIONS] == [f"{n}.0" for n in range(1, 9)]
    assert first["# in forecast"][1]["high"] == 9

    stations.is_open = False
    stations.home.events.announce(RecordsChanged("traffic"))
    assert shows(broker, f"{STATIONS[-1]} in forecast", "None").keys() == first.keys()

    stations.stop()
    shows(broker, "# in forecast", "unavailable")
    removing(stations.home, "traffic", Selection(station="龙翔桥")).make()
    stations.start()
    eventually(lambda: "龙翔桥 in forecast" not in entities(broker))
    ids = {name: its[2] for name, its in shows(broker, "# in forecast", "None").items()}
    assert ids == {name: its[2] for name, its in first.items() if "龙翔桥" not in name}

    stations.start(broker.settings)
    eventually(lambda: broker.retained() == {})


def test_an_alarm_is_a_problem_and_a_broker_that_restarts_gets_all_again(stations, broker):
    stations.start(broker.settings, ON)
    shows(broker, "Alarm of traffic", "OFF")
    with stations.home.records(Traffic) as db, transaction(db):
        raise_alarm(db, "#", "silent", "2025-03-03T08:00", "It is silent.")
    stations.home.events.announce(AlarmChanged("traffic", Alarm("#", "silent", "", None, "")))
    assert shows(broker, "Alarm of traffic", "ON")["Alarm of traffic"][1]["open"] == 1
    broker.start()
    shows(broker, "Alarm of traffic", "ON")


def test_no_sensor_names_a_household_and_none_is_announced_unasked(device, broker):
    device.with_residents(household17=7).start(broker.settings).connected(broker)
    assert broker.retained() == {}
    device.start(broker.settings, ON)
    assert shows(broker, "Reminders today", "1")["Peak today"][0] == "07:00-07:15"
    assert "household17" not in str(broker.retained())


def test_each_machine_has_a_sensor_also_before_it_has_a_score(device, broker, monkeypatch):
    rows = b"time,machine,flow\n2025-03-03 08:00,pump,1.5\n2025-03-03 08:00,fan,2.5\n"
    assert ingest_each(device.home, "series", [(rows, None)], ReadOptions(), "a feed") == []
    told = SeriesAnswer(release=1, machines=[Reading(machine="pump", score=2.5, alarm=False)])
    monkeypatch.setattr(Series, "predict", lambda *_: told)
    device.serve(Series(SeriesSettings()))
    device.start(broker.settings, ON)
    found = shows(broker, "pump score", "2.5")
    assert (found["pump score"][1]["alarm"], found["fan score"][0]) == (False, "None")
