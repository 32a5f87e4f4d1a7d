"""Writes a release for use without nightfleet: an ONNX file and a state dict for each model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coordinator.records import Release
from coordinator.rules.releases import serve_order
from edge_agent.serving.releases import Installed, open_release
from export.converters.conversion import Conversion
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import StateNames
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.scaling import PortScale
from nightfleet_core.models.state_dict import as_state_dict
from nightfleet_core.models.weights import pack
from nightfleet_core.protocol.names import file_name_of
from nightfleet_core.storage.blobs import Blobs
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Json

_TABLE_MODEL = "nightfleet_tasks.table.model:TableModel"


@dataclass(frozen=True)
class Export:
    """What `release export` is asked to do."""

    release: Release
    blobs: Blobs
    tell: Callable[[str], None]
    batch: int | None = None
    opset: int | None = None
    fold_scaling: bool = False
    scale_by: Path | None = None

    def write_to(self, out: Path) -> tuple[Json, list[Json]]:
        """The paths of the shared model's files, if there is one, and of each group's."""
        release, lineup = self.release, self.release.lineup
        sharing = lineup.own.keys() - lineup.home
        one_of_each = {group: name for name, group in lineup.groups.items() if name in sharing}
        if not one_of_each and (lineup.shared is None or not release.metrics):
            raise Refusal(
                f"Each device has its own model for {release.job}, which stays there. `nightfleet "
                "agent status` on a device names its file."
            )
        stem = f"{file_name_of(release.job)}-{release.number}"
        groups = [
            {"group": group, **self._write(device, out, f"{stem}-group-{group}")}
            for group, device in sorted(one_of_each.items())
        ]
        return self._write(None, out, stem) if lineup.shared else {}, groups

    def _write(self, device: str | None, out: Path, stem: str) -> Json:
        """The whole model that this device prunes its own from; without one, a newcomer's."""
        order = serve_order(self.release, device)
        assert order is not None
        installed = open_release(order.with_(ratio=0.0), self.blobs, PrivateState())
        served = installed.served
        if served.layout.private and device is None:
            self.tell(
                "Private weights stay on devices, so the file is for one station that it never saw."
            )
        conversion = Conversion(self.batch, self.opset, self._scales(installed))
        onnx = conversion.applied_to(served.file(), served.layout)
        names = served.layout.state
        if "state" not in served.layout.model_fields_set:  # a release of an earlier version
            names = StateNames(prefix="network." * (self.release.blueprint.builder == _TABLE_MODEL))
        model, weights = out / f"{stem}.onnx", out / f"{stem}.safetensors"
        try:
            out.mkdir(parents=True, exist_ok=True)
            model.write_bytes(onnx)
            weights.write_bytes(pack(as_state_dict(served.frozen() | served.weights, names)))
        except OSError as error:
            raise Refusal(
                f"Cannot write to {out}: {error.strerror}. Give another --out."
            ) from error
        return {"model": model, "weights": weights}

    def _scales(self, installed: Installed) -> dict[str, PortScale]:
        task, terms = installed.task, installed.served.terms
        if self.scale_by is None:
            return task.scales(terms, None) if self.fold_scaling else {}
        with task.in_scratch(self.scale_by, ReadOptions()) as (db, _):
            scales = task.scales(terms, task.load(db))
        for name in sorted(scales.keys() & installed.served.layout.inputs.keys()):
            if unknown := np.flatnonzero(scales[name].spreads == 0).tolist():
                self.tell(
                    f"{self.scale_by} gives no scale for the places {unknown} of `{name}`, counted "
                    "from 0, so the model ignores them. Check the names of its columns."
                )
        return scales
