"""The two queues that outlast a restart: messages on their way in, and those on their way out."""

import hmac
import json
import secrets
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from sqlite_utils import Database, Migrations

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.database import (
    DatabaseRefusal,
    is_read_only,
    open_database,
    transaction,
)
from nightfleet_core.storage.faults import is_damage

SPOOL_BYTES = 256 * 2**20  # for each source
OUTBOX_MESSAGES, OUTBOX_BYTES = 10_000, 16 * 2**20  # for each destination
_REMEMBERED_SECONDS = 3 * 86_400  # that a message was queued
_SPARE_PAGES = 500

migrations = Migrations("queue")


@migrations()
def create_tables(db: Database) -> None:
    db.execute(
        """create table messages (id integer primary key autoincrement,
            line text not null, about text not null, until real, body blob not null)"""
    )
    db.execute("create index messages_by_line on messages (line, id)")
    db.execute("create table queued (hash blob primary key, at real) without rowid")
    db.execute("create table notes (name text primary key, note text) without rowid")
    db.execute("insert into notes values ('salt', ?)", [json.dumps(secrets.token_hex(16))])


class Waiting(NamedTuple):
    """A message in a queue."""

    id: int
    about: str  # the topic that it came on, or the task that it is of
    until: float | None  # after which it is no use
    body: bytes


class Queue:
    """A line of messages for each source or destination. Its file is made by the first write."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: Database | None = None
        self._lock = threading.RLock()
        self._has_leftovers = False
        self.was_damaged = False

    def lines(self) -> dict[str, int]:
        """How many messages wait in each."""
        return dict(self._rows("select line, count(*) from messages group by line"))

    def oldest(self, line: str, most: int, most_bytes: int = 4 * 2**20) -> list[Waiting]:
        found: list[Waiting] = []
        query = "select id, about, until, body from messages where line = ? order by id limit ?"
        if self._path.exists():
            with self._opened() as db, closing(db.execute(query, [line, most])) as rows:
                while most_bytes > 0 and (row := rows.fetchone()):
                    found.append(Waiting(*row))
                    most_bytes -= len(found[-1].body)
        return found

    def remove(self, messages: Collection[Waiting]) -> None:
        if messages:
            with self._writing() as db:
                ids = [(each.id,) for each in messages]
                db.conn.executemany("delete from messages where id = ?", ids)
                self._has_leftovers = True

    def recall(self, name: str) -> object:
        rows = self._rows("select note from notes where name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def remember(self, name: str, note: object) -> None:
        if self.recall(name) != note:
            with self._writing() as db:
                db.execute("insert or replace into notes values (?, ?)", [name, json.dumps(note)])

    def tidy(self, *, thoroughly: bool = False) -> None:
        """Leave no byte of the messages that are gone, since they may name a household."""
        if (thoroughly or self._has_leftovers) and self._path.exists():
            with self._opened() as db:
                self._has_leftovers = False
                is_swollen = db.execute("pragma freelist_count").fetchone()[0] > _SPARE_PAGES
                if thoroughly or (is_swollen and not self.lines()):
                    db.vacuum()
                db.execute("pragma wal_checkpoint(truncate)").fetchall()

    def _rows(self, query: str, *given: object) -> list[tuple[str, int]]:
        if not self._path.exists():
            return []
        with self._opened() as db:
            return list(db.execute(query, given))

    @contextmanager
    def _writing(self) -> Iterator[Database]:
        with self._opened() as db, transaction(db):
            yield db

    @contextmanager
    def _opened(self) -> Iterator[Database]:
        with self._lock:
            try:
                if self._db is None or is_read_only(self._db):  # the disk may have room again
                    self._db = open_database(self._path, migrations)
                    self._db.execute("pragma secure_delete = on")
                    self._db.execute("pragma cache_size = -256")
                yield self._db
            except (DatabaseRefusal, sqlite3.Error) as error:
                if not is_damage(error):
                    raise
                self._db, self.was_damaged = None, True
                for path in self._path.parent.glob(f"{self._path.name}*"):
                    path.unlink()
                raise Refusal(f"{self._path} was damaged, and starts afresh.") from error


class Spool(Queue):
    """What came from the site's broker and is not imported yet, by source."""

    def __init__(self, home: Path) -> None:
        super().__init__(home / "spool.db")
        self._sizes: Counter[str] | None = None

    def add(self, messages: Sequence[tuple[str, str, bytes]]) -> Counter[str]:
        """Each is a line, a topic and a payload. Return how many found their line full."""
        with self._lock:
            query = "select line, sum(length(body)) from messages group by line"
            sizes = Counter(dict(self._rows(query))) if self._sizes is None else self._sizes
            self._sizes, lost, rows = None, Counter[str](), []  # unknown, if the commit fails
            for line, topic, payload in messages:
                if sizes[line] + len(payload) > SPOOL_BYTES:
                    lost[line] += 1
                else:
                    sizes[line] += len(payload)
                    rows.append((line, topic, payload))
            with self._writing() as db:
                query = "insert into messages (line, about, body) values (?, ?, ?)"
                db.conn.executemany(query, rows)
            self._sizes = sizes
        return lost

    def done(self, line: str, messages: Collection[Waiting]) -> None:
        with self._lock:
            self.remove(messages)
            if self._sizes is not None:
                self._sizes[line] -= sum(len(each.body) for each in messages)


class Letter(NamedTuple):
    """A message for the outbox. One whose `id` was queued in the last three days is passed over."""

    id: str
    task: str
    text: str
    until: float | None = None


class Outbox(Queue):
    """Alarms, reminders and answers to questions that are not delivered yet, by destination."""

    def __init__(self, home: Path) -> None:
        super().__init__(home / "outbox.db")

    def id_of(self, *parts: object) -> str:
        """The same for the same parts, which cannot be read from it."""
        with self._opened():
            salt = str(self.recall("salt")).encode()
        return hmac.digest(salt, json.dumps(parts).encode(), "sha256").hex()[:24]

    def add(self, lines: Collection[str], letters: Sequence[Letter], now: float) -> Counter[str]:
        """Return how many of each line's oldest had to make way."""
        lost = Counter[str]()
        with self._writing() as db:
            db.execute("delete from queued where abs(at - ?) > ?", [now, _REMEMBERED_SECONDS])
            for line in lines:
                for each in letters:
                    mark = hmac.digest(each.id.encode(), line.encode(), "sha256")[:12]
                    if db.execute(
                        "insert or ignore into queued values (?, ?)", [mark, now]
                    ).rowcount:
                        row = [line, each.task, each.until, each.text.encode()]
                        db.execute("insert into messages values (null, ?, ?, ?, ?)", row)
                lost[line] = db.execute(
                    """delete from messages where id in (select id from (
                        select id, count(*) over newer as place,
                            sum(length(body)) over newer as size
                        from messages where line = ? window newer as (order by id desc))
                    where place > ? or size > ?)""",
                    [line, OUTBOX_MESSAGES, OUTBOX_BYTES],
                ).rowcount
        return +lost

    def keep_only(self, may_stay: Callable[[bytes], bool]) -> None:
        for line in self.lines():
            waiting = self.oldest(line, OUTBOX_MESSAGES, OUTBOX_BYTES)
            self.remove([each for each in waiting if not may_stay(each.body)])
        self.tidy(thoroughly=True)
