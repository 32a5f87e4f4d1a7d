"""`agent ingest`: all the files go in, or none does."""

from collections.abc import Sequence
from pathlib import Path

from edge_agent.home import Home
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_task
from nightfleet_core.protocol.messages import Plan
from nightfleet_core.storage.database import transaction
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Ingested


def ingest(
    home: Home,
    task_name: str,
    files: Sequence[Path],
    options: ReadOptions,
    *,
    is_live: bool = False,
) -> list[Ingested]:
    task = find_task(task_name)
    if options.timezone is None:
        options = options.model_copy(update={"timezone": _zone_of_jobs(home, task_name)})
    with home.records(task) as db, transaction(db):
        try:
            take = task.ingest_live if is_live else task.ingest
            results = [take(db, file, options) for file in files]
        except Refusal as refusal:
            raise Refusal(f"{refusal}\nNothing was imported.") from refusal
    home.note_import()
    return results


def _zone_of_jobs(home: Home, task: str) -> str | None:
    """The zone that the operator gave this task's jobs, if they agree on one."""
    blobs = home.blobs()
    plans = [order.plan for order in home.store().serving().values() if blobs.is_sound(order.plan)]
    briefs = [Plan.model_validate_json(blobs.get(plan)).brief for plan in plans]
    zones = {brief.settings.get("timezone") for brief in briefs if brief.task == task} - {None}
    return zones.pop() if len(zones) == 1 else None
