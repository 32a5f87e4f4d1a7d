"""What each of the project's own brokers and its coordinator refuse, log, and survive."""

import queue
import time
from contextlib import contextmanager

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.home.authority import Authority
from coordinator.members import invites, members
from edge_agent.uplink.joining import join
from firmware_profiles.profile import find_profile
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.protocol.addresses import topic
from nightfleet_core.storage.blobs import Blob
from nightfleet_core.trust import keys
from nightfleet_core.trust.seal import Channel
from nightfleet_core.trust.tls import Credentials, trusting_only
from tests.fleet.doors import add_villages
from tests.fleet.shell import BROKERS, ask, attempt, eventually, log_of, night_of, run

GENERIC = find_profile("generic")
PRESENT = ("present",)  # a tag, since a night for all would wait for the absent devices


@pytest.fixture(scope="module", params=BROKERS)
def fleet(request, tmp_path_factory):
    with LocalFleet(tmp_path_factory.mktemp(request.param), request.param) as fleet:
        add_villages(fleet, "east")
        add_villages(fleet, "mole", start=False)
        members.tag(fleet.coordinator.store(), "east", PRESENT)
        eventually(lambda: fleet.coordinator.store().device("east").connected)
        yield fleet


def topic_of(fleet, name, direction):
    key = keys.load_key(fleet.agents[name].credentials.key).public_key()
    return topic(fleet.coordinator.settings.fleet, keys.address_of(key), direction)


@contextmanager
def dialled(fleet, tls, subscription="#", name="anyone"):
    """A bare client. Its `outcome` is whether it got in, and `heard` what it received."""
    client, outcome = (
        Client(CallbackAPIVersion.VERSION2, name, reconnect_on_failure=False),
        queue.Queue(),
    )
    client.heard = []
    client.on_connect = lambda *_: client.subscribe(subscription)
    client.on_subscribe = lambda *_: outcome.put(True)
    client.on_disconnect = lambda *_: outcome.put(False)
    client.on_message = lambda _, __, message: client.heard.append(bytes(message.payload))
    client.tls_set_context(tls)
    try:
        client.connect("127.0.0.1", fleet.coordinator.settings.mqtt.port)
        client.loop_start()
        client.got_in = outcome.get(timeout=30)
    except OSError:
        client.got_in = False
    try:
        yield client
    finally:
        client.disconnect()
        client.loop_stop()


def as_member(fleet, home, subscription="#", **options):
    return dialled(
        fleet, home.credentials.for_broker(fleet.coordinator.settings.mqtt), subscription, **options
    )


@contextmanager
def logging(home, *words, name="log.txt"):
    before = len(log_of(home, name))
    yield
    eventually(lambda: any(each in log_of(home, name)[before:] for each in words), 20)


def test_a_client_without_a_certificate_is_refused(fleet):
    tls = trusting_only(fleet.coordinator.credentials.authority.read_text())
    with (
        logging(fleet.coordinator, "did not return a certificate", name="broker.log"),
        dialled(fleet, tls) as client,
    ):
        assert not client.got_in


def test_another_authoritys_certificate_is_refused(fleet, tmp_path):
    Authority.create(
        other := Credentials(tmp_path / "keys"), fleet.coordinator.settings.fleet, "localhost"
    )
    tls = other.load_into(trusting_only(fleet.coordinator.credentials.authority.read_text()))
    with (
        logging(fleet.coordinator, "verify failed", name="broker.log"),
        dialled(fleet, tls) as client,
    ):
        assert not client.got_in


def test_a_used_an_expired_and_another_fleets_invite_are_refused(fleet, tmp_path):
    hub = fleet.coordinator
    batch, old = (
        invites.invite(hub, "gate", time.time(), count=2, tags=["new"]),
        invites.invite(hub, "late", 0),
    )
    assert [join(tmp_path / f"{n}", batch, GENERIC).identity.name for n in (1, 2)] == [
        "gate-1",
        "gate-2",
    ]
    assert hub.store().device("gate-2").tags == ("new",)

    for invite, cause in ((batch, "has been used"), (old, "expired on")):
        with logging(hub, cause), pytest.raises(Refusal, match=cause):
            join(tmp_path / "3", invite, GENERIC)
    with pytest.raises(Refusal, match="was told nothing"):
        join(tmp_path / "3", old.with_(authority="0" * 64), GENERIC)
    assert not (tmp_path / "3/keys").exists()


