"""Secure sums by day, between the agents' own code and the coordinator's."""

from types import SimpleNamespace

import numpy as np
import pytest

from coordinator.rules.effects import Effects
from coordinator.rules.forecasts import Forecasts
from edge_agent.home.database import Store
from edge_agent.serving.peers import Peers
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.wire import from_payload


class Day:
    """The summary of device n is 10**n, so a sum shows who is in it."""

    def __init__(self, *crowds):
        self.summaries = {str(n): np.full(2, 10.0**n, np.float32) for n in range(len(crowds))}
        self.connected, self.dies_before_padding, self.heard = set(self.summaries), None, []
        serving = SimpleNamespace(serving={"flow": 1})
        devices = {name: SimpleNamespace(name=name, hello=serving) for name in self.summaries}
        presence = SimpleNamespace(devices=devices, connected=lambda: sorted(self.connected))
        self._effects, self._now = Effects(), 0
        self._hub = Forecasts(presence, self._effects, 0)
        self._peers = {str(n): self._peer(str(n), crowd) for n, crowd in enumerate(crowds)}

    def _peer(self, name, crowd):
        installed = SimpleNamespace(task=SimpleNamespace(crowd_in=lambda _: crowd))
        shelf = SimpleNamespace(
            exchanging=lambda _: installed, summary=lambda *_: self.summaries[name]
        )

        def send(reply):
            self.heard.append(reply)
            self._hub.receive(name, reply)

        return Peers(shelf, Store(None), send, lambda: True)

    def sum_at(self, moment):
        wanted = m.SummaryWanted(request=1, job="flow", release=1, key=moment, is_secure=True)
        self._hub.ask("0", wanted, self._now)
        while True:
            sent, self._effects.send[:] = list(self._effects.send), []
            for name, message in sent:
                if isinstance(message, m.Summarised):
                    return (
                        total[0] if (total := from_payload(message.payload)) is not None else None
                    )
                if (name, message.kind) != (self.dies_before_padding, "pad_summary"):
                    self._peers[name]._room.acquire()
                    self._peers[name]._answer(message)
            self._now += 60
            self._hub.tick(self._now)


@pytest.mark.parametrize(
    ("crowds", "total"), [((20, 20), None), ((9, 10, 500), None), ((10, 10, 10), 111)]
)
def test_a_sum_by_day_meets_the_floor(crowds, total):
    assert Day(*crowds).sum_at("08:00") == total


def test_no_summary_is_seen_without_its_pads():
    day = Day(20, 20, 20)
    day.sum_at("08:00")
    parts = [np.frombuffer(each.payload, "<i8") for each in day.heard if each.kind == "summarised"]
    assert len(parts) == 3
    assert np.abs(parts).min() > 2**45


def test_a_moment_has_one_sum_whoever_comes_goes_or_corrects_a_count():
    day = Day(20, 20, 20, 20, 20)
    day.connected.remove("4")
    assert day.sum_at("08:00") == 1111

    day.connected.add("4")
    day.summaries["1"] *= 2
    assert day.sum_at("08:00") == 1111
    day.connected.remove("3")
    assert (day.sum_at("08:00"), day.sum_at("08:15")) == (None, 10121)


def test_a_drop_out_between_the_two_steps_gives_no_sum_then_or_without_it():
    day = Day(20, 20, 20, 20)
    day.dies_before_padding = "3"
    assert day.sum_at("08:00") is None
    day.connected.remove("3")
    assert day.sum_at("08:00") is None
