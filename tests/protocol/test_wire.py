import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.errors import Refusal
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.protocol.enrolment import Invite
from nightfleet_core.protocol.names import check_name, file_name_of

seeded = settings(derandomize=True, deadline=None)
turns = st.builds(m.Turn, *[st.integers(0, 2**31)] * 3)
messages = st.one_of(
    st.builds(m.Declined, turn=turns, reason=st.text(max_size=50)),
    st.builds(m.Part, turn=turns, index=st.integers(0, 2**31), payload=st.binary()),
    st.builds(m.Withdraw, job=st.text()),
)


@seeded
@given(messages)
def test_a_message_comes_back_as_it_was_sent(message):
    assert wire.decode(wire.encode(message)) == message


def test_the_format_is_fixed():
    packet = b'NF1 {"kind":"part","turn":[7,0,2],"index":5}\n\x00\n\xff'
    assert wire.encode(m.Part(turn=m.Turn(7, 0, 2), index=5, payload=b"\x00\n\xff")) == packet


@seeded
@given(messages, st.integers(0, 80), st.binary(max_size=8))
def test_a_damaged_packet_is_a_message_or_unreadable(message, place, damage):
    packet = wire.encode(message)
    try:
        assert isinstance(wire.decode(packet[:place] + damage + packet[place + 1 :]), m.Message)
    except wire.Unreadable as cause:
        assert str(cause)


def test_a_newer_versions_extra_field_is_skipped():
    assert wire.decode(b'NF1 {"kind":"beat","checksum":3,"heat":70}\n') == m.Beat(checksum=3)


@pytest.mark.parametrize(
    ("packet", "cause"),
    [
        (b'NF2 {"kind":"beat"}\n', "protocol 2, not 1; upgrade this program"),
        (b"ON", "not a nightfleet message"),
        (b"NF1 " + b"[" * 5000, "recursion limit"),
        (b"NF1 " + bytes(wire.MAX_PACKET_BYTES), "the limit is"),
    ],
    ids=["newer", "foreign", "nested", "large"],
)
def test_an_unreadable_packet_says_why(packet, cause):
    with pytest.raises(wire.Unreadable, match=cause):
        wire.decode(packet)


@pytest.mark.parametrize("name", ["a/b", "#", "+", "../x", "<script>", "东门" * 32])
def test_a_name_cannot_act_in_a_path(name):
    assert file_name_of(check_name(name, "device")).isalnum()


@pytest.mark.parametrize("name", ["", " east", "a\nb", "x" * 65])
def test_a_name_that_cannot_be_shown_is_refused(name):
    with pytest.raises(Refusal, match="cannot name a device"):
        check_name(name, "device")


@seeded
@given(st.text(min_size=1, max_size=64), st.integers(1, 60))
def test_an_invite_survives_line_wrapping_but_not_cutting(name, place):
    invite = Invite(
        name=name, coordinator=HostPort(host="::1", port=80), token="t", authority="0" * 64
    )
    text = invite.as_text()

    assert Invite.from_text(f" {text[:place]}\r\n{text[place:]}\n") == invite
    with pytest.raises(Refusal, match="not a whole invite"):
        Invite.from_text(text[:place])
