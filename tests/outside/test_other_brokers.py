"""Brokers that others run: their certificates, their refusals and their rates."""

import ssl
import subprocess
import threading
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.broker import limits
from coordinator.broker.mosquitto import find_mosquitto
from coordinator.broker.pacing import MOST_TURNS_YIELDED, SHARE, Pacer, Turns
from nightfleet.local_fleet import free_ports
from nightfleet_core import mqtt
from nightfleet_core.mqtt import Connection
from nightfleet_core.processes import start_child, stop_children
from nightfleet_core.protocol.addresses import BrokerAddress
from nightfleet_core.protocol.pace import beat_seconds, stretch_for, weight_at
from nightfleet_core.trust import keys
from nightfleet_core.trust.login import Login
from tests.fleet.shell import needs_mosquitto
from tests.live.scenes import eventually, opening, source
from tests.outside.relays import Stingy, Throttled, wait_for_port

DOORS = source(task="travel", topic="doors")


def by_mosquittos_recipe(folder, name="localhost"):
    """An authority with no key usage, and a server's certificate with no extension at all."""

    def certified(subject, key):
        names = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("site", subject))
        now, day = datetime.now(UTC), timedelta(1)
        return x509.CertificateBuilder(*names, key.public_key(), 1, now - day, now + day)

    folder.mkdir(exist_ok=True)
    signer, own = keys.new_key(), keys.new_key()
    authority = certified("site", signer).add_extension(x509.BasicConstraints(True, None), True)
    for file, draft in {"ca.pem": authority, "server.pem": certified(name, own)}.items():
        (folder / file).write_bytes(draft.sign(signer, hashes.SHA256()).public_bytes(keys.PEM))
    keys.save_key(own, folder / "server.key")
    return folder / "ca.pem"


@pytest.fixture
def with_tls(tmp_path):
    """Starts a Mosquitto under such an authority, and gives its address."""
    children = []

    def start(*more):
        authority, [port] = by_mosquittos_recipe(tmp_path), free_ports(1)
        lines = ["user root", "allow_anonymous true", f"listener {port} 127.0.0.1", *more]
        lines += [f"certfile {tmp_path}/server.pem", f"keyfile {tmp_path}/server.key", ""]
        (file := tmp_path / "tls.conf").write_text("\n".join(lines))
        children.append(start_child([find_mosquitto(), "-c", file], tmp_path / "tls.log"))
        wait_for_port(port)
        text = authority.read_text()
        return BrokerAddress(host="localhost", port=port, is_ours=False, authority=text)

    yield start
    stop_children(children)


@pytest.fixture
def as_python_3_13(monkeypatch):
    usual = ssl.create_default_context

    def strict(*given, **named):
        context = usual(*given, **named)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


def connection_to(address, hub, on_packet=lambda *_: None, on_ready=lambda: None):
    return Connection(address, hub.credentials, "t", "t", on_packet=on_packet, on_ready=on_ready)


def plain(port):
    return BrokerAddress(host="127.0.0.1", port=port, scheme="mqtt", is_ours=False)


@needs_mosquitto
def test_an_authority_by_mosquittos_recipe_is_trusted_and_another_is_named_as_the_cause(
    with_tls, as_python_3_13, hub, device, tmp_path
):
    address, other = with_tls(), by_mosquittos_recipe(tmp_path / "other")
    with connection_to(address, hub) as connection:
        eventually(lambda: connection.is_up)
    with connection_to(address.with_(authority=other.read_text()), hub) as connection:
        eventually(lambda: "certificate is not trusted" in connection.problem)

    site = f'[site_broker]\nhost = "localhost"\nport = {address.port}\ntls = true\nauthority = '
    device.start(f'{site}"{tmp_path}/ca.pem"', DOORS)
    eventually(lambda: device.feeds._site and device.feeds._site.is_up)
    device.start(f'{site}"{other}"', DOORS).says("certificate is not trusted")


