"""Training for one night in other processes, here or on a cluster. All rules stay in the driver."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

from edge_agent.training.trainer import Outcome, Trainer
from edge_agent.training.workplace import Workplace
from nightfleet.simulation.kept_features import own_folder
from nightfleet.simulation.workplaces import Workplaces
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.storage.blobs import Blob, MemoryBlobs

# Starts a `Host`'s method of that name, behind earlier calls, and returns a way to wait for it.
Call = Callable[..., Callable[[], Any]]


class Host:
    """The trainers of some simulated devices, in another process. They work one at a time."""

    def __init__(self) -> None:
        self._records: dict[str, Any] = {}
        self._blobs = MemoryBlobs()
        self._workplaces = Workplaces(self._records)
        self._devices: dict[str, tuple[Workplace, Trainer]] = {}

    def hold(self, name: str, records: Any) -> None:
        self._records[name] = records
        if name not in self._devices:
            place = self._workplaces.of(name, self._blobs)
            self._devices[name] = place, Trainer(place, lambda turn: True)

    def rest(self, name: str) -> None:
        self._devices[name][1].rest()

    def forget_files(self, but: set[Blob]) -> None:
        self._blobs.keep_only(but)

    def keep_features_in(self, folder: str) -> None:
        self._workplaces.features_folder = folder

    def carry_out(self, name: str, packet: bytes, files: list[bytes]) -> list[bytes]:
        """Return the encoded outcome and, after a reply, the device's database and its files."""
        for file in files:
            self._blobs.put(file)
        (place, trainer), chore = self._devices[name], wire.decode(packet)
        assert isinstance(chore, m.Order | m.Sum)
        if not isinstance(outcome := trainer.carry_out(chore), m.Reply):
            return [wire.encode(outcome)] if outcome else []
        image = b"" if isinstance(chore, m.SumStep) else place.store.image()
        return [wire.encode(outcome), image, *map(self._blobs.get, outcome.blobs())]


@dataclass
class _Line:
    call: Call
    turn: m.Turn | None = None
    files: set[Blob] = field(default_factory=set)  # that the host holds
    lasting: set[Blob] = field(default_factory=set)  # which it keeps from turn to turn


class HostedTrainer:
    """A device's `Trainer` on a host. `start` sets a chore going, and `carry_out` waits for it."""

    def __init__(self, line: _Line, place: Workplace, records: Any) -> None:
        self._line, self._place = line, place
        self._started: deque[Callable[[], list[bytes]]] = deque()
        self.hold(records)

    def hold(self, records: Any) -> None:
        self._line.call("hold", self._place.device, records)

    def start(self, chore: m.Order | m.Sum) -> None:
        line = self._line
        if chore.turn != line.turn:
            line.turn, line.files = chore.turn, {*line.lasting}
            line.call("forget_files", {*line.lasting})
        if isinstance(chore, m.Train | m.Score):
            if "features" in chore.kit.graphs and not line.lasting:
                line.call("keep_features_in", own_folder())
            line.lasting = {*chore.kit.lasting}
        new = set(chore.blobs()) - line.files
        line.files |= new
        files = [self._place.blobs.get(blob) for blob in new]
        self._started.append(line.call("carry_out", self._place.device, wire.encode(chore), files))

    def carry_out(self, chore: m.Order | m.Sum) -> Outcome:
        try:
            parts = self._started.popleft()()
        except Refusal as refusal:
            raise Refusal(f"The simulation lost {self._place.device}. {refusal}") from refusal
        if any(parts[1:2]):
            self._place.store.become(parts[1])
        for file in parts[2:]:
            self._place.blobs.put(file)
        outcome = wire.decode(parts[0]) if parts else None
        assert outcome is None or isinstance(outcome, m.Reply | m.Part)
        return outcome

    def rest(self) -> None:
        self._line.call("rest", self._place.device)

    def cancel(self) -> None:
        """Nothing is stopped here, since whoever started the host ends it."""


def hosted_trainers(
    hosts: Sequence[Call], places: Mapping[str, Workplace], records: Mapping[str, Any]
) -> dict[str, HostedTrainer]:
    lines = [_Line(call) for call in hosts]
    return {
        name: HostedTrainer(line, place, records[name])
        for line, (name, place) in zip(cycle(lines), places.items())
    }
