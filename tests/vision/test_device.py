"""What one device does with its images: import, offer, and batches."""

import numpy as np
import pytest

from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import make_task
from nightfleet_core.seeds import rng_for
from nightfleet_core.storage.database import open_database
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.terms import UNDATED
from nightfleet_tasks.vision.evaluation.study import VisionStudy
from nightfleet_tasks.vision.records.images import Images, Records
from nightfleet_tasks.vision.settings import VisionSettings
from nightfleet_tasks.vision.task import Vision
from nightfleet_tasks.vision.training.dataset import VisionDataset
from nightfleet_tasks.vision.training.terms import VisionTerms
from tests.vision.builders import noise, npz, photo

TASK = make_task("vision", {"window": 100})
AGREED = VisionTerms(height=8, width=8, channels=1, classes=("ant", "bee", "cat"))


@pytest.fixture
def db():
    return open_database(None, Vision.migrations)


def ingest(db, path):
    return Vision.ingest(db, path, ReadOptions())


def records(count=50, classes=("ant", "bee"), shape=(8, 8, 1)):
    return Records(classes, Images(noise(count, *shape), np.arange(count) % len(classes)))


def seen(batches):
    return [image.tobytes() for batch in batches for image in batch["images"]]


def test_an_image_goes_in_once_and_a_test_part_never(db, tmp_path):
    images, labels = noise(40, 8, 8), np.arange(40) % 2
    path = npz(tmp_path, x_train=images[:30], y_train=labels[:30], x_test=images, y_test=labels)
    first, again = ingest(db, path), ingest(db, path)
    assert (first.added, again.added, again.known) == (30, 0, 30)
    assert first.notes == ["Its 40 test images were left out."]
    assert Vision.holdings(db).counts == {"images": 30, "classes": 2}


def test_a_photo_that_moves_to_another_folder_changes_its_class(db, tmp_path):
    path = photo(tmp_path / "cat/1.png", noise(90, 120, 3))
    ingest(db, tmp_path)
    for number in range(2):  # which changes the folder's commonest size
        photo(tmp_path / f"dog/{number}.png", noise(8, 8, seed=number))
    path.rename(tmp_path / "dog/moved.png")

    result, loaded = ingest(db, tmp_path), TASK.load(db)

    assert (result.added, result.known) == (2, 1)
    assert [loaded.classes[label] for label in loaded.images.labels] == ["dog"] * 3
    assert loaded.images.pixels.shape == (3, 8, 8, 3)


def test_a_night_loads_the_newest_images_and_all_classes_of_a_sorted_import(db, tmp_path):
    ingest(db, npz(tmp_path, x_train=noise(400, 8, 8), y_train=np.arange(400) // 100))
    ingest(db, npz(tmp_path, x_train=noise(30, 8, 8, seed=1), y_train=np.full(30, 4)))
    labels = TASK.load(db).images.labels.tolist()
    assert (len(labels), set(labels[:70]), labels[70:]) == (100, {0, 1, 2, 3}, [4] * 30)


def test_a_simulated_device_holds_what_a_real_one_loads(db, tmp_path):
    dealt = records(150)
    dealt.images.pixels[1::10] = dealt.images.pixels[::10]  # repeats, with the other class
    study = VisionStudy(TASK)
    ingest(db, *study.write(dealt, tmp_path))

    real, simulated = TASK.load(db), study.before(dealt, UNDATED)

    assert real.classes == simulated.classes
    assert np.array_equal(real.images.pixels, simulated.images.pixels)
    assert np.array_equal(real.images.labels, simulated.images.labels)


def test_devices_agree_on_the_commonest_shape_and_on_all_their_classes():
    offers = {
        "east": TASK.offer(records(classes=("10", "9"))),
        "west": TASK.offer(records(classes=("9",))),
        "north": TASK.offer(records(classes=("cat", "9"), shape=(16, 12, 3))),
    }
    offers["odd"] = offers["east"].model_copy(update={"details": {"height": 10**6}})
    crowd = tuple(f"IMG_{number}" for number in range(1000))
    offers["crowded"] = TASK.offer(records(classes=crowd))

    agreement = TASK.agree(offers)

    expected = {"height": 8, "width": 8, "channels": 3, "classes": ["9", "10", "cat"]}
    assert agreement.details == expected
    assert agreement.left_out.keys() == {"odd", "crowded"}
    assert TASK.agree(dict(reversed(offers.items()))) == agreement
    assert "of one class" in TASK.agree({"west": offers["west"]}).left_out["west"]


def test_a_device_with_too_few_images_says_so(db):
    with pytest.raises(Refusal, match="no images"):
        TASK.load(db)
    with pytest.raises(Refusal, match="a night needs 8"):
        TASK.offer(records(7))


def test_a_batch_has_the_fleets_shape_and_the_fleets_numbers_for_classes():
    own = records(60, classes=("cat", "ingested later"), shape=(16, 12, 3))
    [batch] = VisionDataset(own, AGREED, VisionSettings(epochs=1)).batches(rng_for(0), rng_for(0))
    assert batch["images"].shape[1:] == (1, 8, 8)
    assert batch["labels"].tolist() == [[0, 0, 1]] * np.sum(~own.images.held_out[::2])


def test_a_tenth_is_held_out_and_stays_so_as_images_are_added():
    few, many = (
        VisionDataset(records(count), AGREED, VisionSettings(epochs=2)) for count in (300, 2000)
    )
    trained = seen(many.batches(rng_for(0), rng_for(0)))
    assert set(seen(few.held_out())) < set(held_out := seen(many.held_out()))
    assert len(held_out) == pytest.approx(200, abs=40)
    assert len(trained) == 2 * (2000 - len(held_out))
    assert not set(trained) & set(held_out)


@pytest.mark.parametrize("count", [12, 100, 300, 2000])
def test_the_recent_images_come_once_in_eight_equal_parts(count):
    own = records(count)
    batches = list(VisionDataset(own, AGREED, VisionSettings(epochs=3)).recent(rng_for(0)))
    newest = own.images.pixels[~own.images.held_out][-512:].astype(np.float32) / 255
    assert sorted(seen(batches)) == sorted(image.tobytes() for image in newest)
    assert len(batches) % 8 == 0
    assert all(0 < len(batch["images"]) <= 32 for batch in batches)


def test_the_baseline_answers_with_the_devices_shares_of_the_classes():
    dataset = VisionDataset(records(1000, classes=("ant", "cat")), AGREED, VisionSettings(epochs=1))
    batch = next(dataset.held_out())
    guess = dataset.baseline(batch)
    assert guess["probabilities"][0] == pytest.approx([0.5, 0, 0.5], abs=0.02)
    assert dataset.measure(batch, guess)["loss"] == pytest.approx(np.log(2), abs=0.04)


def test_inspect_counts_the_images_of_each_class(tmp_path):
    path = npz(tmp_path, x_train=noise(3, 8, 6), y_train=[0, 2, 2], classes=AGREED.classes)
    assert Vision.inspect(path, ReadOptions()).facts == {
        "format": "npz",
        "images": 3,
        "test_images": 0,
        "height": 8,
        "width": 6,
        "channels": 1,
        "classes": {"ant": 1, "bee": 0, "cat": 2},
    }
