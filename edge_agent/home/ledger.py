"""The device's own account of the privacy that it has spent, for each task's records."""

import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from sqlite_utils import Database, Migrations

from nightfleet_core.errors import Refusal
from nightfleet_core.privacy.budget import Budget, Spending
from nightfleet_core.protocol.messages import Train
from nightfleet_core.storage.database import open_database, transaction

LEDGER_FILE = "ledger.db"  # apart from agent.db, which is replaced when it is damaged

migrations = Migrations("ledger")


@migrations()
def create_tables(db: Database) -> None:
    columns = {"task": str, "id": str, "night": int, "rho": float, "limit": float, "until": float}
    db.table("spent").create(columns, pk=("task", "id"))


class Ledger:
    """The privacy that a device has spent. It refuses a round that the budget does not cover."""

    def __init__(self, path: Path | None, clock: Callable[[], float] | None = time.time) -> None:
        """Without a clock of its own, as in a simulation, it goes by the coordinator's."""
        self._path = path
        self._clock = clock

    def charge(self, task: str, budget: Budget, rho: float, order: Train) -> Spending:
        """Commit a round's cost before it trains, or refuse. Return the night's cost so far.

        The strictest budget within the period binds, so a new job brings no new budget. A cost
        ends only when both clocks say so. The coordinator's copy makes good a restored ledger.
        """
        own = self._clock() if self._clock else order.clock
        with transaction(self._db):
            for copied in order.spent:
                self._keep(task, copied)
            self._db.execute("delete from spent where until <= ?", [min(own, order.clock)])
        with transaction(self._db):
            live = self.spent(task)
            limit = min([budget.rho, *(each.limit for each in live)])
            if sum(each.rho for each in live) + rho > limit * (1 + 1e-9):
                back = datetime.fromtimestamp(min(each.until for each in live), UTC)
                raise Refusal(f"Its privacy budget is spent until {back.date()}.")
            earlier = next((each for each in live if each.night == order.turn.night), None)
            tonight = Spending(
                id=earlier.id if earlier else secrets.token_hex(6),
                night=order.turn.night,
                rho=rho + (earlier.rho if earlier else 0),
                limit=budget.rho,
                until=max(own, order.clock) + budget.period_days * 86_400,
            )
            self._keep(task, tonight)
        return tonight

    def spent(self, task: str) -> list[Spending]:
        return [
            Spending(**row) for row in self._db.query("select * from spent where task = ?", [task])
        ]

    @cached_property
    def _db(self) -> Database:
        return open_database(self._path, migrations)

    def _keep(self, task: str, spending: Spending) -> None:
        self._db.execute(
            """insert into spent values (:task, :id, :night, :rho, :limit, :until)
            on conflict do update set rho = max(rho, :rho), "limit" = min("limit", :limit),
                until = max(until, :until)""",
            {"task": task, **spending.model_dump()},
        )
