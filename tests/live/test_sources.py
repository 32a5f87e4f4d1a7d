"""Records in from the site's broker and from folders, with nothing lost in silence."""

import json
import sys

import pytest

from edge_agent.home import queues
from edge_agent.records.forgetting import forget
from edge_agent.records.payloads import ingest_each
from edge_agent.serving.live import reception
from edge_agent.serving.live.subscriptions import widest
from nightfleet.local_fleet import free_ports
from nightfleet_core.processes import start_child, stop_children
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Answer
from nightfleet_tasks.travel.task import Travel
from nightfleet_tasks.vision.settings import VisionSettings
from nightfleet_tasks.vision.task import Vision
from tests.live.scenes import eventually, listens, opening, output, source
from tests.vision.builders import noise, photo, png

DOORS = source(task="travel", topic="doors/+")


def reading(station, quarter, **counts):
    time = f"2025-03-03 {quarter // 4:02}:{quarter % 4 * 15:02}"
    return {"station_id": station, "time": time, **counts}


def test_a_burst_of_3000_through_a_default_mosquitto_loses_nothing(device, broker):
    device.start(broker.settings, DOORS).connected(broker)
    broker.send("doors/north", *map(opening, range(3000)))
    eventually(lambda: device.count() == 3000)
    assert device.feeds.notices == []


def test_a_source_without_its_mapping_stalls_no_other_and_outlasts_a_restart(device, broker):
    counters = source(task="traffic", topic="counters", counts="cumulative")
    device.start(broker.settings, f'{DOORS}\nmapping = "doors.toml"', counters).connected(broker)
    broker.send("doors/north", *map(opening, range(50)))
    broker.send("counters", *(reading("a", n, count=10**6 + 7 * n) for n in range(4)))
    eventually(lambda: device.count("traffic", "readings") == 3)
    device.says("doors.toml is missing")

    broker.stop()  # which had let go of them
    (device.folder / "doors.toml").touch()
    device.start()
    eventually(lambda: device.count() == 50)


def test_a_poison_message_costs_only_itself(device, broker, monkeypatch):
    def read(db, file, options, real=Travel.ingest_live):
        return 1 / 0 if b"home-7" in file.read_bytes() else real(db, file, options)

    monkeypatch.setattr(Travel, "ingest_live", read)
    device.start(broker.settings, DOORS).connected(broker)
    bad = [b"\xff\x00\x01", "[" * 5000, opening(30) | {"opened_time": "noon"}, '"\\ud800"']
    broker.send("doors/north", *map(opening, range(10)), *bad, *map(opening, range(10, 20)))
    device.says("Messages refused: 5.")
    assert device.count() == 19


