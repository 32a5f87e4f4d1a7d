"""The copies of photos that a backbone reads: their size, their room, and homes that lack them."""

import io
import sys

import numpy as np
import pytest
from PIL import Image

from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Layout, Port
from nightfleet_core.plugins import make_task
from nightfleet_core.records.features import KeptFeatures
from nightfleet_tasks.vision.records import store
from nightfleet_tasks.vision.records.framing import framed
from nightfleet_tasks.vision.records.images import key_of
from nightfleet_tasks.vision.records.reading.photos import read_photo
from tests.arrivals import Device, in_format_1
from tests.vision.builders import noise, npz, photo

TASK = make_task("vision", {"backbone": "any"})


def smooth(height, width, seed=0):
    return np.asarray(Image.fromarray(noise(6, 8, 3, seed=seed)).resize((width, height), 3))


def copies(device):
    return TASK.load(device.db).images.copies


def test_a_photo_is_kept_large_and_upright_but_bounded_and_without_its_exif(tmp_path):
    (exif := Image.Exif()).update({0x0112: 6, 0x010F: "a maker"})
    plain = photo(tmp_path / "cat/plain.jpg", smooth(240, 320))
    photo(tmp_path / "cat/huge.jpg", smooth(1200, 1600, 1), exif=exif)
    photo(tmp_path / "cat/strip.png", smooth(100, 2000, 2)[..., 0])
    photo(tmp_path / "cat/icon.png", icon := noise(20, 64, 3))
    (device := Device(TASK)).ingest(tmp_path)

    by_shape = {copy.pixels().shape: copy for copy in copies(device)}

    assert by_shape.keys() == {(240, 320, 3), (512, 384, 3), (38, 768, 1), (20, 64, 3)}
    assert by_shape[240, 320, 3].read() == plain.read_bytes()
    assert np.array_equal(by_shape[20, 64, 3].pixels(), icon)
    upright = by_shape[512, 384, 3]
    assert abs(upright.pixels() - np.rot90(smooth(384, 512, 1), 3).astype(int)).mean() < 2
    assert not Image.open(io.BytesIO(upright.read())).getexif()
    assert TASK.upkeep.cautions(device.db) == []


def test_a_damaged_copy_is_refused_in_words(tmp_path):
    photo(tmp_path / "cat/plain.jpg", smooth(240, 320))
    (device := Device(TASK)).ingest(tmp_path)
    device.db.execute("UPDATE large SET copy = substr(copy, 1, 1000)")
    with pytest.raises(Refusal, match="stored images is damaged"):
        copies(device)[0].pixels()


def test_large_arrays_need_no_pillow(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    (device := Device(TASK)).ingest(npz(tmp_path, x_train=noise(1, 300, 280, 3), y_train=[0]))
    assert np.array_equal(copies(device)[0].pixels(), noise(300, 280, 3))


def test_the_oldest_photos_give_up_their_room_and_retention_takes_all(tmp_path, monkeypatch):
    device, images = Device(TASK), noise(6, 80, 80, 3)
    monkeypatch.setattr(store, "MAX_LARGE_BYTES", 4 * images[0].size)
    kept = KeptFeatures(device.db, TASK.upkeep.keys)
    for day, image in enumerate(images, 1):
        device.ingest(npz(tmp_path, x_train=image[None], y_train=[0]), day)
        kept.put("model", {copies(device)[-1].key: b"features"})

    assert np.array_equal([copy.pixels() for copy in copies(device)], images[3:])
    assert len(kept.known("model")) == 3
    assert "holds 3 photos only as copies of 64" in TASK.upkeep.cautions(device.db)[0]

    gone = copies(device)[0]
    device.drop_old(1)
    kept.put("model", {gone.key: b"from a night that was running"})
    assert (device.db["large"].count, len(kept.known("model")), gone.pixels()) == (1, 1, None)
    assert TASK.upkeep.cautions(device.db) == []


def test_an_old_home_says_that_its_copies_are_small_until_the_photos_come_again(tmp_path):
    files = [photo(tmp_path / f"photos/cat/{n}.jpg", smooth(300, 400, n)) for n in range(3)]
    old = in_format_1(tmp_path / "vision.db", "vision", store.create_tables)
    with old.conn:
        old.conn.execute("INSERT INTO classes (name) VALUES ('cat')")
        old.conn.execute("INSERT INTO imports VALUES (1, '2026-01-05')")
        for small in (read_photo(file.read_bytes()) for file in files):
            row = (key_of(small), *small.shape, small.tobytes())
            old.conn.execute("INSERT INTO images VALUES (?,1,1,?,?,?,?)", row)
    old.close()
    device = Device(TASK, tmp_path / "vision.db")

    with pytest.raises(Refusal, match=r"too small for a backbone.*Import them again"):
        TASK.load(device.db)
    assert len(make_task("vision", {}).load(device.db).images) == 3

    assert device.ingest(tmp_path / "photos").known == 3
    assert [copy.pixels().shape for copy in copies(device)] == [(300, 400, 3)] * 3
    assert TASK.upkeep.cautions(device.db) == []


@pytest.mark.parametrize(
    ("photo_size", "framing", "resized", "corner"),
    [
        ((320, 240), {"crop_pct": 0.8}, (66, 50), (13, 5)),
        ((20, 30), {"crop_pct": 1.0, "interpolation": "bilinear"}, (40, 60), (0, 10)),
        ((320, 100), {"crop_pct": 0.8, "crop_mode": "squash"}, (50, 50), (5, 5)),
        ((320, 240), {"crop_pct": 1.15}, (45, 34), (2, -3)),
    ],
)
def test_a_photo_is_framed_as_pillow_would(photo_size, framing, resized, corner):
    port = Port(shape=("batch", 3, 40, 40), meaning="")
    layout = Layout(inputs={"images": port}, outputs={}, preparation=framing)
    pixels = noise(*photo_size[::-1], 1) // 2 + 64
    how = Image.Resampling[framing.get("interpolation", "bicubic").upper()]
    box = (*corner, corner[0] + 40, corner[1] + 40)
    wanted = Image.fromarray(pixels[..., 0]).resize(resized, how).crop(box).convert("RGB")
    assert abs(framed(pixels, layout) - np.asarray(wanted, int)).max() <= 1
