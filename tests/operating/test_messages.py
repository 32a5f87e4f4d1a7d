"""What an operator is told names the true cause, in the true order."""

import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from coordinator.home import audit
from coordinator.home.folder import Home
from coordinator.home.settings import new_settings
from coordinator.members.accounts import Access
from coordinator.records import Device, Job, Release
from coordinator.web.server import serving_http
from nightfleet.cli.agent.status import _status_in_words
from nightfleet.local_fleet import LOOPBACK, free_ports
from nightfleet_core.methods.combiner import Lineup
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.protocol.messages import Hello
from nightfleet_core.storage.blobs import Blob
from tests.fleet.shell import run

PASSWORD = "correct horse battery"


def test_only_a_secret_that_waits_for_it_is_told_to_be_confirmed(tmp_path):
    access = Access(tmp_path)
    tokens = {name: access.add_token(name, None) for name in ("kept", "gone")}
    for name in tokens:
        access.add_operator(name, None, PASSWORD)
    with access.opened() as db, db.conn:
        db.execute("update accounts set is_confirmed = false")
    access.remove("token", "gone")
    access.remove("operator", "gone")
    assert [access.is_token_off(token) for token in tokens.values()] == [True, False]
    assert [access.is_login_off(name, PASSWORD) for name in tokens] == [True, False]
    assert not access.is_login_off("kept", "a wrong password")


@pytest.mark.parametrize(
    ("notice", "asks"),
    [
        ("The coordinator turns this device away: it was revoked.", False),
        ("Lost the broker.", True),
    ],
)
def test_a_device_that_was_turned_away_does_not_ask_whether_the_coordinator_runs(notice, asks):
    found = dict.fromkeys(("name", "profile", "broker", "api", "running"), "x")
    found |= {"connected": False, "notices": [notice], "records": {}, "serving": {}}
    assert ("is the coordinator running" in " ".join(_status_in_words(found))) == asks


def test_the_audit_log_goes_by_time_across_its_pages(tmp_path):
    for at in (10, 40, 20, 20, 30):
        audit.record(tmp_path, "revoked", "east", at=at)
    first = audit.entries(tmp_path, 3)
    rest = audit.entries(tmp_path, 3, before=first[-1].number)
    assert [each.at for each in first + rest] == [40, 30, 20, 20, 10]


def test_a_device_that_keeps_an_older_release_is_not_said_to_serve_nothing():
    hello = Hello(version="1", profile={}, holdings={}, serving={"m": 1})
    device = Device(name="c", hello=hello.with_(trouble={"m": "Upgrade it."}, refused={"m": 2}))
    assert device.all_notices() == [
        "It cannot serve release 2 of m, and still serves release 1: Upgrade it."
    ]


def test_each_named_community_gets_synthetic_records_of_its_own():
    script = Path(__file__).parents[2] / "examples/synthetic_doors.py"
    east, again, west = (
        subprocess.check_output([sys.executable, script, name]) for name in ("east", "east", "west")
    )
    assert east == again != west


@pytest.mark.parametrize("way", ["command", "api", "dashboard"])
def test_every_way_to_roll_back_names_the_devices_that_are_left_without_a_model(tmp_path, way):
    home = Home.create(tmp_path / "hub", new_settings(None, LOOPBACK, *free_ports(2), "auto"))
    store, blob = home.store(), Blob.of(b"weights")
    hello = Hello(version="1", profile={}, holdings={}, serving={"m": 2})
    at_home = Release(
        job="m",
        task="travel",
        number=1,
        night=1,
        made_at=0,
        blueprint=Blueprint(builder="none:None", arguments={}),
        plan=blob,
        graph=blob,
        lineup=Lineup(own={"east": blob}, home=frozenset({"east"})),
        ratios={},
        devices=1,
        metrics={},
    )
    for name in ("east", "north"):
        store.add_device(name)
        store.save([Device(name=name, hello=hello)])
    job = Job(name="m", task="travel", settings={}, method="fedavg", rounds=1)
    store.save([job, at_home, at_home.with_(number=2, lineup=Lineup(shared=blob))])

    if way == "command":
        said = run("release", "rollback", "m", "--home", home.folder)
    else:
        headers = {"Authorization": f"Bearer {Access(home.folder).add_token('ops', 'admin')}"}
        url = home.settings.dashboard + ("/api/rollback?job=m" if way == "api" else "/job/rollback")
        with serving_http(home):
            form = {"job": "m", "current": "2"}
            said = httpx.post(url, data=form, headers=headers, trust_env=False).text
    assert "until the next night gives them one: north." in said
