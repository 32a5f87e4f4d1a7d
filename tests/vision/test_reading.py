import gzip
import io
import pickle
import struct
import tarfile
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from nightfleet_core.errors import Refusal
from nightfleet_tasks.vision.records.reading import cifar
from tests.vision.builders import cifar_rows, idx, noise, npz, png, python2_batch, read

COLOUR, GREY = noise(6, 8, 10, 3), noise(6, 8, 10, 1)
LABELS = np.array([0, 1, 2, 0, 1, 2])
CIFAR = noise(6, 32, 32, 3)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files_are_read_gzipped_or_not_and_from_the_folder_above(tmp_path, suffix):
    (raw := tmp_path / "raw").mkdir()
    for part, rows in (("train", slice(4)), ("t10k", slice(4, 6))):
        idx(raw / f"{part}-images-idx3-ubyte{suffix}", GREY[rows, ..., 0])
        idx(raw / f"{part}-labels.idx1-ubyte{suffix}", LABELS[rows] + 1)

    for folder in (raw, tmp_path):
        _, train, test = read(folder)
        assert np.array_equal(train[0] + test[0], GREY)
        assert (train[1], test[1]) == (list("1231"), list("23"))


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (b"\0\0\x08\x03" + struct.pack(">3I", 6, 8, 10) + bytes(479), "shorter than the 480"),
        (b"\0\0\x08\x03" + struct.pack(">3I", 6, 8, 10) + bytes(10**7), "longer than the 480"),
        (b"\0\0\x08\x03" + struct.pack(">3I", 5, 8, 10) + bytes(400), "5 images for 6 labels"),
        (b"\0\0\x08\x03" + struct.pack(">3I", 2**31, 99, 99), "the limit is 2 GiB"),
        (b"<html>Not found</html>", "not an IDX file"),
    ],
    ids=["short", "long", "unpaired", "huge", "a web page"],
)
def test_a_wrong_idx_file_is_refused_with_its_cause(tmp_path, images, cause):
    idx(tmp_path / "train-labels-idx1-ubyte", LABELS)
    with pytest.raises(Refusal, match="no file of images beside it"):
        read(tmp_path)
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    with pytest.raises(Refusal, match=cause):
        read(tmp_path)


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (COLOUR, COLOUR),
        (COLOUR.transpose(0, 3, 1, 2), COLOUR),
        (COLOUR / 255, COLOUR),
        (COLOUR.astype(np.float32), COLOUR),
        (COLOUR / 127.5 - 1, COLOUR),
        (COLOUR.astype(np.uint16) * 257, COLOUR),
        (np.concatenate([COLOUR, 0 * GREY + 255], 3), COLOUR),
        (np.concatenate([COLOUR, 0 * GREY], 3), 0 * COLOUR + 255),
        (GREY[..., 0], GREY),
        (GREY.transpose(0, 3, 1, 2), GREY),
        (GREY[:, :, :8].reshape(6, 64), GREY[:, :, :8]),
        (GREY > 127, 255 * (GREY > 127)),
        (GREY % 17, np.rint(GREY % 17 * (255 / 16))),
        (GREY % 17 * 1.0, np.rint(GREY % 17 * (255 / 16))),
    ],
)
def test_an_npz_gives_the_same_pixels_however_they_were_saved(tmp_path, saved, expected):
    _, (images, _) = read(npz(tmp_path, x_train=saved, y_train=LABELS))
    assert np.array_equal(images, expected)


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (LABELS[:, None], None, {"0": 0, "1": 1, "2": 2}),
        (np.eye(3)[LABELS], None, {"0": 0, "1": 1, "2": 2}),
        (LABELS * 4.0 + 2, None, {"2": 2, "6": 6, "10": 10}),
        (LABELS + 1, ["ant", "bee", "cat"], {"ant": 1, "bee": 2, "cat": 3}),
        (LABELS, np.array(["a", "b", "c"], object), {"0": 0, "1": 1, "2": 2}),
        (np.array([b"ant", b"bee", b"cat"] * 2), None, {"ant": "ant", "bee": "bee", "cat": "cat"}),
    ],
)
def test_labels_keep_their_numbers_and_get_their_names(tmp_path, labels, classes, expected):
    named = {} if classes is None else {"classes": classes}
    found, (_, names) = read(npz(tmp_path, x_train=COLOUR, y_train=labels, **named))
    assert found.classes == expected
    assert names == list(expected) * 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"x_train": COLOUR * 2.0 - 200}, "black and white are unclear"),
        ({"x_train": COLOUR / 245}, "from 0 to 1.041, so black and white are unclear"),
        ({"x_train": COLOUR / 255, "x_test": COLOUR * 1.0, "y_test": LABELS}, "Scale them alike"),
        ({"x_train": COLOUR * np.nan}, "not finite"),
        ({"x_train": COLOUR[..., :2]}, r"the shape \(6, 8, 10, 2\)"),
        ({"x_train": COLOUR.astype(object)}, "unpickling them could run code"),
        ({"x_train": COLOUR[:0], "y_train": LABELS[:0]}, "no labelled images"),
        ({"x_train": noise(6, 2, 5000)}, "1 to 4,096 pixels a side"),
        ({"y_train": LABELS + 0.5}, "not one class for each image"),
        ({"y_train": np.ones((6, 3))}, "not one class for each image"),
        ({"y_train": LABELS[:5]}, "6 images for 5 labels"),
        ({"x_test": COLOUR}, "has x_test and no y_test"),
        ({"x_test": COLOUR / 255, "y_test": LABELS}, "Scale them alike"),
        ({"classes": ["ant", "bee"]}, "2 names for 3 labels"),
        ({"classes": ["ant", "bee", "ant"]}, 'two of its classes are called "ant"'),
        ({"x_train": noise(1001, 4, 4), "y_train": np.arange(1001)}, "1,001 classes"),
    ],
)
def test_an_npz_that_could_be_misread_is_refused(tmp_path, changes, cause):
    with pytest.raises(Refusal, match=cause):
        read(npz(tmp_path, **{"x_train": COLOUR, "y_train": LABELS} | changes))


