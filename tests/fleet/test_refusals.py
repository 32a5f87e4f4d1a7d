"""Bad input gets its cause on standard error, and no traceback."""

import csv
import socket

import pytest

from coordinator.home.folder import Home
from coordinator.home.settings import new_settings
from coordinator.members import invites
from nightfleet.local_fleet import free_ports
from nightfleet_core.errors import Refusal
from tests.fleet.doors import HEADER, door_rows, write_doors
from tests.fleet.shell import ask, refusal, run


@pytest.fixture
def hub(tmp_path):
    return Home.create(tmp_path / "hub", new_settings(None, None, *free_ports(2), "auto"))


@pytest.mark.parametrize("kind", ["mqtt", "http"])
def test_a_port_in_use_is_named(hub, kind):
    port = getattr(hub.settings, kind).port
    with socket.create_server(("127.0.0.1", port)):
        said = refusal("coordinator", "run", "--home", hub.folder)
    assert f"{kind.upper()} on 127.0.0.1, port {port}: the port is in use" in said


def test_an_operators_broker_that_is_not_there_is_named(tmp_path):
    mqtt, http = free_ports(2)
    broker = ("--broker", f"mqtt://127.0.0.1:{mqtt}")
    run("coordinator", "init", "--home", tmp_path, "--http-port", http, *broker)
    said = refusal("coordinator", "run", "--home", tmp_path)
    assert f"No broker answers at 127.0.0.1:{mqtt}" in said


def test_the_advertised_name_is_not_the_listening_address(tmp_path):
    settings = ask("coordinator", "init", "--home", tmp_path, "--host", "fleet.example.org")
    assert (settings["mqtt"]["host"], settings["listen"]) == ("fleet.example.org", "127.0.0.1")
    assert "already" in refusal("coordinator", "init", "--home", tmp_path)


def test_an_invite_expires_and_a_new_one_replaces_it(hub):
    store = hub.store()
    old, new = (invites.invite(hub, "east", now=0) for _ in range(2))
    with pytest.raises(Refusal, match="replaced"):
        invites.redeem(store, old, now=1)
    with pytest.raises(Refusal, match="expired on"):
        invites.redeem(store, new, now=8 * 86_400)
    assert not store.devices()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--task trafic", 'No task called "trafic"'),
        ("--task travel --method central", "never leave a device"),
        ("--task travel --method fedstgd", "travel has none"),
        ("--task travel --timezone Mars/Base", "IANA"),
        ("--task travel --country Narnia", "ISO 3166"),
        ("--task travel --rounds 0", "rounds"),
        ("--task travel --set colour=red", '"colour" is not a setting'),
    ],
)
def test_a_wrong_job_is_not_added(hub, arguments, cause):
    assert cause in refusal("job", "add", "doors", *arguments.split(), "--home", hub.folder)
    assert not hub.store().jobs()


@pytest.mark.parametrize("command", ["agent status", "job list"])
def test_a_wrong_home_names_the_first_step_and_is_not_made(tmp_path, command):
    assert "--home" in refusal(*command.split(), "--home", tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


def test_too_little_history_is_named(tmp_path):
    data = write_doors(tmp_path / "doors.csv", "east")
    data.write_text("".join(data.read_text().splitlines(keepends=True)[:25]))
    assert "days" in refusal("simulate", "travel", "--data", data, "--out", tmp_path)


def test_an_id_that_is_a_formula_stays_text_in_the_results(tmp_path):
    rows = [("<b>v", f"={who}", *rest) for _, who, *rest in door_rows("east")]
    with (data := tmp_path / "doors.csv").open("w", newline="") as file:
        csv.writer(file).writerows([HEADER, *rows])
    run("simulate", "travel", "--data", data, "--out", tmp_path, "--rounds", 1)

    assert (tmp_path / "predictions.csv").read_text().splitlines()[1].startswith("<b>v,'=house")
    assert "<b>v" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("url", ["mqtts://a:8883,mqtts://b:8883", "wss://a/mqtt,b/mqtt"])
def test_a_cluster_written_as_several_urls_is_not_misread(url, tmp_path):
    assert "one scheme" in refusal("coordinator", "init", "--broker", url, "--home", tmp_path)
