"""A large fleet's signs of life cost the coordinator no more than a smaller one's."""

import pytest

from coordinator.endpoint import ORDERS_A_STEP, CoordinatorEndpoint
from coordinator.home.database import Store
from coordinator.records import Device
from coordinator.rules.fleet import FleetRules
from edge_agent.rules import DeviceRules
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.storage.blobs import MemoryBlobs
from tests.nights.scenes import Fleet, toy_job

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


@pytest.fixture
def as_among_50_000(monkeypatch):
    monkeypatch.setattr("coordinator.rules.presence.stretch_for", lambda devices: 50)


def test_a_device_that_dies_is_not_taken_for_a_slow_one(as_among_50_000):
    fleet = Fleet()
    number = fleet.start_night(toy_job())
    fleet.run_until_sent(m.Train, "west", round=3)
    fleet.kill_agent("west")

    assert fleet.finish_night(number).late == ()
    assert fleet.store.device("west").least_ratios == {}


def test_a_small_job_repeats_a_lost_order_in_time_for_its_exchange(as_among_50_000):
    lost = []

    def lose_one_order(device, message):
        if device == "west" and isinstance(message, m.Train) and not lost:
            lost.append(message)
            return []
        return None

    assert Fleet(lose_one_order).run_night(toy_job("fedstgd")).absences == {}
    assert lost


def test_orders_leave_as_the_link_has_room_and_none_is_lost():
    store, names = Store(None), [f"device-{number}" for number in range(3 * ORDERS_A_STEP)]
    for name in names:
        store.add_device(name)
    store.save([job := toy_job()])
    store.add_night(job)
    hub = CoordinatorEndpoint(store, MemoryBlobs(), 0, start_work=print, on_night=lambda _: None)

    def ordered(room):
        packets = hub.step(0, room)
        return [name for name, packet in packets if isinstance(wire.decode(packet), m.Survey)]

    assert (ordered(room=0), hub.has_backlog) == ([], True)
    steps = [ordered(room=2**20) for _ in range(4)]
    assert list(map(len, steps)) == [ORDERS_A_STEP] * 3 + [0]
    assert {name for step in steps for name in step} == {*names}