def test_an_array_past_the_limit_is_refused_by_its_header(tmp_path):
    path = npz(tmp_path, y_train=LABELS)
    with zipfile.ZipFile(path, "a") as archive, archive.open("x_train.npy", "w") as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**6, 1000, 1000)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(Refusal, match=r"931\.3 GiB, and the limit is 2 GiB"):
        read(path)


@pytest.mark.parametrize("packed", [True, False])
def test_svhn_calls_its_zero_ten(tmp_path, packed):
    for name, labels in (("train", [10, 1, 9, 2, 10, 3]), ("test", [1] * 6), ("extra", [2] * 6)):
        arrays = {"X": COLOUR.transpose(1, 2, 3, 0), "y": np.array(labels, float)[:, None]}
        savemat(tmp_path / f"{name}_32x32.mat", arrays, do_compression=packed)

    found, train, test = read(tmp_path)

    assert np.array_equal(train[0], COLOUR)
    assert (train[1], test[1]) == (list("019203"), list("111111"))
    assert "extra_32x32.mat was left out." in found.notes
    assert read(tmp_path / "train_32x32.mat")[1][1] == train[1]


def test_a_mat_file_of_something_else_is_refused(tmp_path):
    savemat(tmp_path / "digitStruct.mat", {"X": {"name": "1.png"}, "y": 1})
    with pytest.raises(Refusal, match="take the cropped digits"):
        read(tmp_path / "digitStruct.mat")


