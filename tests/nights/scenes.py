"""The words in which a night's scenarios are told."""

import numpy as np

from coordinator.jobs.jobs import make_job
from edge_agent.serving.releases import stored_release
from nightfleet.simulation.fleet import SimulatedFleet
from nightfleet_core.protocol import wire

DEVICES = ("east", "north", "south", "west")
UNBLURRED = {"aggregation": "mean"}  # a secure sum that is given again is not the same


def toy_job(method="fedavg", rounds=3, **schedule):
    return make_job("toys", "toy", method, {}, rounds, **schedule)


class Fleet(SimulatedFleet):
    """`faults(device, message)` gives a packet's delays, or None to leave it alone."""

    def __init__(self, faults=lambda device, message: None, devices=DEVICES, profiles=None):
        from toy_task import ToyRecords

        self.faults = faults
        self.carried = []
        records = {name: ToyRecords(name) for name in devices}
        super().__init__(records, network=self._carry, profiles=profiles)

    def _carry(self, packet):
        message = wire.decode(packet.data)
        self.carried.append((packet.device, message))
        delays = self.faults(packet.device, message)
        return [0.01] if delays is None else delays

    def sent(self, kind, device=None, round=None, **fields):
        return [
            message
            for name, message in self.carried
            if isinstance(message, kind)
            and device in (None, name)
            and (round is None or message.turn.round == round)
            and all(getattr(message, key) == value for key, value in fields.items())
        ]

    def run_until_sent(self, kind, device=None, round=None, **fields):
        assert self.run_until(lambda: self.sent(kind, device, round, **fields), seconds=3600)

    def wait(self, seconds):
        self.run_until(lambda: False, seconds)

    def served(self, device):
        place = self.places[device]
        order = place.store.serving().get("toys")
        return order and stored_release(order, place.blobs, place.store).served

    def releases(self):
        return {name: self.served(name) and self.served(name).release for name in self.places}


def calm(method="fedavg", nights=1, devices=DEVICES, **options):
    fleet = Fleet(devices=devices)
    for _ in range(nights):
        assert fleet.run_night(toy_job(method, **options)).state == "released"
    return fleet


def same_models(ours, theirs):
    """Whether every device serves the very weights, private ones too, that its twin serves."""
    for device in theirs.places:
        a, b = ours.served(device), theirs.served(device)
        a, b = a.weights | a.private.weights, b.weights | b.private.weights
        if not all(np.array_equal(a[name], b[name]) for name in b):
            return False
    return True
