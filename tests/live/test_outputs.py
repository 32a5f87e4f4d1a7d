"""Outputs follow events, reach each destination in the end, and obey a forget."""

import socket
from dataclasses import replace
from datetime import date
from pathlib import Path
from unittest.mock import Mock

import pytest

from edge_agent.home import queues
from edge_agent.home.events import AlarmChanged
from edge_agent.home.folder import Home
from edge_agent.home.settings import SettingsFile
from edge_agent.records.forgetting import forget
from edge_agent.serving.live import places
from edge_agent.serving.live.feeds import Feeds
from edge_agent.serving.live.forgetting import renew_from_a_command
from edge_agent.serving.scorekeeper import Scorekeeper
from nightfleet_core.day import alarms
from tests.live.scenes import eventually, output, source
from tests.travel.builders import MONDAY, travel, trip

TODAY = (date.today() - MONDAY).days
ANN, BO = "ann-zq8x7w6v", "bo-k9j8h7g6"


def alarm(subject="North", is_open=True):
    times = "2025-03-03T08:00", None if is_open else "2025-03-03T09:00"
    return AlarmChanged("travel", alarms.Alarm(subject, "silent", *times, "It is silent."))


def test_answers_follow_records_and_releases_each_to_its_own_output(device, hook):
    device.with_residents(ann=7).home.events.look_for_marks()
    device.start(
        output(on="records", url=hook.url, token="abc"), output(on=["release"], file="answer.json")
    )
    eventually(lambda: hook.taken and device.lines("answer.json"))
    assert hook.tries[0] == ("/hook/a-secret?key=1", "Bearer abc")

    device.ingest([trip("bo", TODAY - 1, 6)])
    eventually(lambda: hook.taken[-1]["residents"] == 2)
    assert device.lines("answer.json")[0]["residents"] == 1

    device.serve(travel(), release=4)
    eventually(lambda: device.lines("answer.json")[0]["release"] == 4)
    assert hook.taken[-1]["release"] == 3


def test_alarms_wait_in_order_through_a_restart_and_a_dead_address_stalls_nothing(
    device, broker, hook
):
    hook.status = 503
    broker.listen("alarms")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        device.start(
            broker.settings,
            output(on="alarm", url=f"http://127.0.0.1:{mute.getsockname()[1]}"),
            output(on="alarm", url=hook.url, topic="alarms", file="alarms.jsonl"),
        )
        for event in (alarm(), alarm(), alarm(is_open=False), replace(alarm(), task="traffic")):
            device.home.events.announce(event)
        eventually(lambda: len(broker.on("alarms")) == len(device.lines("alarms.jsonl")) == 2)
        assert "a-secret" not in device.says("status 503")
    assert [each["state"] for each in broker.on("alarms")] == ["open", "closed"]
    assert "alarms" not in broker.retained()

    device.stop()
    hook.status = 200
    device.start()
    eventually(lambda: hook.taken == device.lines("alarms.jsonl"))


@pytest.mark.parametrize("on", ["alarm", "records"])
def test_a_file_whose_folder_is_missing_is_told_in_plain_words(device, on):
    device.with_residents(ann=7)
    device.start(output(on=on, file="nodir/f.json")).home.events.announce(alarm())
    assert "Errno" not in device.says("nodir does not exist. Make it")


def test_a_full_queue_drops_the_oldest_and_says_so(device, hook, monkeypatch):
    monkeypatch.setattr(queues, "OUTBOX_MESSAGES", 2)
    hook.status = 500
    device.start(output(on="alarm", url=hook.url))
    for subject in "abcde":
        device.home.events.announce(alarm(subject))
    device.says("Messages lost: 3.")
    device.says("status 500")
    hook.status = 200
    eventually(lambda: [each["subject"] for each in hook.taken] == ["d", "e"])


def test_a_message_that_is_rejected_holds_up_no_later_one(device, hook):
    hook.status = 422
    device.start(output(on="alarm", url=hook.url)).home.events.announce(alarm("a"))
    device.says("Messages lost: 1. It answers with status 422.")
    hook.status = 200
    device.home.events.announce(alarm("b"))
    eventually(lambda: [each["subject"] for each in hook.taken] == ["b"])


def test_a_file_of_events_gets_no_line_twice_and_stays_small(tmp_path, monkeypatch):
    (file := tmp_path / "events").write_bytes(b"one\ntw")
    places.append_events(file, [b"one", b"two"])
    assert file.read_bytes() == b"one\ntw\ntwo\n"
    monkeypatch.setattr(places, "MAX_EVENTS_FILE_BYTES", 12)
    for event in (b"three", b"four"):
        places.append_events(file, [event])
    assert (file.read_bytes(), (tmp_path / "events.1").exists()) == (b"four\n", True)


