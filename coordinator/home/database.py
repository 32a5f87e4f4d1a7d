"""The coordinator's database. Commands write to it too, and the running coordinator follows."""

import json
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TypeVar

from sqlite_utils import Database, Migrations

from coordinator.home.schedule import end_of
from coordinator.records import Device, Job, Night, Release, Wait
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_method
from nightfleet_core.privacy.floor import FEWEST_IN_A_SUM
from nightfleet_core.storage.database import open_database, transaction
from nightfleet_core.values import Json, Value

Record = TypeVar("Record", bound=Value)

_HEAVY_FIELDS = (
    *("devices", "ratios", "pruned", "limits", "few", "terms", "base", "lineup", "patches"),
    *("by_device", "baseline_by_device", "alone_by_device", "rounds_by_device"),
)

migrations = Migrations("coordinator")

KEPT_RELEASES, KEPT_NIGHTS = 10, 90  # of each job


@migrations()
def create_tables(db: Database) -> None:
    # A row is its record as JSON, beside the columns by which it is looked up.
    db.table("devices").create({"name": str, "tags": str, "record": str}, pk="name")
    db.table("jobs").create({"name": str, "record": str}, pk="name")
    db.table("releases").create({"job": str, "number": int, "record": str}, pk=("job", "number"))
    nights = db.table("nights").create(
        {"number": int, "job": str, "name": str, "is_over": bool, "record": str}, pk="number"
    )
    nights.create_index(["job", "name"], unique=True)
    nights.create_index(["is_over"])
    db.table("invites").create(
        {"name": str, "token_hash": str, "expires_at": float}
        | {"uses_left": int, "is_batch": bool, "tags": str},
        pk="name",
    )
    keys = {"address": str, "device": str, "key": bytes, "revoked": bool}
    db.table("keys").create(keys, pk="address").create_index(["device"])
    db.table("cancelled").create({"night": int}, pk="night")
    db.table("diagnoses").create({"device": str, "tries": int, "answer": str}, pk="device")
    db.table("awaited").create({"device": str}, pk="device")

    # What a coordinator may have used after the backup from which this one was restored
    db.table("used_releases").create({"job": str, "number": int}, pk="job")
    db.table("used_nights").create({"number": int})


@migrations()
def tie_keys_to_invites(db: Database) -> None:
    db.execute("alter table keys add column invite text")  # the hash of the token that let it in
    db.execute("alter table invites add column replaces text")  # the one address that it may oust
    # Of older keys, only the name tells which batch they came from.
    db.execute(
        """update keys set invite = (select token_hash from invites where is_batch
            and device != rtrim(device, '0123456789')
            and name || '-' = rtrim(device, '0123456789'))"""
    )
    db.execute("delete from invites where token_hash in (select invite from keys where revoked)")


@migrations()
def create_unconfirmed(db: Database) -> None:
    db.table("unconfirmed").create({"address": str}, pk="address")  # keys that a restore doubts


@migrations()
def make_jobs_secure(db: Database) -> None:
    """The mean was the default. Only the methods that cannot work without it keep it."""
    for name, record in db.execute("select name, record from jobs").fetchall():
        job = _made_secure(json.loads(record))
        db.execute("update jobs set record = ? where name = ?", [json.dumps(job), name])
    for (record,) in db.execute("select record from nights where not is_over").fetchall():
        old = json.loads(record)
        if (job := _made_secure(old["job"]))["aggregation"] == "secure":  # it starts again
            night = {key: old[key] for key in ("number", "name", "dawn")}
            night |= {"job": job, "attempt": old["attempt"] + 1}
            update = "update nights set record = ? where number = ?"
            db.execute(update, [json.dumps(night), old["number"]])


def _made_secure(job: Json) -> Json:
    with suppress(Refusal):  # a method that is no longer installed can run no night
        method = find_method(job["method"])
        if method.reads_updates or (job["aggregation"] != "mean" and not method.stays_home):
            return job
    sample = job["sample"] and max(job["sample"], FEWEST_IN_A_SUM)
    return job | {"aggregation": "secure", "sample": sample}


@migrations()
def drop_exact_holdings(db: Database) -> None:
    """Devices used to tell them after each import. Each tells its coarse ones when it connects."""
    db.execute("pragma secure_delete = on")
    db.execute(
        """update devices set record = json_set(record, '$.hello.holdings', json((
            select json_group_object(key, json('{"counts": {}, "newest": null}'))
            from json_each(record, '$.hello.holdings')
        ))) where json_extract(record, '$.hello.holdings') is not null"""
    )


@migrations()
def keep_more_of_devices_and_waits(db: Database) -> None:
    db.execute("alter table devices add column joined_at real not null default 0")
    db.table("former_tags").create({"name": str, "tags": str}, pk="name")  # of revoked devices
    db.table("awaited").drop()
    db.table("wait").create({"record": str})


