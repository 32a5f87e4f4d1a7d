"""Coverage-guided fuzzing of the parsers that strangers can reach. It needs `pip install atheris`.

    python benchmarks/fuzz.py messages|invites -max_total_time=600

Any error but the parser's own refusal is a finding, and so is a message that reads back otherwise.
"""

import base64
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nightfleet_core", "pydantic"]):
    from nightfleet_core.errors import Refusal
    from nightfleet_core.protocol import wire
    from nightfleet_core.protocol.enrolment import Invite


def messages(data: bytes) -> None:
    with suppress(wire.Unreadable):
        message = wire.decode(data)
        message.blobs()
        if len(again := wire.encode(message)) <= wire.MAX_PACKET_BYTES:
            assert wire.decode(again) == message


def invites(data: bytes) -> None:
    """Both as typed, and as the JSON inside, which mutations of base64 would seldom reach."""
    for text in (
        data.decode(errors="surrogateescape"),
        f"nf1.{base64.urlsafe_b64encode(data).decode()}",
    ):
        with suppress(Refusal):
            invite = Invite.from_text(text)
            assert Invite.from_text(invite.as_text()) == invite


def real_packets() -> list[bytes]:
    """One of each kind, from two simulated nights."""
    root = Path(__file__).parents[1]
    sys.path[:0] = [str(root), str(root / "tests/toy")]
    from tests.nights.scenes import Fleet, toy_job

    fleet = Fleet()
    for aggregation in ("mean", "secure"):
        fleet.run_night(toy_job("fedstgd", aggregation=aggregation))
    return list({type(each): wire.encode(each)[:2000] for _, each in fleet.carried}.values())


if __name__ == "__main__":
    invite = Invite(
        name="east", coordinator={"host": "hub", "port": 1}, token="t", authority="0" * 64
    )
    target = {"messages": messages, "invites": invites}[sys.argv[1]]
    seeds = (
        real_packets()
        if target is messages
        else [invite.as_text().encode(), invite.model_dump_json().encode()]
    )
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], target)
        atheris.Fuzz()