def test_each_resident_is_reminded_once_a_day_also_across_a_restart(device, clock):
    def reminded():
        return [each["household"] for each in device.lines("reminders.jsonl")]

    clock(6, 45)
    device.with_residents(early=5, ann=7, bo=7.5, cy=7.25, late=9).start(
        output(
            on="departure", minutes_before=20, question={"language": "zh"}, file="reminders.jsonl"
        )
    )
    eventually(lambda: reminded() == ["ann"])
    assert device.lines("reminders.jsonl")[0]["text"].startswith("预计您将在07:00左右出门")

    device.stop()
    (device.folder / "reminders.jsonl").unlink()
    device.ingest([trip("cy", TODAY, 6.9)])
    clock(7, 5)
    device.start()
    clock(7, 10)
    device.ingest([trip("late", TODAY - 1, 9)])
    eventually(lambda: reminded() == ["bo"])


def test_advice_to_leave_earlier_comes_in_time(device, clock):
    clock(6, 40)
    device.with_residents(ann=7, bo=7, cy=7.25).start(
        output(on="departure", minutes_before=10, file="reminders.jsonl")
    )
    eventually(lambda: len(device.lines("reminders.jsonl")) == 2)
    assert {each["advised_time"] for each in device.lines("reminders.jsonl")} == {"06:45"}


def test_a_reminder_is_not_delivered_once_its_time_has_passed(device, hook, clock):
    hook.status = 503
    clock(6, 45)
    device.with_residents(ann=7).start(output(on="departure", url=hook.url))
    device.says("status 503")
    clock(7, 11)
    hook.status = 200
    device.says("passed while they waited")
    assert hook.taken == []


@pytest.mark.parametrize("is_running", [True, False])
def test_a_forget_reaches_the_queue_and_the_files(device, hook, clock, is_running):
    hook.status = 503
    clock(6, 45)
    device.with_residents(**{ANN: 7, BO: 7}).start(
        output(on="departure", url=hook.url, file="reminders.jsonl"),
        output(on="release", url=hook.url, file="answer.json"),
    )
    eventually(lambda: len(device.lines("reminders.jsonl")) == 2 and device.lines("answer.json"))
    if not is_running:
        device.stop()
    forget(Home.open(device.folder), ANN)
    if not is_running:
        assert renew_from_a_command(Home.open(device.folder), device.predict) == []
        assert not device.holds_bytes(ANN)
        device.start()
    eventually(lambda: not list(device.folder.glob("outputs.[do]*")))
    assert not device.holds_bytes(ANN)
    assert [each["household"] for each in device.lines("reminders.jsonl")] == [BO]

    hook.status = 200
    eventually(lambda: len(hook.taken) > 1)
    assert (ANN in str(hook.taken), str(hook.taken).count(BO) > 1) == (False, True)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"on": "alarms"}, "Output 1, on: 'alarms' is not one of 'records', 'release', 'alarm'"),
        ({"on": ["alarm", "records"]}, "an output apart"),
        ({"on": "departure", "every_minutes": 5}, "an output apart"),
        ({"on": "departure", "question": {"date": "today"}}, "take the date out"),
        ({"minutes_before": 5}, 'needs on = "departure"'),
        ({"url": "ftp://a-secret"}, "a url is like"),
        ({"url": "http://me:a-secret@host/"}, "no login"),
        ({"url": "http://host:a-secret/"}, "a url is like"),
        ({"url": "http://host/", "token": "a-secret\r\nX: y"}, "a token"),
        ({"topic": "a\nb"}, "a topic"),
    ],
)
def test_a_slip_in_an_output_is_named_without_its_secret(tmp_path, keys, cause):
    (tmp_path / "settings.toml").write_text(output(file="a", **keys))
    problem = SettingsFile(tmp_path).problem
    assert (cause in problem, "a-secret" in problem) == (True, False)


def test_outputs_that_share_an_address_each_get_their_answer_there(device, hook):
    hook.status = 503
    device.with_residents(ann=7, bo=8).start(
        output(question={"household": "ann"}, url=hook.url),
        output(question={"household": "bo"}, url=hook.url),
        output(file="last.json"),
    )
    eventually(lambda: device.lines("last.json"))
    hook.status = 200
    eventually(lambda: hook.taken and hook.taken[-1]["household"] == "bo")
    assert [each["household"] for each in hook.taken] == ["ann", "bo"]