def test_nothing_is_acknowledged_until_the_disk_has_it(device, broker, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(queues.Spool, "add", full)
        device.start(broker.settings, DOORS).connected(broker)
        broker.send("doors/north", *map(opening, range(30)))
        device.says("No space left")
        device.stop()
    device.start()
    eventually(lambda: device.count() == 30)


def test_what_found_no_room_in_memory_is_fetched_again(device, broker, monkeypatch):
    monkeypatch.setattr(reception, "MAX_WAITING_BYTES", 3000)
    monkeypatch.setattr(reception, "WAIT_SECONDS", 0.05)
    device.start(broker.settings, DOORS).connected(broker)
    with monkeypatch.context() as patch:
        patch.setattr(queues.Spool, "add", lambda *_: 1 / 0)
        broker.send("doors/north", *map(opening, range(8)))
        device.connected(broker)  # questions are answered all the same
    eventually(lambda: device.count() == 8)


def test_a_slip_in_the_settings_loses_nothing_that_waited_with_the_broker(device, broker):
    device.start(broker.settings, DOORS).connected(broker)
    device.stop()
    broker.send("doors/north", opening(1))
    device.start(broker.settings, DOORS.replace("task", "tsak")).connected(broker)
    eventually(queues.Spool(device.folder).lines)
    device.start(broker.settings, DOORS)
    eventually(lambda: device.count() == 1)


def test_the_owner_hears_of_a_full_spool(device, broker, monkeypatch):
    monkeypatch.setattr(queues, "SPOOL_BYTES", 3 * len(json.dumps(opening(1))))
    device.start(broker.settings, f'{DOORS}\nmapping = "doors.toml"').connected(broker)
    broker.send("doors/north", *map(opening, range(5)))
    assert device.says("were waiting already: 2.").startswith("The queue of doors/+")


@pytest.mark.slow
def test_the_owner_hears_of_what_the_broker_dropped_or_forgot(device, broker):
    broker.start("sys_interval 1")
    device.start(broker.settings, DOORS).connected(broker)
    spool = queues.Spool(device.folder)
    eventually(lambda: spool.recall(f"dropped at 127.0.0.1:{broker.port}") == 0)
    device.stop()
    broker.send("doors/north", *map(opening, range(1200)))
    device.start()
    eventually(lambda: device.count() == 1000)
    device.says("for this agent or for another client: 200.")

    broker.start()
    device.says("had lost this agent's session")


@pytest.mark.slow
def test_a_broker_without_mqtt_5_serves_as_well(device, broker, tmp_path):
    [port] = free_ports(1)
    (file := tmp_path / "amqtt.yaml").write_text(
        f"listeners: {{default: {{type: tcp, bind: '127.0.0.1:{port}'}}}}\n"
        "plugins: {amqtt.plugins.authentication.AnonymousAuthPlugin: {allow_anonymous: true}}\n"
    )
    command = [sys.executable, "-m", "amqtt.scripts.broker_script", "-c", file]
    process = start_child(command, tmp_path / "amqtt.log")
    try:
        eventually(lambda: listens(port))
        broker.connect(port)
        device.start(broker.settings.replace(str(broker.port), str(port)), DOORS).connected(broker)
        broker.send("doors/north", *map(opening, range(100)))
        eventually(lambda: device.count() == 100)
    finally:
        stop_children([process])


@pytest.mark.parametrize(
    "as_message", [json.dumps, lambda row: f"{','.join(row)}\n{','.join(map(str, row.values()))}"]
)
def test_messages_that_are_read_together_mean_what_each_does_alone(device, as_message):
    # In a file, a column that never changes is taken for a description of the station.
    rows = [{"station": "a", "time": reading("a", n)["time"], "in": n, "out": 3} for n in range(40)]
    messages = [(as_message(row).encode(), None) for row in rows]
    assert ingest_each(device.home, "traffic", messages, ReadOptions(), "a feed") == []
    with device.home.records(device.home.tasks()[0]) as db:
        counts = db.execute("select channel_1, channel_2 from readings").fetchall()
    assert counts == [(n, 3) for n in range(40)]


class Seen(Answer):
    prediction: int

    def in_words(self):
        return ""


def test_photos_come_labelled_by_topic_or_subfolder(device, broker):
    photo(device.folder / "photos/owl/1.jpg", noise(8, 8, 3))
    photo(device.folder / "photos/loose.png", noise(8, 8, 3))
    by_topic = source(task="vision", topic="photos/+", labelled=True)
    by_folder = source(task="vision", folder="photos", labelled=True)
    device.start(broker.settings, by_topic, by_folder).connected(broker)
    broker.send("photos/猫", png(noise(8, 8, 3, seed=1)), b"no photo")
    eventually(lambda: device.count("vision", "images") == 2)
    with device.home.records(Vision) as db:
        assert set(Vision(VisionSettings()).load(db).classes) == {"owl", "猫"}
    assert "has no class" in device.says("loose.png")
    device.says("is no PNG")


def test_photos_are_asked_about_and_their_answers_go_out(device, broker, monkeypatch):
    def measure(self, db, served, question, ask_peers):
        return Seen(release=1, prediction=len(question.image))

    monkeypatch.setattr(Vision, "predict", measure)
    device.serve(Vision(VisionSettings()))
    (device.folder / "snapshots").mkdir()
    (device.folder / "snapshots/a.jpg").write_bytes(b"12345")
    device.start(
        broker.settings,
        source(task="vision", topic="cameras/+", ask=True),
        source(task="vision", folder="snapshots", ask=True),
        output(task="vision", on="question", topic="seen"),
    )
    broker.listen("seen")
    broker.listen("nightfleet/answer/vision/7")
    device.connected(broker)
    broker.send("cameras/gate", b"123")
    broker.send("nightfleet/predict/vision/7", b"1234")
    eventually(lambda: len(broker.on("seen")) == 2)
    assert {each["about"].split("/")[-1]: each["prediction"] for each in broker.on("seen")} == {
        "gate": 3,
        "a.jpg": 5,
    }
    assert [each["prediction"] for each in broker.on("nightfleet/answer/vision/7")] == [4]


def asking(*topics):
    return "\n".join(source(task="travel", topic=each, ask=True) for each in topics)


def answered(device, broker, topic):
    """For whom answers have gone out, once a later question on that topic has its own."""
    broker.send(topic, {"household": "last", "date": "today"})
    eventually(lambda: "last" in [each["household"] for each in device.lines("seen")])
    return [each["household"] for each in device.lines("seen") if each["household"] != "last"]


ANN, SEEN = {"household": "ann", "date": "today"}, output(on="question", file="seen")


@pytest.mark.parametrize("topic", ["ask/#", "#"])
def test_a_message_comes_once_though_an_earlier_or_another_topic_fits_it(device, broker, topic):
    device.with_residents(ann=7, last=8)
    device.start(broker.settings, asking("ask/+"), SEEN).connected(broker)
    device.start(broker.settings, asking(topic), SEEN).connected(broker)
    broker.listen("nightfleet/answer/travel")
    broker.send("ask/1", ANN)
    broker.send("nightfleet/predict/travel", ANN)
    assert answered(device, broker, "ask/1") == ["ann"]
    eventually(lambda: broker.on("nightfleet/answer/travel"))
    device.connected(broker)
    assert len(broker.on("nightfleet/answer/travel")) == 1


def test_only_a_topic_that_another_takes_in_whole_is_left_out():
    assert widest(("a/#", "a", "a/+/#", "a/b", "a/#", "b/+", "b/c")) == ("a/#", "b/+")
    assert widest(("+/#", "#")) and widest(("#", "a/#", "+")) == ("#",)
    for apart in (("a/+", "+/b"), ("a/+/#", "a"), ("#", "$SYS/a"), ("+/+/#", "a/#")):
        assert widest(apart) == apart


def test_a_question_that_is_read_again_after_a_fault_is_answered_once(device, broker, monkeypatch):
    def fail_once(*_):
        monkeypatch.undo()
        raise OSError(28, "No space left on device")

    device.with_residents(ann=7, last=8)
    device.start(broker.settings, asking("ask"), SEEN).connected(broker)
    monkeypatch.setattr(queues.Spool, "done", fail_once)
    broker.send("ask", ANN, ANN)
    eventually(lambda: device.lines("seen"))
    assert answered(device, broker, "ask") == ["ann", "ann"]


def test_a_residents_question_waits_for_an_output_since_no_sensor_shows_it(device, broker):
    device.with_residents(ann=7, last=8)
    device.start(broker.settings, "[home_assistant]\ndiscovery = true", asking("ask"))
    device.connected(broker)
    broker.send("ask", ANN)
    device.says("Its questions wait")


def test_a_forget_takes_the_last_refused_message_out_of_the_notices(device, broker):
    device.with_residents(ann=7).start(broker.settings, asking("ask"), SEEN).connected(broker)
    broker.send("ask", {"household": "zq8x", "date": "today"})
    assert "zq8x" in device.says("Messages refused: 1.")
    forget(device.home, "zq8x")
    eventually(lambda: not list(device.folder.glob("outputs.[do]*")))
    assert "zq8x" not in device.says("Messages refused: 1.")
