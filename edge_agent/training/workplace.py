"""What a device lends to its training: its records and files, within what its owner allows."""

import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlite_utils import Database

from edge_agent.home.database import Store
from edge_agent.home.folder import Home
from edge_agent.home.ledger import LEDGER_FILE, Ledger
from edge_agent.home.settings import SETTINGS_FILE
from edge_agent.records.safekeeping import clear_for_training
from edge_agent.serving.releases import check_release, stored_release
from firmware_profiles.containers import cpu_quota
from firmware_profiles.probe import usable_cores
from nightfleet_core.day.scores import DayScore, recent_scores
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Engine
from nightfleet_core.models.runtime import OnnxEngine, Session
from nightfleet_core.models.weights import loader
from nightfleet_core.plugins import AnyTask
from nightfleet_core.protocol.messages import Brief, Kit, Serve
from nightfleet_core.records.features import KeptFeatures
from nightfleet_core.storage.blobs import Blob, Blobs

_PATIENCE_MS = 200  # with an import that holds the database; the features are saved later
TOLD_DAYS = 8  # of the scorecard, for a device that has missed some nights


@dataclass(frozen=True)
class Workplace:
    """One device's records, files and runtime: on disk for an agent, in memory for a simulation."""

    device: str
    store: Store
    blobs: Blobs
    load_records: Callable[[AnyTask], Any]
    open_engine: Callable[[Kit], Engine]
    latency_ms: float | None = None  # that a release may take to answer
    # Raises unless the device's owner lets this job run these graphs.
    permit: Callable[[Brief, Iterable[Blob]], None] = lambda brief, graphs: None
    open_release: Callable[[bytes], Session] = Session
    ledger: Ledger = field(default_factory=lambda: Ledger(None, clock=None))
    # For a task whose examples have keys, or for None.
    open_features: Callable[[AnyTask | None], KeptFeatures] = lambda _: KeptFeatures.in_scratch()
    clock: Callable[[], float] = lambda: 0.0  # a simulated device never runs out of time
    recent_scores: Callable[[AnyTask], list[DayScore]] = lambda task: []

    def try_release(self, order: Serve) -> None:
        """Raise unless this device may serve the release, and can."""
        installed = stored_release(order, self.blobs, self.store)
        self.permit(installed.brief, order.graphs)
        check_release(installed, self.latency_ms, self.open_release)


def workplace_of(home: Home) -> Workplace:
    blobs, identity = home.blobs(), home.identity

    held_open: dict[str, Database] = {}

    def records_of(task: AnyTask) -> Database:
        if task.name not in held_open:
            held_open[task.name] = home.records(task)
        return held_open[task.name]

    def load_records(task: AnyTask) -> Any:
        clear_for_training(home, type(task), db := records_of(task))
        return task.load(db)

    def open_features(task: AnyTask | None) -> KeptFeatures:
        if task is None or task.upkeep.keys is None:
            return KeptFeatures.in_scratch()
        (db := home.records(task)).execute(f"pragma busy_timeout = {_PATIENCE_MS}")
        return KeptFeatures(db, task.upkeep.keys)

    def scores(task: AnyTask) -> list[DayScore]:
        with suppress(Refusal, sqlite3.Error), home.records(task) as db:
            return recent_scores(db, TOLD_DAYS)
        return []

    return Workplace(
        identity.name,
        home.store(),
        blobs,
        load_records,
        partial(
            engine_for, blobs, cores=min(identity.profile.cores, usable_cores(cpu_quota()) or 1)
        ),
        identity.profile.latency_ms,
        partial(_permit, home),
        ledger=Ledger(home.folder / LEDGER_FILE),
        open_features=open_features,
        clock=time.monotonic,
        recent_scores=scores,
    )


def engine_for(blobs: Blobs, kit: Kit, cores: int = 1) -> Engine:
    graphs = {name: blobs.get(blob) for name, blob in kit.graphs.items()}
    return OnnxEngine(graphs, dict.fromkeys(kit.large, cores), loader(blobs, kit.frozen))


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
