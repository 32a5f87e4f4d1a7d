"""The agent's own database: what it serves, its models' private state, and what it has summed."""

import json
import secrets
import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from sqlite_utils import Database, Migrations

from nightfleet_core.day.choice import Comparison, Fallback
from nightfleet_core.models.private import PrivateState
from nightfleet_core.protocol.messages import Serve, SummaryWanted
from nightfleet_core.storage.database import (
    check_database,
    is_read_only,
    open_database,
    transaction,
)

# Private state is kept by night and round. This round holds what went with the night's release.
RELEASED = 2**31
KEPT_RELEASES = 20  # twice what a rollback can reach
KEPT_SUMS, KEPT_SUMMARIES = 5000, 2000

_IN_SERVICE = "serving where job = ?1 and json_extract(record, '$.night') = ?2"

migrations = Migrations("agent")


@migrations()
def create_tables(db: Database) -> None:
    db.table("serving").create({"job": str, "record": str}, pk="job")
    db.table("private").create(
        {"job": str, "night": int, "round": int, "described": str, "arrays": bytes},
        pk=("job", "night", "round"),
    )


@migrations()
def number_imports(db: Database) -> None:
    db.execute("create table imports (number integer primary key, token text not null unique)")


@migrations()
def remember_sums(db: Database) -> None:
    db.execute("create table secret (secret blob)")
    db.execute("insert into secret values (?)", [secrets.token_bytes(32)])
    db.execute("create table sums (subject text primary key, members text)")
    db.execute(
        """create table summaries (job text, key text, release integer, members text, summary blob,
            primary key (job, key, release))"""
    )
    db.execute("create index kept_summaries on summaries (job) where summary not null")


@migrations()
def keep_other_models(db: Database) -> None:
    db.table("own").create(
        {"job": str, "night": int, "described": str, "arrays": bytes}, pk=("job", "night")
    )
    db.execute("alter table serving add column previous text")
    db.execute("alter table serving add column fallback text")


