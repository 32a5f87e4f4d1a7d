"""A device's images in SQLite."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from sqlite_utils import Database, Migrations

from nightfleet_core.day import tables
from nightfleet_core.errors import Refusal
from nightfleet_core.records import arrivals
from nightfleet_core.records.imports import EARLIER
from nightfleet_core.records.intake import Intake
from nightfleet_core.records.origins import adopt_earlier
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.terms import Holdings
from nightfleet_core.values import Array
from nightfleet_tasks.vision.records.images import (
    MAX_CLASSES,
    Images,
    Records,
    in_natural_order,
    key_of,
)
from nightfleet_tasks.vision.records.pixels import MAX_SIDE, Shape, common_shape, fit, shrink

# The pixels lie apart, in `images`, so that another label costs no second copy of them.
LABELS = Sourced("labels", ("key",), ("class",))

migrations = Migrations("vision")

# Within one import the keys shuffle the images, so that the newest are not all of the last class.
_NEWEST = f"""SELECT key, class, first FROM {arrivals.with_arrival(LABELS)}
    ORDER BY first DESC, key DESC LIMIT ?"""
_INSERTED_AT_ONCE = 10_000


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


@migrations()
def give_labels_a_source(db: Database) -> None:
    batches = dict(db.execute("SELECT id, day FROM imports ORDER BY id").fetchall())
    origins = adopt_earlier(db, db["images"].count, batches.values())
    db.execute("CREATE TABLE labels (key INTEGER PRIMARY KEY, class INTEGER NOT NULL)")
    LABELS.prepare(db)
    db.conn.executemany(
        "INSERT INTO labels SELECT key, class, ? FROM images WHERE import = ?",
        zip(origins, batches, strict=False),
    )
    # A set may name a class of which it has no image.
    db.execute(
        "CREATE TABLE named (class INTEGER, import INTEGER, PRIMARY KEY (class, import)) "
        "WITHOUT ROWID"
    )
    if origins:
        db.execute(f"INSERT INTO named SELECT id, {EARLIER} FROM classes")
    db.execute("DROP TABLE imports")
    db.execute("DROP INDEX images_by_age")
    db.execute("ALTER TABLE images DROP import")
    db.execute("ALTER TABLE images DROP class")


@migrations()
def keep_guesses(db: Database) -> None:
    tables.migrations.apply(db)
    # The classes that a release and the simple rule gave an image. One that was seen has no maker.
    db.execute(
        """CREATE TABLE guesses (
            key INTEGER PRIMARY KEY, day TEXT NOT NULL, maker INTEGER, guess TEXT, rule TEXT)"""
    )


class VisionUpkeep(arrivals.ArrivalUpkeep):
    """Takes images back, with the pixels and classes that only they needed."""

    def tidy(self, db: Database) -> None:
        tidy(db)


def add_images(db: Database, classes: Sequence[str], images: Iterable[tuple[Array, int]]) -> Intake:
    intake, ids = Intake(db), _class_ids(db, classes)
    named = [(id_, intake.into.id) for id_ in ids]
    db.conn.executemany("INSERT OR IGNORE INTO named VALUES (?, ?)", named)
    labels = ((_keep_pixels(db, image), ids[label]) for image, label in images)
    while batch := list(islice(labels, _INSERTED_AT_ONCE)):
        intake.add(LABELS, batch)
    return intake


def tidy(db: Database) -> None:
    """Drop the pixels that no label names, and the classes of imports that nothing is left of."""
    versions = f"(SELECT * FROM labels UNION ALL SELECT * FROM {LABELS.versions})"
    db.conn.execute(f"DELETE FROM images WHERE key NOT IN (SELECT key FROM {versions})")
    db.conn.execute(
        f"""DELETE FROM named WHERE import NOT IN (SELECT value FROM _origins, json_each(imports)
        WHERE _origins.id IN (SELECT abs(origin) FROM {versions}))"""
    )
    db.conn.execute("DELETE FROM classes WHERE id NOT IN (SELECT class FROM named)")
    gone = "FROM guesses WHERE key NOT IN (SELECT key FROM images)"
    arrived = f"SELECT day FROM {arrivals.with_arrival(LABELS)} WHERE day NOTNULL"
    db.conn.execute(
        f"DELETE FROM _scores WHERE day IN (SELECT day {gone}) OR day NOT IN ({arrived})"
    )
    db.conn.execute(f"DELETE {gone}")


def drop_old(db: Database, keep_days: int) -> int:
    if dropped := arrivals.drop_old(db, LABELS, keep_days):
        tidy(db)
    return dropped


def holdings(db: Database) -> Holdings:
    counts = {"images": LABELS.count(db), "classes": db["classes"].count}
    return Holdings(counts=counts, newest=arrivals.newest_day(db, LABELS))


def newest(db: Database, count: int, side: int) -> Records:
    """The newest images, fitted one by one to their commonest shape."""
    query = f"""SELECT key, class, height, width, channels FROM ({_NEWEST}) JOIN images USING (key)
        ORDER BY first, key"""
    rows = db.execute(query, [count]).fetchall()
    if not rows:
        raise Refusal("It has no images. Add some: nightfleet agent ingest vision FILE")
    shape = common_shape(Shape(*row[2:]).within(side) for row in rows)
    pixels = np.empty((len(rows), *shape), np.uint8)
    for index, (key, _, *stored) in enumerate(rows):
        [blob] = db.execute("SELECT pixels FROM images WHERE key = ?", [key]).fetchone()
        pixels[index] = fit(np.frombuffer(blob, np.uint8).reshape(1, *stored), shape)[0]
    ids = dict(db.execute("SELECT name, id FROM classes").fetchall())
    classes = in_natural_order(ids)
    places = {ids[name]: place for place, name in enumerate(classes)}
    return Records(tuple(classes), Images(pixels, np.array([places[row[1]] for row in rows])))


def as_stored(images: Images, count: int) -> Images:
    """What `newest` gives after one import of these images: each once, in the order of keys."""
    _, from_the_end = np.unique(images.keys[::-1], return_index=True)
    return images.take(len(images) - 1 - from_the_end[-count:])


def _keep_pixels(db: Database, image: Array) -> int:
    small = shrink(image, MAX_SIDE)
    row = (key := key_of(small), *small.shape, small.tobytes())
    db.conn.execute("INSERT OR IGNORE INTO images VALUES (?,?,?,?,?)", row)
    return key


def _class_ids(db: Database, classes: Sequence[str]) -> list[int]:
    db.conn.executemany("INSERT OR IGNORE INTO classes (name) VALUES (?)", zip(classes))
    ids = dict(db.execute("SELECT name, id FROM classes").fetchall())
    if len(ids) > MAX_CLASSES:
        raise Refusal(
            f"With these images the device would have {len(ids):,} classes, and the limit is "
            f"{MAX_CLASSES:,}. Check that the classes are named as in the earlier imports."
        )
    return [ids[name] for name in classes]
