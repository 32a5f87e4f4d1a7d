"""The coordinator's half of the methods: what becomes of a round's updates."""

from collections.abc import Callable, Mapping

from nightfleet_core.models.weights import pack, unpack, weighted_mean
from nightfleet_core.protocol.messages import Trained
from nightfleet_core.storage.blobs import Blob, Blobs
from nightfleet_core.values import Value


class Lineup(Value):
    """Which weights each device gets."""

    shared: Blob | None = None
    own: dict[str, Blob] = {}

    def of(self, device: str | None) -> Blob | None:
        return self.shared if device is None else self.own.get(device, self.shared)

    def blobs(self) -> list[Blob]:
        return [*self.own.values(), *([self.shared] if self.shared else [])]


Combine = Callable[[Lineup, Mapping[str, Trained], Blobs], Lineup]


def average(previous: Lineup, updates: Mapping[str, Trained], blobs: Blobs) -> Lineup:
    # In the order of names, so that rounding does not depend on who answered first.
    in_order = (updates[device] for device in sorted(updates))
    mean = weighted_mean((unpack(blobs.get(each.weights)), each.examples) for each in in_order)
    return Lineup(shared=blobs.put(pack(mean)))


def keep_apart(previous: Lineup, updates: Mapping[str, Trained], blobs: Blobs) -> Lineup:
    return Lineup(own=previous.own | {device: each.weights for device, each in updates.items()})