class Store:
    """The agent's database, `agent.db`. It is safe to share between threads."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._opened = open_database(path, migrations)
        self._lock = threading.RLock()

    @property
    def _db(self) -> Database:
        if is_read_only(self._opened):  # the disk may have room again
            self._opened = open_database(self._path, migrations)
        return self._opened

    def check(self) -> None:
        with self._lock:
            check_database(self._db)

    def image(self) -> bytes:
        with self._lock:
            return bytes(self._db.conn.serialize())

    def become(self, image: bytes) -> None:
        """For one that lives in memory."""
        with self._lock:
            self._db.conn.deserialize(image)

    def import_numbers(self, tokens: Collection[str]) -> dict[str, int]:
        query = "select token, number from imports where token in (select value from json_each(?))"
        with self._lock:
            return dict(self._db.execute(query, [json.dumps(list(tokens))]))

    def number_imports(self, tokens: Sequence[str]) -> dict[str, int]:
        """Give those that have no number the next ones, in this order, and return them all."""
        known = self.import_numbers(tokens)
        if new := [(token,) for token in tokens if token not in known]:
            with self._lock, transaction(self._db):
                self._db.conn.executemany("insert or ignore into imports (token) values (?)", new)
        return self.import_numbers(tokens)

    def secret(self) -> bytes:
        """From which it draws its blur. A simulated device has none, so that runs repeat."""
        row = self._row("select secret from secret")
        return bytes(row[0]) if self._path else b""

    def first_members_for(self, subject: str) -> str | None:
        """The members of the first secure sum to which this device gave that subject."""
        row = self._row("select members from sums where subject = ?", subject)
        return str(row[0]) if row else None

    def note_sum(self, subjects: Collection[str], members: str, *, again: bool = False) -> None:
        """A subject that is known keeps its first members, unless it is noted `again`."""
        insert = f"insert or {'replace' if again else 'ignore'} into sums values (?, ?)"
        with self._lock, transaction(self._db):
            self._db.conn.executemany(insert, [(subject, members) for subject in subjects])
            newest = "(select max(rowid) from sums)"
            self._db.execute(f"delete from sums where rowid <= {newest} - {KEPT_SUMS}")

    def members_at(self, job: str, key: str) -> str:
        """Of the secure sum by day that this device has joined for that moment, if it has."""
        row = self._row("select members from summaries where job = ? and key = ?", job, key)
        return str(row[0]) if row else ""

    def summary_given(self, wanted: SummaryWanted) -> bytes | None:
        """None if there was none, and empty if it is too old to be kept."""
        query = """select coalesce(summary, x'') from summaries
            where job = ? and key = ? and release = ?"""
        row = self._row(query, wanted.job, wanted.key, wanted.release)
        return bytes(row[0]) if row else None

    def give_summary(self, wanted: SummaryWanted, members: str, summary: bytes) -> None:
        """The members of a moment are kept for good, so that no later sum can differ from it."""
        with self._lock, transaction(self._db):
            row = [wanted.job, wanted.key, wanted.release, members, summary]
            self._db.execute("insert or ignore into summaries values (?, ?, ?, ?, ?)", row)
            self._db.execute(
                f"""update summaries indexed by kept_summaries set summary = null
                where job = ? and summary not null
                and rowid <= (select max(rowid) from summaries) - {KEPT_SUMMARIES}""",
                [wanted.job],
            )

    def serving(self) -> dict[str, Serve]:
        """In the order in which the jobs came."""
        with self._lock:
            rows = self._db.execute("select job, record from serving order by rowid").fetchall()
        return {job: Serve.model_validate_json(record) for job, record in rows}

    def serve(self, order: Serve, private: PrivateState) -> None:
        with self._lock, transaction(self._db):
            self.keep_private(order.job, order.night, RELEASED, private)
            self._db.execute(  # what a rollback has withdrawn
                f"delete from private where job = ? and round = {RELEASED} and night > ?",
                [order.job, order.night],
            )
            # Neither a release that was left nor one that was rolled back is one to go back to.
            self._db.execute(
                """insert into serving (job, record) values (?1, ?2) on conflict do update set
                record = ?2, fallback = iif(json_extract(record, '$.night') = ?3, fallback, null),
                previous = case when json_extract(record, '$.night') > ?3 then null
                    when json_extract(record, '$.night') = ?3 or fallback not null then previous
                    else record end""",
                [order.job, order.model_dump_json(), order.night],
            )
            self._db.execute(
                f"""delete from private where job = :job and round = {RELEASED} and night != :night
                and night is not (select json_extract(previous, '$.night') from serving
                    where job = :job)
                and night not in (select night from private where job = :job and round = {RELEASED}
                    order by night desc limit {KEPT_RELEASES})""",
                {"job": order.job, "night": order.night},
            )

    def previous(self, job: str) -> Serve | None:
        """The last release that was served to its end."""
        row = self._row("select previous from serving where job = ? and previous not null", job)
        return Serve.model_validate_json(row[0]) if row else None

    def fallback(self, job: str, night: int | None) -> Fallback | None:
        """From that night's release, if it is the one in service."""
        row = self._row(f"select fallback from {_IN_SERVICE} and fallback not null", job, night)
        return Fallback.model_validate_json(row[0]) if row else None

    def fall_back(self, order: Serve, fallback: Fallback) -> None:
        with self._lock, transaction(self._db):
            self._db.execute(
                f"update serving set fallback = ?3 where rowid = (select rowid from {_IN_SERVICE})",
                [order.job, order.night, fallback.model_dump_json()],
            )

    def comparison(self, order: Serve) -> Comparison | None:
        """The one that went with a release, without loading any weights."""
        query = f"select described from private where job = ? and night = ? and round = {RELEASED}"
        row = self._row(query, order.job, order.night)
        return Comparison.of(json.loads(row[0]).get("comparison", {})) if row else None

    def own_model(self, job: str, compared: Comparison | None) -> PrivateState | None:
        """The model trained alone that went into a comparison, in the state of a device at home."""
        query = "select described, arrays from own where job = ? and night = ?"
        row = self._row(query, job, compared and compared.own_night)
        return PrivateState.unpack(*row) if row else None

    def keep_own_model(self, job: str, night: int, state: PrivateState) -> None:
        """Earlier ones stay for the newest two releases, and for those that they stand in for."""
        with self._lock, transaction(self._db):
            self._db.execute(
                f"""delete from own where job = :job and night not in (
                    select ifnull(json_extract(described, '$.comparison.own_night'), 0)
                    from private where job = :job and (round < {RELEASED}
                    or json_extract(described, '$.comparison.chosen') = 'own'
                    or night in (select night from private where job = :job and round = {RELEASED}
                        order by night desc limit 2)))""",
                {"job": job},
            )
            self._put_state("own", [job, night], state)

    def withdraw(self, job: str) -> None:
        with self._lock, transaction(self._db):
            self._db.execute("delete from own where job = ?", [job])
            self._db.execute("delete from serving where job = ?", [job])
            self._db.execute(f"delete from private where job = ? and round = {RELEASED}", [job])

    def private_before(self, job: str, night: int, round_: int, base: int | None) -> PrivateState:
        """The state after the last round before this one, or else that of the night's base."""
        tonight = self._newest_private("night = ? and round < ?", job, night, round_)
        return tonight or (self.private_of_release(job, base).at_dawn() if base else PrivateState())

    def private_of_release(self, job: str, night: int) -> PrivateState:
        """A device that missed a release's night goes on with what it had for an earlier one."""
        where = f"(night = ? or night < ? and round = {RELEASED})"
        return self._newest_private(where, job, night, night) or PrivateState()

    def private_to_serve(self, order: Serve, base: int | None) -> PrivateState:
        """An own model is served only as the gate left it, and else as in the release before."""
        state = self._newest_private("night = ?", order.job, order.night)
        if state and (not order.at_home or (state.own and not state.trained)):
            return state
        earlier = self._newest_private(f"night <= ? and round = {RELEASED}", order.job, base or 0)
        return earlier or PrivateState()

    def keep_private(self, job: str, night: int, round_: int, state: PrivateState) -> None:
        if not (
            state.arrays() or state.notes or state.int8_for or state.int8_time or state.comparison
        ):
            return
        with self._lock, transaction(self._db):
            self._put_state("private", [job, night, round_], state)
            self._db.execute(  # left from before the night started again
                "delete from private where job = ? and night = ? and round > ? and round < ?",
                [job, night, round_, RELEASED],
            )
            # A round that is done again needs the state before it, and no older one.
            self._db.execute(
                f"""delete from private where job = :job and round < {RELEASED} and rowid not in (
                    select rowid from private where job = :job and round < {RELEASED}
                    order by night desc, round desc limit 2)""",
                {"job": job},
            )

    def _put_state(self, table: str, key: list[str | int], state: PrivateState) -> None:
        """Bound as a value, the arrays would be copied twice, and one copy kept for good."""
        described, arrays = state.pack()
        insert = f"insert or replace into {table} values ({'?, ' * len(key)}?, zeroblob(?))"
        [(row,)] = self._db.execute(f"{insert} returning rowid", [*key, described, len(arrays)])
        with self._db.conn.blobopen(table, "arrays", row) as blob:
            blob.write(arrays)

    def _row(self, query: str, *values: object) -> Any:
        with self._lock:
            return self._db.execute(query, values).fetchone()

    def _newest_private(self, where: str, job: str, *values: int) -> PrivateState | None:
        query = f"""select described, arrays from private where job = ? and {where}
            order by night desc, round desc limit 1"""
        row = self._row(query, job, *values)
        return PrivateState.unpack(*row) if row else None
