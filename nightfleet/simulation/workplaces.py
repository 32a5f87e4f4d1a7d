"""What simulated devices lend to their training: memory, and engines that they share."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from edge_agent.home.database import Store
from edge_agent.training.workplace import Workplace, engine_for
from nightfleet.simulation.kept_features import features_in, own_folder
from nightfleet_core.models.graphs import Engine
from nightfleet_core.models.runtime import Session
from nightfleet_core.protocol.messages import Kit
from nightfleet_core.storage.blobs import Blob, Blobs


class Workplaces:
    """Makes the `Workplace` of each simulated device."""

    def __init__(self, records: Mapping[str, Any]) -> None:
        """`records` are looked up anew each night."""
        self._records = records
        self.features_folder: str | None = None  # on a host, that of the driver
        self._engines: dict[tuple[Blob, ...], Engine] = {}
        self._open_release = lru_cache(maxsize=4)(Session)  # most devices serve the same file

    def of(self, name: str, blobs: Blobs) -> Workplace:
        def open_engine(kit: Kit) -> Engine:
            # An engine holds no weights that differ between devices, so one serves them all.
            if (key := tuple(kit.lasting)) not in self._engines:
                self._engines[key] = engine_for(blobs, kit)
            return self._engines[key]

        return Workplace(
            name,
            Store(None),
            blobs,
            lambda _: self._records[name],
            open_engine,
            open_release=self._open_release,
            open_features=lambda _: features_in(self.features_folder or own_folder()),
        )
