import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from nightfleet_core.errors import Refusal
from nightfleet_tasks.vision.evaluation.dealing import read_image_set
from nightfleet_tasks.vision.records.reading.photos import read_photo
from tests.vision.builders import noise, photo, png, read

PICTURE = noise(8, 12, 3)


def test_a_folder_is_a_class_and_stray_files_are_left_out(tmp_path):
    for name in ("10/b.png", "10/a.PNG", "9/march/c.png", "cafe\u0301/d.png", "loose.png"):
        photo(tmp_path / name, PICTURE)
    for name in (".DS_Store", "9/.DS_Store", "9/._c.png", "9/Thumbs.db", "9/e.heic"):
        (tmp_path / name).write_bytes(b"junk")
    photo(tmp_path / ".ipynb_checkpoints/f.png", PICTURE)
    (tmp_path / "empty").mkdir()

    found, (images, names) = read(tmp_path)

    assert list(found.classes) == ["9", "10", "caf\xe9"]
    assert names == ["10", "10", "9", "caf\xe9"]
    assert np.array_equal(images, [PICTURE] * 4)
    assert found.notes == [
        "Images in no class folder were left out: 1.",
        "Files of other kinds were left out: 1 .heic.",
    ]


@pytest.mark.parametrize("above", ["", "unzipped"])
def test_train_and_test_folders_share_their_classes(tmp_path, above):
    for name in ("Train/cat/1.png", "Train/dog/1.png", "test/dog/1.png", "val/cat/1.png"):
        photo(tmp_path / above / name, PICTURE)
    found, train, test = read(tmp_path)
    assert (train[1], test[1]) == (["cat", "dog"], ["dog"])
    assert "The folder val was left out." in found.notes


@pytest.mark.parametrize("parts", [("training_set", "test_set"), ("seg_train", "seg_val")])
def test_parts_with_longer_names_are_not_taken_for_two_classes(tmp_path, parts):
    for name in (f"{parts[0]}/cat/1.png", f"{parts[0]}/dog/1.png", f"{parts[1]}/dog/1.png"):
        photo(tmp_path / name, PICTURE)
    _, train, test = read(tmp_path)
    assert (train[1], test[1]) == (["cat", "dog"], ["dog"])


@pytest.mark.parametrize("image", ["train/1.png", "freight_train/march/1.png"])
def test_a_train_may_be_a_class(tmp_path, image):
    for name in ("bus/1.png", image):
        photo(tmp_path / name, PICTURE)
    assert read(tmp_path)[1][1] == ["bus", image.split("/")[0]]


def test_train_and_test_folders_without_classes_are_refused(tmp_path):
    for name in ("train/1.png", "test/1.png"):
        photo(tmp_path / name, PICTURE)
    with pytest.raises(Refusal, match="in no class folder"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["cat/1.png", "train/cat/1.png"])
def test_a_device_may_hold_one_class(tmp_path, name):
    photo(tmp_path / name, PICTURE)
    assert read(tmp_path)[1][1] == ["cat"]


def test_images_without_class_folders_are_refused(tmp_path):
    photo(tmp_path / "1.png", PICTURE)
    with pytest.raises(Refusal, match="a folder of images for each class"):
        read(tmp_path)


def test_a_broken_image_is_named(tmp_path):
    photo(tmp_path / "cat/1.png", PICTURE)
    (tmp_path / "cat/2.png").write_bytes(png(PICTURE)[:100])
    with pytest.raises(Refusal, match=r"cat/2\.png does not decode"):
        read(tmp_path)


def test_mixed_sizes_and_modes_take_the_commonest_size_in_colour(tmp_path):
    grey = Image.new("L", (200, 100), 90)
    kinds = {
        "a.png": grey,
        "b.jpg": grey.convert("RGB"),
        "c.jpg": grey.convert("CMYK"),
        "d.gif": grey.resize((7, 9)).convert("P"),
        "e.png": Image.fromarray(np.full((3, 2), 90 * 257, np.uint16)),
        "f.png": Image.new("RGBA", (50, 50), (0, 0, 0, 165)),
        "g.jpg": grey.resize((3000, 2000)),
    }
    for name, image in kinds.items():
        photo(tmp_path / "wall" / name, image)

    loaded = read_image_set(tmp_path, side=32, square=False)

    pixels = np.concatenate([loaded.images.pixels, loaded.test.pixels])
    assert pixels.shape == (7, 16, 32, 3)
    assert abs(pixels.astype(int) - 90).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright_as_its_exif_says(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = photo(tmp_path / "photo.jpg", PICTURE, exif=exif)
    with Image.open(path) as image:
        assert np.array_equal(read_photo(path.read_bytes()), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("side", [8000, 60_000])
def test_a_small_file_of_a_huge_image_is_refused_undecoded(side):
    sound = png(PICTURE)
    header = b"IHDR" + struct.pack(">2I", side, side) + sound[24:29]
    bomb = sound[:12] + header + struct.pack(">I", zlib.crc32(header)) + sound[33:]
    with pytest.raises(Refusal, match="pixels, which is the limit"):
        read_photo(bomb)


def test_a_format_that_would_start_another_program_is_not_opened():
    with pytest.raises(Refusal, match="no PNG, JPEG"):
        read_photo(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n")


def test_an_install_without_pillow_is_told_the_extra(monkeypatch):
    data = png(PICTURE)
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(Refusal, match=r'pip install "\.\[vision\]"'):
        read_photo(data)
