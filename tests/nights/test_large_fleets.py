"""A large fleet's signs of life cost the coordinator no more than a smaller one's."""

import pytest

from coordinator.records import Device
from coordinator.rules.fleet import FleetRules
from edge_agent.rules import DeviceRules
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import MemoryBlobs

HELLO = m.Hello(version="1", profile={}, holdings={}, serving={})


@pytest.mark.parametrize(("devices", "beats"), [(10, 120), (1000, 120), (10_000, 12)])
def test_a_busy_device_beats_less_in_a_large_fleet_and_is_still_waited_for(devices, beats):
    hub, agent = FleetRules(MemoryBlobs(), 0, 0), DeviceRules(HELLO)
    hub.enrol(Device(name=str(number)) for number in range(devices))
    agent.decline(m.Turn(1, 0, 0), "stays in the night", 0)
    agent.connected(0)

    heard = []
    for now in range(601):
        agent.tick(now)
        while agent.send:
            heard.append(agent.send.pop())
            hub.presence.hear("0", now)
            hub.receive("0", heard[-1], now)
        while hub.effects.send:
            agent.receive(hub.effects.send.pop()[1], now)
        hub.tick(now)
        assert hub.presence.is_responsive("0", now)

    assert sum(isinstance(message, m.Beat) for message in heard) == beats
    assert not hub.presence.is_responsive("0", 600 + 4 * 600 / beats)
