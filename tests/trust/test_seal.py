from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.protocol.pace import Allowance
from nightfleet_core.storage.blobs import Blob
from nightfleet_core.trust import keys
from nightfleet_core.trust.seal import MAX_PEER_STARTS, Broken, Channel

HUB, DEVICE = keys.new_key(), keys.new_key()


def start(side):
    if side == "hub":
        return Channel(HUB, DEVICE.public_key(), "down", "up")
    return Channel(DEVICE, HUB.public_key(), "up", "down")


def deliver(sealed, receiver, sender):
    """With all the knocks that it causes."""
    opened = receiver.open(sealed)
    if opened.answer is not None:
        deliver(opened.answer, sender, receiver)
    return opened.packet


def test_a_packet_fits_no_other_direction_or_device():
    hub, device = start("hub"), start("device")
    deliver(device.seal(b"hello"), hub, device)
    sealed = device.seal(b"update")
    for other in (device, Channel(HUB, DEVICE.public_key(), "down", "another's up")):
        with pytest.raises(Broken, match="signature"):
            other.open(sealed)
    assert hub.open(sealed).packet == b"update"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(["hub", "device", "send", "send"]) | st.integers(0), max_size=60))
def test_whatever_restarts_and_replays_come_a_packet_counts_once_and_new_ones_pass(steps):
    ends, recorded, taken = {side: start(side) for side in ("hub", "device")}, [], []

    def offer(sealed):
        try:
            taken.append(deliver(sealed, ends["hub"], ends["device"]))
        except Broken as cause:
            assert "replay" in str(cause)

    for step in [
        *steps,
        *["device", "send", "send"] * (MAX_PEER_STARTS + 1),
        *range(60),
        "send",
        "send",
    ]:
        if step in ends:
            ends[step] = start(step)
        elif step == "send":
            recorded.append(ends["device"].seal(b"%d" % len(recorded)))
            offer(recorded[-1])
        elif recorded:
            offer(recorded[step % len(recorded)])

    counted = [each for each in taken if each]
    assert len(set(counted)) == len(counted)
    assert counted[-1] == b"%d" % (len(recorded) - 1)


def test_an_allowance_lets_a_burst_through_and_then_its_rate():
    allowance = Allowance(rate=100)
    assert sum(allowance.take(5.0) for _ in range(1000)) == 100
    assert sum(allowance.take(5.5) for _ in range(1000)) == 50


FILE = Blob.of(b"weights")
CHUNK = wire.encode(m.Chunk(blob=FILE, offset=0, payload=b"weights"))
TRANSFERS = [
    CHUNK,
    wire.encode(m.Chunk(blob=FILE, offset=0, payload=b"\n", is_compressed=True)),
    wire.encode(m.Want(blob=FILE, offsets=[0, 32768])),
]


def acquainted(device=None):
    hub, device = start("hub"), device or start("device")
    deliver(device.seal(b"hello"), hub, device)
    return hub, device


def is_tagged(sealed):
    return sealed[-64:-16] == bytes(48)


@pytest.mark.parametrize("packet", TRANSFERS)
def test_a_transfer_bears_a_tag_that_fits_no_other_packet_and_counts_once(packet):
    hub, device = acquainted()
    sealed = hub.seal(packet)
    assert is_tagged(sealed)
    for place in range(len(sealed)):
        with pytest.raises(Broken, match="signature"):
            device.open(sealed[:place] + bytes([sealed[place] ^ 1]) + sealed[place + 1 :])
    for other in (hub, Channel(keys.new_key(), HUB.public_key(), "up", "down")):
        with pytest.raises(Broken, match="signature"):
            other.open(sealed)
    assert device.open(sealed).packet == packet
    with pytest.raises(Broken, match="replay"):
        device.open(sealed)


@pytest.mark.parametrize(
    "packet", [wire.encode(m.Withdraw(job="a")), CHUNK.replace(b"}\n", b',"kind":"goodbye"}\n')]
)
def test_whoever_copied_a_devices_key_can_tag_it_no_order(packet, monkeypatch):
    hub, device = acquainted()
    assert not is_tagged(hub.seal(packet))
    with monkeypatch.context() as patch:
        patch.setattr("nightfleet_core.trust.seal.is_transfer", lambda _: True)
        forged = hub.seal(packet)
        assert is_tagged(forged)
    with pytest.raises(Broken, match="signature"):
        device.open(forged)


def test_a_side_that_counts_from_zero_gets_only_signatures():
    hub, device = acquainted(Channel(DEVICE, HUB.public_key(), "up", "down", _counter=count()))
    sealed = hub.seal(CHUNK)
    assert not is_tagged(sealed)
    assert device.open(sealed).packet == CHUNK
