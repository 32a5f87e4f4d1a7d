"""Arrays that are handled in pieces, or where they lie."""

import numpy as np

from nightfleet_core import memory
from nightfleet_core.models.weights import loader, pack
from nightfleet_core.storage.blobs import FolderBlobs
from nightfleet_core.sums import fixed_point


def test_a_change_of_several_pieces_comes_back_within_one_unit_and_without_bias():
    rng = np.random.default_rng(0)
    change = rng.uniform(-1e-3, 1e-3, 100_001).astype(np.float32)
    unit = fixed_point.unit_for(fixed_point.reach_of(change), devices=3, width=1)

    encoded = fixed_point.encode_change(change, unit, 1, rng)

    error = (fixed_point.decode_change(encoded, unit) - change) / unit
    assert np.abs(error).max() < 1 and abs(error.mean()) < 0.01


def test_weights_keep_their_numbers_when_their_pages_are_let_go(tmp_path):
    blobs, plain = FolderBlobs(tmp_path), np.arange(2**16, dtype=np.float32)
    mapped = loader(blobs, blobs.put(pack({"kernel": plain})))()["kernel"]

    for array in (mapped, plain, np.frombuffer(memoryview(plain.tobytes()), np.float32)):
        memory.unmap_pages(array)
        assert np.array_equal(array, np.arange(2**16))