def planes(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


def archive(path, files):
    with tarfile.open(path, "w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(f"cifar/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path


CIFAR_SETS = {
    "10, binary": {
        "data_batch_2.bin": cifar_rows(CIFAR[2:4], LABELS[2:4]),
        "data_batch_1.bin": cifar_rows(CIFAR[:2], LABELS[:2]),
        "test_batch.bin": cifar_rows(CIFAR[4:], LABELS[4:]),
        "batches.meta.txt": b"ant\nbee\ncat\n\n",
        "readme.html": b"<meta>",
    },
    "100, binary": {
        "train.bin": cifar_rows(CIFAR[:4], [19] * 4, LABELS[:4]),
        "test.bin": cifar_rows(CIFAR[4:], [19] * 2, LABELS[4:]),
        "fine_label_names.txt": b"ant\nbee\ncat\n",
        "coarse_label_names.txt": b"animals\n",
    },
    "10, python": {
        "data_batch_1": python2_batch(CIFAR[:4], LABELS[:4]),
        "test_batch": python2_batch(CIFAR[4:], LABELS[4:]),
        "batches.meta": pickle.dumps({b"label_names": [b"ant", b"bee", b"cat"]}, 2),
    },
    "100, python, saved again": {
        "train": pickle.dumps({"fine_labels": [0, 1, 2, 0], "data": planes(CIFAR[:4])}, 4),
        "test": pickle.dumps(
            {b"fine_labels": [1, 2], b"data": np.asfortranarray(planes(CIFAR[4:]))}, 2
        ),
        "meta": pickle.dumps({"fine_label_names": ["ant", "bee", "cat"]}, 3),
    },
}


@pytest.mark.parametrize("files", CIFAR_SETS.values(), ids=CIFAR_SETS)
def test_cifar_is_read_from_its_folder_and_from_its_archive(tmp_path, files):
    for folder in ("unpacked", "downloaded"):
        (tmp_path / folder).mkdir()
    for name, data in files.items():
        (tmp_path / "unpacked" / name).write_bytes(data)
    packed = archive(tmp_path / "downloaded" / "cifar.tar.gz", files)

    for path in (tmp_path / "unpacked", packed, packed.parent):
        _, train, test = read(path)
        assert np.array_equal(train[0] + test[0], CIFAR)
        assert (train[1], test[1]) == (["ant", "bee", "cat", "ant"], ["bee", "cat"])


@pytest.mark.filterwarnings("ignore")
def test_the_python_2_batch_of_these_tests_is_one_that_python_itself_reads():
    batch = pickle.loads(python2_batch(CIFAR, LABELS), encoding="bytes")
    assert np.array_equal(batch[b"data"], planes(CIFAR))


def test_a_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "it ran"), "w")

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"labels": [0], "data": Trap()}))
    with pytest.raises(Refusal, match="Use the binary version"):
        read(tmp_path)
    assert not (tmp_path / "it ran").exists()


def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(cifar, "MAX_CIFAR_BYTES", 2**20)
    padding = {f"padding-{number}": bytes(2**19) for number in range(4)}
    with pytest.raises(Refusal, match="so it is not CIFAR"):
        read(archive(tmp_path / "bomb.tar.gz", padding | CIFAR_SETS["10, binary"]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.npz", b"", "it is empty"),
        ("table.csv", b"a,b\n", "no set of images"),
        ("cut.npz", b"PK\3\4", "damaged"),
        ("cut.tar.gz", b"\x1f\x8b\x08", "damaged"),
        ("cat.png", b"\x89PNG", "one image has no class"),
        ("data_batch_1.bin", b"", "Give the folder"),
    ],
)
def test_a_file_that_is_no_set_says_what_to_give(tmp_path, name, content, cause):
    with pytest.raises(Refusal, match="no such file"):
        read(tmp_path / name)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Refusal, match=cause):
        read(tmp_path / name)


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    """Each with what to read once the file is damaged."""
    folder = tmp_path_factory.mktemp("sound")
    for name in ("idx", "pickle", "photos/cat"):
        (folder / name).mkdir(parents=True)
    idx(folder / "idx/images-idx3-ubyte", GREY[..., 0])
    idx(folder / "idx/labels-idx1-ubyte.gz", LABELS)
    (folder / "pickle/data_batch_1").write_bytes(python2_batch(CIFAR[:1], LABELS[:1]))
    (folder / "photos/cat/1.png").write_bytes(png(COLOUR[0]))
    npz(folder, x_train=GREY[:1], y_train=LABELS[:1])
    archive(folder / "cifar.tar.gz", {"train.bin": bytes(3074)})
    savemat(folder / "svhn.mat", {"X": noise(2, 2, 3, 2), "y": [1, 10]})
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return [(file, folder / file.relative_to(folder).parts[0]) for file in files]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(which=st.integers(0, 6), place=st.integers(-200, 200), new=st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_and_never_a_traceback(sound_files, which, place, new):
    file, path = sound_files[which]
    sound = file.read_bytes()
    place %= len(sound)
    file.write_bytes(sound[:place] + new + (sound[place + len(new) :] if new else b""))
    try:
        with suppress(Refusal):
            read(path)
    finally:
        file.write_bytes(sound)
