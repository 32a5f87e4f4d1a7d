"""A record's origin: the set of imports that brought it.

Records share origins, so a nightly export that repeats the last year costs a row here for each
day, and no second copy of any record. An origin's `rank` settles which of two versions of a record
holds. It is NULL when none of its imports stands.
"""

import json
from collections.abc import Collection, Iterable
from functools import cache, partial

from sqlite_utils import Database

from nightfleet_core.records import imports
from nightfleet_core.records.imports import EARLIER


class Origins:
    """Looks up and makes the sets of imports that records came from, during one change."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._import = cache(partial(imports.find, db))
        self.members = cache(self._members)
        self.with_import = cache(self._with_import)
        self.without_import = cache(self._without_import)

    def of_import(self, id_: int) -> int:
        return self._find([id_], id_, self._day_of(id_))

    def rerank(self, changed: Collection[int]) -> None:
        """Follow imports that were undone or put back. `temp.changed` gets their origins."""
        self._db.execute("CREATE TEMP TABLE IF NOT EXISTS changed (id INTEGER PRIMARY KEY)")
        self._db.conn.execute("DELETE FROM temp.changed")
        query = """SELECT id, imports, first, day FROM _origins WHERE EXISTS (
            SELECT 1 FROM json_each(imports) WHERE value IN (SELECT value FROM json_each(?)))"""
        for origin, listed, first, day in self._db.execute(query, [_text(changed)]).fetchall():
            before = json.loads(listed)
            members = [each for each in before if not self._import(each).is_undone]
            if members and members[0] != before[0]:
                first, day = members[0], self._day_of(members[0])
            self._db.conn.execute(
                "UPDATE _origins SET imports = ?, rank = ?, first = ?, day = ? WHERE id = ?",
                [_text(members), self._rank(members), first, day, origin],
            )
            self._db.conn.execute("INSERT INTO temp.changed VALUES (?)", [origin])

    def _members(self, origin: int) -> list[int]:
        query = "SELECT imports FROM _origins WHERE id = ?"
        return list(json.loads(self._db.execute(query, [origin]).fetchone()[0]))

    def _with_import(self, origin: int, id_: int) -> int:
        members = self.members(origin)
        return origin if id_ in members else self._following(origin, sorted([*members, id_]))

    def _without_import(self, origin: int, id_: int) -> int | None:
        members = [each for each in self.members(origin) if each != id_]
        return self._following(origin, members) if members else None

    def _following(self, origin: int, members: list[int]) -> int:
        """The origin of these imports. Its records keep their age if their first import stays."""
        if members[0] != self.members(origin)[0]:
            return self._find(members, members[0], self._day_of(members[0]))
        query = "SELECT first, day FROM _origins WHERE id = ?"
        return self._find(members, *self._db.execute(query, [origin]).fetchone())

    def _find(self, members: list[int], first: int, day: str | None) -> int:
        query = "SELECT id FROM _origins WHERE imports = ? AND first = ?"
        if found := self._db.execute(query, [_text(members), first]).fetchone():
            return int(found[0])
        return _add(self._db, members, self._rank(members), first, day)

    def _rank(self, members: list[int]) -> int | None:
        """The last import that said this anew. A file that only grew says its old lines once."""
        known = list(map(self._import, members))
        firsts = {each.lineage: each.id for each in reversed(known)}
        return max((firsts[each.lineage] for each in known if each.stands), default=None)

    def _day_of(self, id_: int) -> str | None:
        time = self._import(id_).time
        return time and time[:10]


def adopt_earlier(db: Database, count: int, days: Iterable[str | None] = (None,)) -> list[int]:
    """For a migration: make the records that are held one first import.

    It gets an origin for each of the days on which they arrived, oldest first.
    """
    imports.migrations.apply(db)
    if not count:
        return []
    imports.count_added(db, imports.begin(db, imports.EARLIER_RECORDS), count)
    days = list(days)
    return [_add(db, [EARLIER], EARLIER, age, day) for age, day in enumerate(days, -len(days))]


def _add(db: Database, members: list[int], rank: int | None, first: int, day: str | None) -> int:
    query = "INSERT INTO _origins (imports, rank, first, day) VALUES (?, ?, ?, ?) RETURNING id"
    [(origin,)] = db.conn.execute(query, [_text(members), rank, first, day]).fetchall()
    return int(origin)


def _text(ids: Iterable[int]) -> str:
    return json.dumps(list(ids), separators=(",", ":"))
