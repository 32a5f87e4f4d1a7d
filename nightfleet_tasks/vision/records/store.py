"""A device's images in SQLite. Each has a small copy, and a photo a large one too."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice

import numpy as np
from sqlite_utils import Database, Migrations

from nightfleet_core.day import guesses, tables
from nightfleet_core.errors import Refusal
from nightfleet_core.records import arrivals, features
from nightfleet_core.records.imports import EARLIER
from nightfleet_core.records.intake import Intake
from nightfleet_core.records.origins import adopt_earlier
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.records.wording import counted
from nightfleet_core.terms import Holdings
from nightfleet_tasks.vision.records.copies import Copy, Kept, packed
from nightfleet_tasks.vision.records.images import (
    MAX_CLASSES,
    Images,
    Records,
    in_natural_order,
    key_of,
)
from nightfleet_tasks.vision.records.pixels import MAX_SIDE, Shape, common_shape, fit

# The pixels lie apart, in `images`, so that another label costs no second copy of them.
LABELS = Sourced("labels", ("key",), ("class",))

migrations = Migrations("vision")

MAX_LARGE_BYTES = 2**30  # of all large copies; beyond that the oldest photos keep only a small one
TOO_SMALL = (
    f"only as copies of {MAX_SIDE} pixels, which are too small for a backbone. An earlier version "
    "imported them, or newer photos took their room. Import them again, to use them with one."
)

# Within one import the keys shuffle the images, so that the newest are not all of the last class.
_NEWEST_FIRST = "ORDER BY first DESC, key DESC"
_WHOLE = "key NOT IN (SELECT key FROM shrunk)"
_INSERTED_AT_ONCE = 1000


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
    guesses.create_table(db)


@migrations()
def keep_large_copies(db: Database) -> None:
    db.execute("CREATE TABLE large (key INTEGER PRIMARY KEY, size INTEGER NOT NULL, copy BLOB)")
    db.execute("CREATE INDEX large_by_size ON large (size)")
    db.execute("CREATE TABLE shrunk (key INTEGER PRIMARY KEY)")  # photos without a large copy
    db.execute(f"INSERT INTO shrunk SELECT key FROM images WHERE max(height, width) = {MAX_SIDE}")


class VisionUpkeep(arrivals.ArrivalUpkeep):
    """Takes images back, with the pixels and classes that only they needed."""

    keys: str = f"SELECT key FROM images WHERE {_WHOLE}"

    def tidy(self, db: Database) -> None:
        tidy(db)

    def cautions(self, db: Database) -> list[str]:
        count = db["shrunk"].count
        return [f"It holds {counted(count, 'photos')} {TOO_SMALL}"] if count else []


def add_images(db: Database, classes: Sequence[str], images: Iterable[tuple[Kept, int]]) -> Intake:
    intake, ids = Intake(db), _class_ids(db, classes)
    named = [(id_, intake.into.id) for id_ in ids]
    db.conn.executemany("INSERT OR IGNORE INTO named VALUES (?, ?)", named)
    labels = ((_keep_pixels(db, image), ids[label]) for image, label in images)
    while batch := list(islice(labels, _INSERTED_AT_ONCE)):
        intake.add(LABELS, batch)
        _make_room(db)
    return intake


def tidy(db: Database) -> None:
    """Drop the pixels that no label names, and the classes of imports that nothing is left of."""
    versions = f"(SELECT * FROM labels UNION ALL SELECT * FROM {LABELS.versions})"
    for table in ("images", "large", "shrunk"):
        db.conn.execute(f"DELETE FROM {table} WHERE key NOT IN (SELECT key FROM {versions})")
    features.drop_all_but(db, VisionUpkeep.keys)
    db.conn.execute(
        f"""DELETE FROM named WHERE import NOT IN (SELECT value FROM _origins, json_each(imports)
        WHERE _origins.id IN (SELECT abs(origin) FROM {versions}))"""
    )
    db.conn.execute("DELETE FROM classes WHERE id NOT IN (SELECT class FROM named)")
    guesses.tidy(db, LABELS)


def drop_old(db: Database, keep_days: int) -> int:
    if dropped := arrivals.drop_old(db, LABELS, keep_days):
        tidy(db)
    return dropped


def holdings(db: Database) -> Holdings:
    counts = {"images": LABELS.count(db), "classes": db["classes"].count}
    return Holdings(counts=counts, newest=arrivals.newest_day(db, LABELS))


def newest(db: Database, count: int, side: int, *, with_copies: bool = False) -> Records:
    """The newest images, fitted one by one to their commonest shape. Copies are read when used."""
    chosen = f"""SELECT key, class, first FROM {arrivals.with_arrival(LABELS)}
        WHERE {_WHOLE if with_copies else 1} {_NEWEST_FIRST} LIMIT ?"""
    query = f"""SELECT key, class, height, width, channels FROM ({chosen}) JOIN images USING (key)
        ORDER BY first, key"""
    rows, too_small = db.execute(query, [count]).fetchall(), with_copies * db["shrunk"].count
    if not rows and too_small:
        raise Refusal(f"It holds its photos {TOO_SMALL}")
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
    copies = [Copy(key, partial(_best_copy, db, key)) for key, *_ in rows]
    labels = np.array([places[row[1]] for row in rows])
    images = Images(pixels, labels, np.array(copies) if with_copies else None)
    return Records(tuple(classes), images, too_small=too_small)


def one_image(db: Database, key: int) -> Images:
    """Without its label."""
    query = "SELECT pixels, height, width, channels FROM images WHERE key = ?"
    small, *shape = db.execute(query, [key]).fetchone()
    pixels = np.frombuffer(small, np.uint8).reshape(1, *shape)
    return Images(pixels, np.array([-1]), np.array([Copy(key, partial(_best_copy, db, key))]))


def as_stored(images: Images, count: int) -> Images:
    """What `newest` gives after one import of these images: each once, in the order of keys."""
    _, from_the_end = np.unique(images.keys[::-1], return_index=True)
    return images.take(len(images) - 1 - from_the_end[-count:])


def _keep_pixels(db: Database, image: Kept) -> int:
    row = (key := key_of(image.small), *image.small.shape, image.small.tobytes())
    is_new = db.conn.execute("INSERT OR IGNORE INTO images VALUES (?,?,?,?,?)", row).rowcount
    was_shrunk = db.conn.execute("DELETE FROM shrunk WHERE key = ?", [key]).rowcount
    # A copy is never replaced, since its features are kept under the same key.
    if image.large is not None and (is_new or was_shrunk):
        db.conn.execute("INSERT INTO large VALUES (?,?,?)", (key, len(image.large), image.large))
    return key


def _make_room(db: Database) -> None:
    if db.execute("SELECT total(size) FROM large").fetchone()[0] <= MAX_LARGE_BYTES:
        return
    # A tenth more than is needed, so that not each live photo costs this search.
    db.conn.execute(
        f"""INSERT INTO shrunk SELECT key FROM (SELECT key, sum(size) OVER ({_NEWEST_FIRST}) AS held
        FROM {arrivals.with_arrival(LABELS)} JOIN large USING (key)) WHERE held > ?""",
        [0.9 * MAX_LARGE_BYTES],
    )
    db.conn.execute(f"DELETE FROM large WHERE NOT {_WHOLE}")
    features.drop_all_but(db, VisionUpkeep.keys)


def _best_copy(db: Database, key: int) -> bytes | None:
    query = f"""SELECT copy, pixels, height, width, channels FROM images LEFT JOIN large USING (key)
        WHERE key = ? AND {_WHOLE}"""
    for large, small, *shape in db.execute(query, [key]).fetchall():
        return large or packed(np.frombuffer(small, np.uint8).reshape(shape))
    return None


def _class_ids(db: Database, classes: Sequence[str]) -> list[int]:
    db.conn.executemany("INSERT OR IGNORE INTO classes (name) VALUES (?)", zip(classes))
    ids = dict(db.execute("SELECT name, id FROM classes").fetchall())
    if len(ids) > MAX_CLASSES:
        raise Refusal(
            f"With these images the device would have {len(ids):,} classes, and the limit is "
            f"{MAX_CLASSES:,}. Check that the classes are named as in the earlier imports."
        )
    return [ids[name] for name in classes]
