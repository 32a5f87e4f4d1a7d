"""The coordinator's name and ports: those that `init` takes, and changing them later."""

import ssl

import pytest

from coordinator.home.folder import Home
from coordinator.home.settings import new_settings
from coordinator.members import moving
from coordinator.web.server import serving_http
from edge_agent.uplink.renewal import renew
from edge_agent.uplink.rerouting import follow_broker
from nightfleet.local_fleet import LocalFleet, free_ports
from nightfleet_core.dialling import dial
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.addresses import HostPort
from tests.fleet.doors import add_villages
from tests.fleet.shell import eventually
from tests.outside.commands import here


@pytest.mark.parametrize(
    "host",
    [
        *("0.0.0.0", "::", "[::]", "::ffff:0.0.0.0", "0", "224.0.0.1", "255.255.255.255"),
        *("hub.example.org:8470", "10.0.0.5:8470", "[::1]:8470", "https://hub.example.org"),
        *("10.0.0.256", "10.0.5", "fe80::1", "hub..org", "-hub", "a b", "*.example.org", "x" * 64),
    ],
)
def test_init_refuses_a_host_that_nobody_can_dial(host, tmp_path):
    with pytest.raises(Refusal):
        here("coordinator", "init", f"--host={host}", "--listen", "0.0.0.0", "--home", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("host", "stored"),
    {
        **{each: each for each in ("hub", "Hub-1.example.org.", "my_hub", "10.0.0.5", "3g.cn")},
        "[2001:db8::1]": "2001:db8::1",
        "例子.cn": "xn--fsqu00a.cn",
    }.items(),
)
def test_init_takes_any_other(host, stored):
    assert new_settings(host, None, 1, 2, "auto").mqtt.host == stored


def test_a_fleet_follows_its_coordinator_to_a_new_name_and_new_ports(tmp_path):
    with LocalFleet(tmp_path) as fleet:
        add_villages(fleet, "east")
        add_villages(fleet, "away", start=False)
        folder, (mqtt_port, http_port) = fleet.coordinator.folder, free_ports(2)
        move = "coordinator", "move", "--home", folder
        here(*move, "--host", "127.0.0.2", "--listen", "127.0.0.2")
        here(*move, "--mqtt-port", mqtt_port, "--http-port", http_port)
        eventually(lambda: moving.uninformed(Home.open(folder)) == ["away"])
        with pytest.raises(Refusal, match=r"^away would be left behind"):
            here(*move, "--finish")
        for_stragglers = here(*move, "--finish", "--anyway").splitlines()[-1].split()[1:]

        fleet.stop_coordinator()
        fleet.start_coordinator()
        east, away, new = *fleet.agents.values(), Home.open(folder).settings
        eventually(lambda: east.reread().identity.told_addresses == (new.http,))
        here(*for_stragglers, "--home", away.folder)
        for home in (east, away):
            identity = home.reread().identity
            assert (identity.coordinator, identity.broker) == (new.http, new.mqtt)
        assert new.mqtt.port == mqtt_port

        as_a_browser = ssl.create_default_context(cafile=east.credentials.authority)
        as_a_browser.wrap_socket(dial(new.http, None, 30), server_hostname="127.0.0.2").close()


def test_a_move_can_be_called_off_and_a_wrong_one_changes_nothing(hub, command):
    for wrong in ("--host 0.0.0.0", f"--http-port {hub.settings.mqtt.port}", "--finish"):
        with pytest.raises(Refusal):
            command("move", *wrong.split())
    assert command("move", "--host", "hub.example.org")["move"]["mqtt"]["host"] == "hub.example.org"
    command("move", "--cancel")
    assert Home.open(hub.folder) == hub


def test_a_device_follows_no_other_fleets_coordinator(listening, joined, tmp_path):
    east = joined("east")
    other = Home.create(tmp_path / "other", new_settings(None, None, *free_ports(2), "auto"))
    with serving_http(other), pytest.raises(Refusal, match="does not answer"):
        here("agent", "move", other.settings.http, "--home", east.folder)
    assert east.reread() == east


def test_a_broker_that_the_owner_set_by_hand_stays_until_the_coordinator_names_a_new_one(
    listening, joined, hub
):
    east, by_hand = joined("east"), hub.settings.mqtt.with_(port=9)
    for told in (hub.settings.mqtt, None):  # a home of an older version has no note of it
        east.change_identity(broker=by_hand, told_broker=told)
        renew(east, is_connected=told is None)
        renew(east, is_connected=False)
        assert east.reread().identity.broker == by_hand
    follow_broker(east, new := by_hand.with_(port=10), is_connected=True)
    assert east.reread().identity.broker == new


def test_an_older_home_gives_up_the_owners_broker_only_for_one_that_answers(listening, joined, hub):
    east, by_hand = joined("east"), hub.settings.mqtt.with_(port=9)
    east.change_identity(broker=by_hand, told_broker=None)
    renew(east, is_connected=False)
    assert east.reread().identity.broker == by_hand
    with hub.listen(hub.settings.mqtt.port, "MQTT"):
        renew(east, is_connected=False)
    assert east.reread().identity.broker == hub.settings.mqtt


def test_the_addresses_leave_a_hellos_checksum_as_an_older_coordinator_reckons_it():
    hello = m.Hello(version="1", profile={}, holdings={}, serving={})
    assert hello.with_(addresses=(HostPort(host="a", port=1),)).checksum() == hello.checksum()
