"""Images and labels are taken back, and a device of format 1 keeps all of its own."""

from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import make_task
from nightfleet_core.records import imports
from nightfleet_core.records.upkeep import Selection
from nightfleet_tasks.vision.records import store
from nightfleet_tasks.vision.records.images import key_of
from tests.arrivals import Device, in_format_1
from tests.vision.builders import noise, npz

TASK = make_task("vision", {"window": 100})
IMAGES = noise(150, 8, 8, 1)


def labelled(folder, pairs, name="set.npz"):
    numbers, names = zip(*pairs, strict=True)
    return npz(folder, name, x_train=IMAGES[list(numbers), ..., 0], y_train=np.array(names))


def all_of(numbers, name):
    return [(number, name) for number in numbers]


def loaded(device):
    """Each image's key and class, oldest first."""
    if not TASK.holdings(device.db).counts["images"]:
        return []
    records = TASK.load(device.db)
    names = [records.classes[label] for label in records.images.labels]
    return list(zip(records.images.keys.tolist(), names, strict=True))


def test_undo_returns_a_label_and_takes_a_wrong_sets_pixels_and_classes(tmp_path):
    device = Device(TASK)
    device.ingest(labelled(tmp_path, all_of(range(10), "cat")))
    before = loaded(device), TASK.holdings(device.db)

    wrong = device.ingest(labelled(tmp_path, all_of(range(7, 15), "Cat")), day=2)
    assert (wrong.added, wrong.known, wrong.replaced) == (5, 3, 3)
    assert device.db["images"].count == 15

    assert device.undo(device.last) == (8, 3)
    assert (loaded(device), TASK.holdings(device.db)) == before
    assert device.db["images"].count == 10


def test_an_old_set_that_comes_again_does_not_revert_a_correction(tmp_path):
    device, old = Device(TASK), labelled(tmp_path, all_of(range(3), "cat"), "old.npz")
    for path in (old, labelled(tmp_path, [(0, "dog")]), old):
        device.ingest(path)
    assert dict(loaded(device))[key_of(IMAGES[0])] == "dog"


def test_retention_and_remove_go_by_the_day_of_arrival_whatever_the_clock_did(tmp_path):
    device = Device(TASK)
    for number, day in enumerate((28, 2, 3, 4)):
        device.ingest(labelled(tmp_path, [(number, f"day {day}")]), day=day)

    assert device.drop_old(3) == 1
    assert device.remove(Selection(first=date(2026, 3, 3), last=date(2026, 3, 3))) == 1

    assert TASK.load(device.db).classes == ("day 2", "day 4")
    assert device.db["images"].count == 2
    with pytest.raises(Refusal, match="no station"):
        device.remove(Selection(station="east"))


SETS = st.lists(st.tuples(st.integers(0, 5), st.sampled_from("abc")), min_size=1, max_size=5)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(steps=st.lists(SETS | st.integers(0, 5), max_size=9))
def test_imports_and_undos_equal_importing_what_is_left(steps, tmp_path_factory):
    folder, device, left = tmp_path_factory.mktemp("sets"), Device(TASK), {}
    for number, step in enumerate(steps):
        if isinstance(step, list):
            device.ingest(path := labelled(folder, step, f"{number}.npz"), day=number + 1)
            left[device.last] = path, number + 1
        elif left:
            device.undo(id_ := list(left)[step % len(left)])
            del left[id_]

    fresh = Device(TASK)
    for path, day in left.values():
        fresh.ingest(path, day)
    assert loaded(device) == loaded(fresh)
    assert TASK.holdings(device.db) == TASK.holdings(fresh.db)
    assert device.db["images"].count == fresh.db["images"].count


def test_a_device_of_format_1_keeps_its_images_in_their_order(tmp_path):
    old = in_format_1(tmp_path / "vision.db", "vision", store.create_tables)
    batches = {2: ("2026-01-05", 0), 3: ("2026-01-05", 50), 4: ("2026-01-06", 100)}
    with old.conn:
        old.conn.executemany("INSERT INTO classes (name) VALUES (?)", zip(["a", "b", "unseen"]))
        for id_, (day, start) in batches.items():
            old.conn.execute("INSERT INTO imports VALUES (?, ?)", (id_, day))
            for image in IMAGES[start : start + 50]:
                row = (key_of(image), id_, 1 + id_ % 2, *image.shape, image.tobytes())
                old.conn.execute("INSERT INTO images VALUES (?,?,?,?,?,?,?)", row)
    query = """SELECT key, name FROM images JOIN classes ON id = class
        ORDER BY import DESC, key DESC LIMIT 100"""
    as_it_loaded = old.execute(query).fetchall()[::-1]
    old.close()

    device = Device(TASK, tmp_path / "vision.db")

    assert [each.added for each in imports.all_imports(device.db)] == [150]
    device.ingest(labelled(tmp_path, [(120, "c")]))
    device.undo(device.last)
    assert loaded(device) == as_it_loaded
    holdings = TASK.holdings(device.db)
    assert (holdings.counts, str(holdings.newest)) == ({"images": 150, "classes": 3}, "2026-01-06")
    assert device.drop_old(1) == 100
    assert device.undo(1).removed == 50
    assert device.db["images"].count == 0