class Store:
    """The coordinator's database of devices, jobs, nights and releases."""

    def __init__(self, path: Path | None) -> None:
        self.db = open_database(path, migrations)

    def save(self, records: Iterable[Device | Job | Night | Release]) -> None:
        with transaction(self.db):
            for record in records:
                if isinstance(record, Device):
                    # A late write must bring back neither a revoked device nor a replaced one.
                    self.db.execute(
                        "update devices set record = ? where name = ? and joined_at = ?",
                        [record.model_dump_json(), record.name, record.joined_at],
                    )
                    continue
                table, keys = _place_of(record)
                marks = ", ".join("?" * (len(keys) + 1))
                self.db.execute(
                    f"insert or replace into {table} values ({marks})",
                    [*keys, record.model_dump_json()],
                )

    def outside_changes(self) -> int:
        """A number that changes whenever another connection commits."""
        return int(self.db.execute("pragma data_version").fetchone()[0])

    def devices(self) -> list[Device]:
        return self._devices("order by name")

    def device(self, name: str) -> Device:
        for device in self._devices("where name = ?", unicodedata.normalize("NFC", name)):
            return device
        raise Refusal(f'There is no device called "{name}". See: nightfleet coordinator status')

    def add_device(self, name: str, now: float = 0.0) -> None:
        """It has the tags of its name's last holder, and the privacy spent by one that it replaces.

        All else was said of another machine.
        """
        with transaction(self.db):
            spent = next((old.spent for old in self._devices("where name = ?", name)), {})
            record = Device(name=name, spent=spent).model_dump_json()
            row = [name, json.dumps(self.tags_of(name)), record, now]
            self.db.execute("insert or replace into devices values (?, ?, ?, ?)", row)
            self.db.execute("delete from former_tags where name = ?", [name])

    def remove_device(self, name: str) -> None:
        with transaction(self.db):
            self.db.execute(
                "insert or replace into former_tags "
                "select name, tags from devices where name = ? and tags != '[]'",
                [name],
            )
            self.db.execute("delete from devices where name = ?", [name])

    def tags_of(self, name: str) -> list[str]:
        """Those of the device of that name, even if it has been revoked."""
        both = "select name, tags from devices union all select name, tags from former_tags"
        rows = self.db.execute(f"select tags from ({both}) where name = ?", [name]).fetchall()
        return next((json.loads(tags) for (tags,) in rows), [])

    def unconfirmed(self) -> list[str]:
        """The devices that are off since a restore."""
        query = "select device from unconfirmed join keys using (address) where not revoked"
        return sorted(name for (name,) in self.db.execute(query))

    def set_tags(self, name: str, tags: Iterable[str]) -> None:
        text = json.dumps(sorted(set(tags)))
        self.db.execute("update devices set tags = ? where name = ?", [text, name])

    def jobs(self) -> list[Job]:
        return self._select(Job, "jobs order by name")

    def job(self, name: str) -> Job:
        for job in self._select(Job, "jobs where name = ?", unicodedata.normalize("NFC", name)):
            return job
        names = ", ".join(job.name for job in self.jobs())
        hint = f"There are: {names}." if names else "Add one: nightfleet job add NAME --task TASK"
        raise Refusal(f'There is no job called "{name}". {hint}')

    def delete_job(self, name: str) -> None:
        """Its nights no longer count for the name, so a new job of that name can run today."""
        with transaction(self.db):
            self.db.execute("delete from jobs where name = ?", [name])
            self.db.execute("update nights set job = null where job = ?", [name])

    def releases(self, job: str | None = None) -> list[Release]:
        """Oldest first."""
        if job is None:
            return self._select(Release, "releases order by job, number")
        return self._select(Release, "releases where job = ? order by number", job)

    def current_release(self, job: str) -> Release | None:
        which = "job = ? and not json_extract(record, '$.withdrawn') order by number desc limit 1"
        return next(iter(self._select(Release, f"releases where {which}", job)), None)

    def used_release_numbers(self) -> dict[str, int]:
        return dict(self.db.execute("select job, number from used_releases").fetchall())

    def skip_numbers(self, releases: int, nights: int) -> None:
        with transaction(self.db):
            self.db.execute(
                """insert or replace into used_releases select job, max(number) + ? from (
                    select job, number from releases union select job, number from used_releases
                    union select name, 0 from jobs
                ) group by job""",
                [releases],
            )
            self.db.execute("insert into used_nights values (?)", [self._last_night() + nights])

    def night(self, number: int) -> Night:
        for night in self._select(Night, "nights where number = ?", number):
            return night
        raise Refusal(f"There is no night {number}, or it is too old to be kept.")

    def night_name(self, number: int) -> str:
        return str(
            self.db.execute("select name from nights where number = ?", [number]).fetchone()[0]
        )

    def last_night(self, job: str) -> Night | None:
        """The last one that has ended."""
        nights = self._select(
            Night, "nights where job = ? and is_over order by number desc limit 1", job
        )
        return nights[0] if nights else None

    def newest_night(self, job: str) -> int:
        """The number of the job's newest night, open or ended, or else 0."""
        return self._number("select max(number) from nights where job = ?", job)

    def nights(self, job: str, most: int = -1) -> list[Night]:
        """Those that have ended, newest first, without most of what they say of each device."""
        fields = "".join(f", '$.{field}'" for field in _HEAVY_FIELDS)
        rows = self.db.execute(
            f"select json_remove(record{fields}) from nights "
            "where is_over and job = ? order by number desc limit ?",
            [job, most],
        )
        return [Night.model_validate_json(record) for (record,) in rows]

    def open_nights(self) -> list[Night]:
        """The running night, if there is one, and then those that wait for it."""
        return self._select(Night, "nights where not is_over order by number")

    def cancel(self, night: Night) -> None:
        """Ask the coordinator to end a night, since it alone writes an open one."""
        self.db.execute("insert or ignore into cancelled values (?)", [night.number])

    def cancelled_nights(self) -> list[Night]:
        return self._select(Night, "nights join cancelled on night = number where not is_over")

    def last_ended(self) -> int:
        """Every night up to this one is over. A later one may be, if it was cancelled."""
        first_open = self._number("select min(number) from nights where not is_over")
        return first_open - 1 if first_open else self._last_night()

    def add_night(self, job: Job, day: date | None = None) -> Night | None:
        """Queue that day's night, unless it has been queued before; or else an extra one."""
        with transaction(self.db):
            last_run = self._number(
                "select max(substr(name, 5) + 0) from nights where job = ? and name glob 'run *'",
                job.name,
            )
            name = day.isoformat() if day else f"run {last_run + 1}"
            if self._number(
                "select count(*) from nights where job = ? and name = ?", job.name, name
            ):
                return None
            night = Night(
                number=self._last_night() + 1,
                name=name,
                job=job,
                dawn=end_of(job, day) if day else None,
            )
            self.save([night])
        return night

    def awaited(self) -> list[str]:
        return list(wait.awaited) if (wait := self.wait()) else []

    def wait(self) -> Wait | None:
        return next(iter(self._select(Wait, "wait")), None)

    def set_wait(self, wait: Wait | None) -> None:
        with transaction(self.db):
            self.db.execute("delete from wait")
            if wait is not None:
                self.db.execute("insert into wait values (?)", [wait.model_dump_json()])

    def _devices(self, which: str, *values: str) -> list[Device]:
        query = f"select record, tags, joined_at from devices {which}"
        return [
            Device.model_validate_json(record).with_(tags=tuple(json.loads(tags)), joined_at=at)
            for record, tags, at in self.db.execute(query, values).fetchall()
        ]

    def _last_night(self) -> int:
        return max(
            self._number(f"select max(number) from {table}") for table in ("nights", "used_nights")
        )

    def _select(self, kind: type[Record], source: str, *values: object) -> list[Record]:
        rows = self.db.execute(f"select record from {source}", list(values)).fetchall()
        return [kind.model_validate_json(record) for (record,) in rows]

    def _number(self, query: str, *values: object) -> int:
        return int(self.db.execute(query, list(values)).fetchone()[0] or 0)


def _place_of(record: Job | Night | Release) -> tuple[str, list[object]]:
    match record:
        case Job():
            return "jobs", [record.name]
        case Release():
            return "releases", [record.job, record.number]
        case Night():
            return "nights", [record.number, record.job.name, record.name, record.is_over]


def drop_old_history(store: Store) -> None:
    """The newest numbers always stay, so none is used twice. SQLite reuses the freed pages."""
    with transaction(store.db):
        # Withdrawn releases are counted apart, or ten rollbacks would push out the current one.
        store.db.execute(
            """delete from releases where rowid in (select rowid from (
                select rowid, row_number() over (
                    partition by job, json_extract(record, '$.withdrawn') order by number desc
                ) as age from releases
            ) where age > ?)""",
            [KEPT_RELEASES],
        )
        store.db.execute(
            """delete from nights where is_over and number in (select number from (
                select number, row_number() over (partition by job order by number desc) as age,
                row_number() over (partition by job, name glob 'run *' order by number desc) as rank
                from nights
            ) where age > ? and rank > 1)
            and number not in (select json_extract(record, '$.night') from releases)""",
            [KEPT_NIGHTS],
        )
        store.db.execute(
            "delete from cancelled where night not in (select number from nights where not is_over)"
        )
