"""How a device's records stand: what it holds, what is set aside, and what seems wrong."""

import sqlite3
from contextlib import suppress
from dataclasses import dataclass, field

from edge_agent.home.folder import Home
from edge_agent.records.forgetting import unsettled
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import AnyTask
from nightfleet_core.records.imports import overlap_cautions
from nightfleet_core.records.upkeep import Doubt
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.terms import Holdings


@dataclass(frozen=True)
class Standing:
    """The state of a device's records. Its doubts and cautions quote them, so they stay here."""

    holdings: dict[str, Holdings]
    faults: dict[str, str]  # of the tasks whose records do not open
    doubts: dict[str, list[Doubt]] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)
    crowds: dict[str, int] = field(default_factory=dict)  # of the tasks that protect someone

    @classmethod
    def of(cls, home: Home) -> "Standing":
        faults = dict[str, str]()
        found = cls(home.holdings(faults), faults)
        for task in (each for each in home.tasks(faults) if each.name in found.holdings):
            try:
                doubts, cautions = misgivings(home, task)
                if task.protects:
                    found.crowds[task.name] = _crowd(home, task, found.holdings[task.name])
            except (DatabaseRefusal, sqlite3.Error) as error:
                faults[f"{task.name} records"] = f"Its records for {task.name} fail: {error}."
                continue
            found.doubts.update({task.name: doubts} if doubts else {})
            found.cautions.extend(cautions)
        return found


def _crowd(home: Home, task: type[AnyTask], held: Holdings) -> int:
    with home.records(task) as db:
        recent = task.upkeep.recent_crowd(db)
    return held.counts.get(task.crowd_of or "", 0) if recent is None else recent


def misgivings(home: Home, task: type[AnyTask]) -> tuple[list[Doubt], list[str]]:
    """What is set aside, and what seems wrong although it counts."""
    with home.records(task) as db:
        cautions = [*overlap_cautions(db), *task.upkeep.cautions(db)]
        with suppress(Refusal):  # a key that does not load is told of elsewhere
            cautions += [
                f'The household "{each}" was forgotten, but it is not clear in which village, so '
                "this device does not train. Forget it again, with --village."
                for each in unsettled(home, task, db)
            ]
        return task.upkeep.doubts(db), cautions