def test_an_address_has_one_token(tmp_path):
    outputs = [output(url="http://host/", token="a"), output(url="http://host/", on="alarm")]
    (tmp_path / "settings.toml").write_text("\n".join(outputs))
    assert "the same token" in SettingsFile(tmp_path).problem


def test_an_alarm_that_was_undone_and_opens_again_is_sent_again(device):
    device.start(output(on="alarm", file="alarms.jsonl"))
    with device.home.records(travel()) as db:
        for _ in range(2):
            alarms.raise_alarm(db, "North", "low", "2025-03-03T08:00", "It is low.")
            Scorekeeper(device.home, device.shelf)._tell("travel", db)
            alarms.withdraw_alarms(db, "subject = ?", ["North"])
            Scorekeeper(device.home, device.shelf)._tell("travel", db)
    device.home.events.announce(alarm("last"))
    eventually(lambda: "last" in str(device.lines("alarms.jsonl")))
    assert [each["state"] for each in device.lines("alarms.jsonl")[:-1]] == ["open", "closed"] * 2


def test_a_forget_reaches_what_a_killed_agent_left_behind(device):
    device.with_residents(**{ANN: 7, BO: 7})
    with device.home.scratch() as scratch:
        for path in (Path(scratch, "message"), device.folder / "status.json"):
            path.write_text(ANN)
        forget(device.home, ANN)
        renew_from_a_command(device.home)
        assert not device.holds_bytes(ANN)


@pytest.mark.parametrize("fault", ["a slip", "no broker", "a full disk"])
def test_an_alarm_that_cannot_be_queued_goes_out_once_it_can(device, monkeypatch, fault):
    def tell():
        (keeper := Scorekeeper(device.home, device.shelf))._tell("travel", db)
        return keeper._due

    sound = output(on="alarm", file="alarms.jsonl")
    slips = {"a slip": output(on="alarms", file="a"), "no broker": output(on="alarm", topic="a")}
    device.start(slips.get(fault, sound))
    with device.home.records(travel()) as db:
        alarms.raise_alarm(db, "North", "low", "2025-03-03T08:00", "It is low.")
        alarms.close_alarm(db, "North", "2025-03-03T09:00")
        with monkeypatch.context() as patch:
            if fault == "a full disk":
                patch.setattr(queues.Outbox, "add", Mock(side_effect=OSError("No space left")))
            assert "travel" in tell()
        device.says("Queueing an alarm")
        device.start(sound)
        assert not tell()
    eventually(lambda: len(device.lines("alarms.jsonl")) == 2)
    fields = "state", "kind", "until", "text"
    assert [[each[name] for name in fields] for each in device.lines("alarms.jsonl")] == [
        ["open", "low", None, "It is low."],
        ["closed", "low", "2025-03-03T09:00", "The alarm is over. It said: It is low."],
    ]


@pytest.mark.parametrize("saving", ["empties", "renames", "empties as the agent starts"])
def test_settings_that_are_blank_for_a_moment_delete_no_queue(device, hook, monkeypatch, saving):
    def look():
        if feeds._file.refresh():
            feeds._follow_settings()
        return feeds._outputs.outbox.lines()

    monkeypatch.setattr(Feeds, "_run", lambda _: None)
    hook.status, path = 503, device.folder / "settings.toml"
    device.start(text := output(on="alarm", url=hook.url)).home.events.announce(alarm())
    path.unlink() if saving == "renames" else path.write_text("")
    feeds = device.start().feeds if "starts" in saving else device.feeds
    assert look()
    path.write_text(text)
    assert look() and not feeds._file.problem
    path.write_text("")
    assert look()
    monkeypatch.setattr("edge_agent.home.settings.SAVING_SECONDS", 0)
    assert not look()


def test_what_older_agents_left_behind_goes_and_an_owners_folders_stay(device):
    folders = {"k2_x9abc": 0o700, "counters": 0o700, "archives": 0o755}
    for name, mode in folders.items():
        (folder := device.folder / f"incoming-{name}").mkdir()
        (folder / "0").write_text(ANN)
        folder.chmod(mode)
    device.home.settings().path.write_text(source(task="travel", folder="incoming-counters"))
    device.home.drop_leftovers()
    assert {path.name[9:] for path in device.folder.glob("incoming-*")} == {"counters", "archives"}
