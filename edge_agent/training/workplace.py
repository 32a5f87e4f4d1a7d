"""What a real device lends to its training: its folder, within what its owner allows."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from edge_agent.home.folder import Home
from edge_agent.home.ledger import LEDGER_FILE, Ledger
from edge_agent.home.settings import SETTINGS_FILE
from edge_agent.records.safekeeping import clear_for_training
from edge_agent.training.trainer import Workplace
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Engine, GraphName
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.plugins import AnyTask
from nightfleet_core.protocol.messages import Brief
from nightfleet_core.storage.blobs import Blob


def workplace_of(home: Home) -> Workplace:
    blobs, identity = home.blobs(), home.identity

    def load_records(task: AnyTask) -> Any:
        with home.records(task) as db:
            clear_for_training(home, type(task), db)
            return task.load(db)

    def open_engine(graphs: Mapping[GraphName, Blob]) -> Engine:
        return OnnxEngine({name: blobs.get(blob) for name, blob in graphs.items()})

    return Workplace(
        identity.name,
        home.store(),
        blobs,
        load_records,
        open_engine,
        identity.profile.latency_ms,
        partial(_permit, home),
        ledger=Ledger(home.folder / LEDGER_FILE),
    )


def _permit(home: Home, brief: Brief, graphs: Iterable[Blob]) -> None:
    file = home.settings()
    if file.problem:  # the slip may be in the very line that forbids this
        raise Refusal(f"Its {SETTINGS_FILE} is wrong. `nightfleet agent status` there says how.")
    readers, pinned = file.current.records.readers.get(brief.task), file.current.graphs.pinned
    if readers is not None and brief.job not in readers:
        raise Refusal(f"Its owner does not let {brief.job} read its records for {brief.task}.")
    if demand := file.current.privacy.unmet_by(brief):
        raise Refusal(f"Its owner asks for {demand}.")
    if pinned is not None and (others := sorted({each.sha256 for each in graphs} - {*pinned})):
        raise Refusal(f"Its owner has not pinned these graphs: {', '.join(others)}.")
