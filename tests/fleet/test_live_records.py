"""Records in and answers out, by folder, by the site's broker and by the local API."""

import json

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.broker.mosquitto import find_mosquitto
from edge_agent.records.retention import drop_old_records
from nightfleet.local_fleet import LocalFleet, free_ports
from nightfleet_core.processes import start_child, stop_children
from tests.fleet.doors import DAY_AFTER, add_villages, household
from tests.fleet.shell import (
    ask,
    attempt,
    eventually,
    fetch,
    needs_mosquitto,
    night_of,
    refusal,
    run,
)

pytestmark = needs_mosquitto

TOKEN = "a-token-of-some-length"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
SETTINGS = """
[api]
token = "{token}"
[site_broker]
host = "127.0.0.1"
port = {port}
[[sources]]
task = "travel"
folder = "inbox"
mapping = "doors.toml"
[[sources]]
task = "travel"
topic = "doors/+"
[[sources]]
task = "traffic"
topic = "counters"
[[outputs]]
task = "travel"
question = {{ date = "{day}" }}
topic = "home/departures"
file = "departures.json"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, [port] = tmp_path_factory.mktemp("live"), free_ports(1)
    (folder / "site.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    broker = start_child([find_mosquitto(), "-c", folder / "site.conf"], folder / "site.log")
    client = Client(CallbackAPIVersion.VERSION2)
    client.heard = {}
    client.on_message = lambda _, __, message: client.heard.update(
        {message.topic: bytes(message.payload)}
    )
    try:
        with LocalFleet(folder) as fleet:
            add_villages(fleet, "east", start=False)
            client.fleet, client.home = fleet, (home := fleet.agents["east"])
            (home.folder / "inbox").mkdir()
            (sample := folder / "sample.csv").write_text(
                "village_id,Wer,Wann\neast,1,03.04.2024 07:00\n"
            )
            options = ("--column", "household=Wer", "--date-order", "day-first")
            run("inspect", "travel", sample, *options, "--save-mapping", home.folder / "doors.toml")
            with home.settings().path.open("a") as file:
                file.write(SETTINGS.format(token=TOKEN, port=port, day=DAY_AFTER))
            client.connect("127.0.0.1", port)
            client.subscribe("#")
            client.loop_start()
            fleet.start_agent("east")
            fleet.wait_until_connected()
            assert night_of(fleet).state == "released"
            yield client
    finally:
        client.loop_stop()
        stop_children([broker])


def count(site, task="travel", kind="events"):
    held = site.home.holdings().get(task)
    return held.counts[kind] if held else 0


def event(who, minute=0):
    return {
        "village_id": "east",
        "household_id": who,
        "opened_time": f"2024-04-12T09:{minute:02}:00",
    }


def test_answers_go_out_on_a_topic_in_a_file_and_on_request(site):
    published = json.loads(eventually(lambda: site.heard.get("home/departures")))
    assert json.loads((site.home.folder / "departures.json").read_text()) == published

    for question, expected in (
        (json.dumps({"household": household("east", 1)}), b'"slot":4'),
        ("[", b"JSON object"),
    ):
        site.heard.pop("nightfleet/answer/travel", None)
        site.publish("nightfleet/predict/travel", question)
        assert expected in eventually(lambda: site.heard.get("nightfleet/answer/travel"))


def test_a_watched_folder_takes_whole_lines_by_the_saved_mapping_and_names_a_bad_file(site):
    inbox, before = site.home.folder / "inbox", count(site)
    (inbox / "growing.csv").write_text(
        "village_id,Wer,Wann\neast,7,04.04.2024 07:00\neast,8,04.04.2024 07:1"
    )
    (inbox / "bad.csv").write_text(
        "village_id,Wer,Wann\n" + "east,9,20.02.2024 07:00\n" * 9 + "east,9,30.02.2024 07:00\n"
    )
    eventually(lambda: any("30.02.2024" in each for each in site.home.activity().notices))
    assert count(site) == before

    with (inbox / "growing.csv").open("a") as file:
        file.write("5\n")
    eventually(lambda: count(site) == before + 2)
    (inbox / "bad.csv").unlink()


def test_messages_are_records_also_those_sent_while_the_agent_was_away(site):
    before = count(site)
    site.fleet.stop_agent("east")
    for payload in (event(71), {"household_id": 1}, [event(72), event(73)], event(71)):
        site.publish("doors/north", json.dumps(payload, indent=2), qos=1).wait_for_publish()
    site.publish("counters", '{"station_id": "a", "time": "2024-04-12 09:00", "count": 5}', qos=1)
    site.fleet.start_agent("east")

    eventually(site.home.activity)
    eventually(lambda: (count(site), count(site, "traffic", "readings")) == (before + 3, 1))
    assert b"no column holds the time" in eventually(
        lambda: site.heard.get("nightfleet/refused/travel")
    )


def test_the_local_api_takes_records_but_only_with_its_token(site):
    api, body = f"http://{site.home.activity().api}", json.dumps(event(81)).encode()
    assert [fetch(f"{api}/{path}")[0] for path in ("status", "predict/travel", "healthz")] == [
        401,
        401,
        200,
    ]
    assert fetch(f"{api}/records/travel", body, Authorization="Bearer wrong")[0] == 401

    assert [
        json.loads(fetch(f"{api}/records/travel", body, **BEARER)[1])["added"] for _ in range(2)
    ] == [1, 0]
    ambiguous = b"village_id,household_id,time\neast,82,04/03/2024 07:00\n"
    assert "--date-order" in fetch(f"{api}/records/travel", ambiguous, **BEARER)[1]
    assert fetch(f"{api}/records/travel?date_order=month-first", ambiguous, **BEARER)[0] == 200


def test_a_single_record_cannot_spoil_what_the_device_holds(site):
    def post(task, **record):
        return fetch(
            f"http://{site.home.activity().api}/records/{task}",
            json.dumps(record).encode(),
            **BEARER,
        )

    reading = {"station_id": "a", "time": "2024-04-12 09:00", "count": 5}
    assert post("traffic", **reading)[0] == 200
    assert "another count" in post("traffic", **reading | {"count": 2, "lane": "bikes"})[1]
    assert "none of this device's channels" in post("traffic", **reading, battery=97)[1]

    before = count(site, kind="residents")
    assert post("travel", household_id=household("east", 1), time="2024-04-12 23:00")[0] == 200
    assert count(site, kind="residents") == before
    assert "Failed: feeds" in attempt("agent", "doctor", "--home", site.home.folder).stderr


def test_a_forgotten_household_leaves_no_byte_and_does_not_come_back(site):
    home, who, before = ("--home", site.home.folder), household("east", 3), count(site)
    run("agent", "report", *home)
    erased = ask("agent", "forget", "--household", f"'{who}", *home)["erased"]

    assert (erased > 20, count(site)) == (True, before - erased)
    files = [path for path in site.home.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if who.encode() in path.read_bytes()]
    assert any(household("east", 4).encode() in path.read_bytes() for path in files)
    again = run("agent", "ingest", "travel", site.fleet.folder / "doors.csv", *home)
    assert ("0 new" in again, f"left out: {erased}" in again) == (True, True)
    assert who in refusal("agent", "predict", "travel", "--household", who, *home)


def test_retention_keeps_the_newest_days_that_have_records(site):
    with site.home.settings().path.open("a") as file:
        file.write("[records]\nkeep_days = 10\n")
    drop_old_records(site.home)
    with site.home.records(site.home.tasks()[-1]) as db:
        days, events = db.execute(
            "select count(distinct time / 86400), count(*) from events"
        ).fetchone()
    assert (days, events) == (10, count(site))