def test_a_device_can_neither_read_nor_write_anothers_topics_nor_push_it_off(fleet):
    hub, mole = fleet.coordinator, fleet.agents["mole"]
    east = topic_of(fleet, "east", "up").split("/")[2]
    with as_member(fleet, mole, name=east) as client:
        assert client.got_in
        for direction in ("up", "down"):
            client.publish(topic_of(fleet, "east", direction), bytes(200))
        assert night_of(fleet, tags=PRESENT).took_part == ("east",)

    assert all(b'"kind":"train"' not in each and b'"trained"' not in each for each in client.heard)
    assert "Refused a packet" not in log_of(hub) + log_of(fleet.agents["east"])
    assert "Lost the connection" not in log_of(fleet.agents["east"])
    assert " #\n" in log_of(hub, "broker.log") or "Denied" in log_of(hub, "broker.log")


def test_a_replayed_an_altered_and_an_oversized_packet_are_refused(fleet):
    hub, mole = fleet.coordinator, fleet.agents["mole"]
    up, down = topic_of(fleet, "mole", "up"), topic_of(fleet, "mole", "down")
    hubs_key = keys.key_in(keys.load_certificate(hub.credentials.certificate))
    channel = Channel(keys.load_key(mole.credentials.key), hubs_key, up, down)

    def hello(version):
        return channel.seal(
            wire.encode(m.Hello(version=version, profile={}, holdings={}, serving={}))
        )

    def is_known_as(version):
        return (known := hub.store().device("mole").hello) and known.version == version

    with as_member(fleet, mole, down) as client:
        client.publish(up, hello("stale"))
        eventually(
            lambda: any(channel.open(client.heard.pop()).is_new_start for _ in client.heard[:])
        )
        for packet in (first := hello("first"), hello("second")):
            client.publish(up, packet)
        eventually(lambda: is_known_as("second"))
        with logging(hub, "it is a replay"):
            client.publish(up, first)
        with logging(hub, "signature is wrong"):
            client.publish(up, hello("third").replace(b"third", b"forth"))
        with logging(hub, "oversize", name="broker.log"):
            client.publish(up, channel.seal(bytes(wire.MAX_PACKET_BYTES + 2048)))
    assert is_known_as("second")


def test_a_graph_that_the_coordinator_did_not_sign_is_never_fetched(fleet):
    hub, east, down = fleet.coordinator, fleet.agents["east"], topic_of(fleet, "east", "down")
    served = east.store().serving()["doors"]
    order = wire.encode(served.with_(release=99, graph=Blob.of(b"another graph")))
    forger = Channel(keys.new_key(), keys.new_key().public_key(), down, "")

    # As a broker could. The coordinator's own connection is pushed off meanwhile.
    with as_member(fleet, hub) as client, logging(east, "signature is wrong"):
        client.publish(down, order + bytes(96)).wait_for_publish()
        client.publish(down, forger.seal(order)).wait_for_publish()
    assert east.store().serving()["doors"] == served


def test_a_revoked_device_is_shut_out_at_once_and_another_renews_long_past_its_expiry(fleet):
    hub, east = ("--home", fleet.coordinator.folder), fleet.agents["east"]
    add_villages(fleet, "west")
    west = fleet.agents["west"]
    eventually(lambda: fleet.coordinator.store().device("west").connected)
    members.tag(fleet.coordinator.store(), "west", PRESENT)
    run("coordinator", "revoke", "west", *hub)
    eventually(lambda: not west.activity().connected, 15)
    eventually(lambda: "starts again" in log_of(fleet.coordinator) and east.activity().connected)
    with (
        logging(fleet.coordinator, "verify failed", name="broker.log"),
        as_member(fleet, west) as client,
    ):
        assert not client.got_in
    assert "was revoked" in attempt("agent", "doctor", "--home", west.folder).stdout
    assert ("revoked", "west") in [
        (e["action"], e["subject"]) for e in ask("coordinator", "audit", *hub)
    ]

    before = keys.load_certificate(east.credentials.certificate)
    fleet.stop_agent("east")
    expired = Authority(fleet.coordinator.credentials).for_device(
        before.public_key(), time.time() - 400 * 86_400
    )
    east.credentials.certificate.write_text(expired)
    fleet.start_agent("east")
    eventually(lambda: "Renewed" in log_of(east) and east.activity().connected)
    assert keys.load_certificate(east.credentials.certificate).public_key() == before.public_key()
    assert night_of(fleet, tags=PRESENT).took_part == ("east",)
    assert not west.activity().connected