@needs_mosquitto
def test_a_password_gets_past_a_broker_that_hangs_up_on_a_certificate_it_does_not_know(
    hub, broker, tmp_path
):
    authority, tls = by_mosquittos_recipe(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    tls.load_verify_locations(authority)
    tls.verify_mode = ssl.CERT_OPTIONAL  # as RabbitMQ's verify_peer

    class Verifying(Throttled):
        def serve(self, near):
            super().serve(tls.wrap_socket(near, server_side=True))

    Login("east", "open-sesame").save(hub.credentials.broker_login)
    with Verifying(broker.port) as front:
        text = authority.read_text()
        address = BrokerAddress(host="localhost", port=front.port, is_ours=False, authority=text)
        with connection_to(address, hub) as connection:
            eventually(lambda: connection.is_up)


@needs_mosquitto
def test_a_broker_that_wants_a_password_and_a_certificate_gets_both(with_tls, hub, tmp_path):
    (passwords := tmp_path / "passwords").write_text("east:open-sesame\n")
    subprocess.run(["mosquitto_passwd", "-U", passwords], check=True)
    wants = f"cafile {hub.credentials.authority}", "require_certificate true"
    Login("east", "open-sesame").save(hub.credentials.broker_login)
    with connection_to(with_tls(f"password_file {passwords}", *wants), hub) as connection:
        eventually(lambda: connection.is_up)


def test_a_refused_subscription_is_named_and_asked_for_again(hub, device, broker, monkeypatch):
    monkeypatch.setattr(mqtt, "RESUBSCRIBE_SECONDS", 0.1)
    with Stingy(broker.port) as front, connection_to(plain(front.port), hub) as fleets:
        device.start(f'[site_broker]\nhost = "127.0.0.1"\nport = {front.port}', DOORS)
        assert '"doors"' in device.says("It refuses to send")
        eventually(lambda: "May not subscribe" in fleets.problem)

        front.refuses = False
        eventually(lambda: fleets.is_up and not device.feeds.notices)
        broker.send("doors", opening(1))
        eventually(lambda: device.count() == 1)
        assert front.connections == 2


@pytest.mark.parametrize("limit", [None, 100])
def test_a_brokers_rate_is_found_out(hub, broker, limit, monkeypatch):
    if limit:
        monkeypatch.setattr(limits, "_ECHO_SECONDS", 1.0)
        monkeypatch.setattr(limits, "_GAP_SECONDS", 0)  # or a busy machine would keep to the rate
    with Throttled(broker.port) as front:
        address = plain(front.port if limit else broker.port)
        assert limits.rate_limit(lambda *calls: connection_to(address, hub, *calls), "t") == limit


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 30), min_size=20, max_size=200))
def test_turns_leave_room_for_what_comes_in_and_no_flood_stops_them(answers):
    turns, now, gap = Turns(100), 0.0, 1 / (SHARE * 100)
    for count in answers:
        turns.sent(now)
        for _ in range(count):
            turns.heard(now)
        turns_waited = round((turns.next_at - now) / gap, 6)
        assert min(1 + count, MOST_TURNS_YIELDED) <= turns_waited <= MOST_TURNS_YIELDED
        now = turns.next_at


def test_a_repeat_of_a_waiting_packet_takes_no_second_turn():
    pacer, sent, gate = Pacer(1000), [], threading.Event()
    pacer.put("first", gate.wait)
    for packet in "abacb.":
        pacer.put(packet, lambda packet=packet: sent.append(packet))
    gate.set()
    eventually(lambda: "." in sent)
    assert sent == list("abc.")


@pytest.mark.parametrize("devices", [3, 200, 500, 5000])
def test_beats_and_their_answers_take_at_most_a_fifth_of_the_rate(devices):
    assert 2 * devices / beat_seconds(stretch_for(devices * weight_at(100)), is_idle=False) <= 20
