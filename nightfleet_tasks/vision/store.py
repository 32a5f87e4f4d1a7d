"""A device's images in SQLite."""

from collections.abc import Iterable, Sequence
from datetime import date

import numpy as np
from sqlite_utils import Database, Migrations

from nightfleet_core.errors import Refusal
from nightfleet_core.terms import Holdings
from nightfleet_core.values import Array
from nightfleet_tasks.vision.pixels import MAX_SIDE, Shape, common_shape, fit, shrink
from nightfleet_tasks.vision.records import MAX_CLASSES, Images, Records, in_natural_order, key_of

migrations = Migrations("vision")

# Within one import the keys shuffle the images, so that the newest are not all of the last class.
_NEWEST = "FROM images ORDER BY import DESC, key DESC LIMIT ?"


@migrations()
def create_tables(db: Database) -> None:
    db.execute("CREATE TABLE classes (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)")
    db.execute("CREATE TABLE imports (id INTEGER PRIMARY KEY, day TEXT NOT NULL)")
    db.execute(
        """CREATE TABLE images (
            key INTEGER NOT NULL UNIQUE, import INTEGER NOT NULL, class INTEGER NOT NULL,
            height INTEGER NOT NULL, width INTEGER NOT NULL, channels INTEGER NOT NULL,
            pixels BLOB NOT NULL)"""
    )
    db.execute("CREATE INDEX images_by_age ON images (import, key)")


def add_images(
    db: Database, classes: Sequence[str], images: Iterable[tuple[Array, int]]
) -> tuple[int, int]:
    """Return how many images were new, and how many known ones moved to another class."""
    ids = _class_ids(db, classes)
    [number] = db.execute("SELECT coalesce(max(id), 0) + 1 FROM imports").fetchone()
    added = moved = 0
    for image, label in images:
        small = shrink(image, MAX_SIDE)
        key = key_of(small)
        row = (key, number, ids[label], *small.shape, small.tobytes())
        if db.conn.execute("INSERT OR IGNORE INTO images VALUES (?,?,?,?,?,?,?)", row).rowcount:
            added += 1
        else:
            moved += db.conn.execute(
                "UPDATE images SET class = :class WHERE key = :key AND class != :class",
                {"class": ids[label], "key": key},
            ).rowcount
    if added:
        db.conn.execute("INSERT INTO imports VALUES (?, ?)", (number, date.today().isoformat()))
    return added, moved


def drop_old(db: Database, keep_days: int) -> int:
    """By the order of imports, which no wrong clock can change."""
    query = "SELECT max(id) FROM imports GROUP BY day ORDER BY 1 DESC LIMIT 1 OFFSET ?"
    for (last,) in db.execute(query, [keep_days]).fetchall():
        db.execute("DELETE FROM imports WHERE id <= ?", [last])
        return int(db.execute("DELETE FROM images WHERE import <= ?", [last]).rowcount)
    return 0


def holdings(db: Database) -> Holdings:
    images, classes, newest = db.execute(
        """SELECT (SELECT count(*) FROM images), (SELECT count(*) FROM classes),
        (SELECT max(day) FROM imports)"""
    ).fetchone()
    return Holdings(counts={"images": images, "classes": classes}, newest=newest)


def newest(db: Database, count: int, side: int) -> Records:
    """The newest images, fitted one by one to their commonest shape."""
    rows = db.execute(f"SELECT rowid, class, height, width, channels {_NEWEST}", [count]).fetchall()
    if not rows:
        raise Refusal("It has no images. Add some: nightfleet agent ingest vision FILE")
    rows.reverse()
    shape = common_shape(Shape(*row[2:]).within(side) for row in rows)
    pixels = np.empty((len(rows), *shape), np.uint8)
    for index, (rowid, _, *stored) in enumerate(rows):
        [blob] = db.execute("SELECT pixels FROM images WHERE rowid = ?", [rowid]).fetchone()
        pixels[index] = fit(np.frombuffer(blob, np.uint8).reshape(1, *stored), shape)[0]
    ids = dict(db.execute("SELECT name, id FROM classes").fetchall())
    classes = in_natural_order(ids)
    places = {ids[name]: place for place, name in enumerate(classes)}
    return Records(tuple(classes), Images(pixels, np.array([places[row[1]] for row in rows])))


def as_stored(images: Images, count: int) -> Images:
    """What `newest` gives after one import of these images: each once, in the order of keys."""
    _, from_the_end = np.unique(images.keys[::-1], return_index=True)
    return images.take(len(images) - 1 - from_the_end[-count:])


def _class_ids(db: Database, classes: Sequence[str]) -> list[int]:
    db.conn.executemany("INSERT OR IGNORE INTO classes (name) VALUES (?)", zip(classes))
    ids = dict(db.execute("SELECT name, id FROM classes").fetchall())
    if len(ids) > MAX_CLASSES:
        raise Refusal(
            f"With these images the device would have {len(ids):,} classes, and the limit is "
            f"{MAX_CLASSES:,}. Check that the classes are named as in the earlier imports."
        )
    return [ids[name] for name in classes]
