"""Average pooling, upsampling and padding with an image's own pixels. Each goes axis by axis."""

import math
from collections.abc import Sequence

import numpy as np

from export.operators.arrangement import reshaped
from export.operators.images.blends import Blend, blend_of, reversed_blend
from export.operators.images.layout import batch_first, batch_last
from export.operators.table import rule
from export.operators.writer import Writer
from export.tracing.trace import Length, Slot

_DENSE_BELOW = 24  # places on an axis for each that is read: up to here, a product beats copies
_EDGES = {"reflect": "reflect", "replicate": "edge"}

Settings = Sequence[Sequence[float]]  # a row for each side


@rule("resample")
def _resample(
    w: Writer, out: Slot, x: Slot, _sides: object, learns: bool, kind: str, settings: list[float]
) -> str:
    rows = _rows(settings, x)
    if not learns and (ordinary := _ordinary(w, out, x, kind, rows)):
        return ordinary
    blends = _blends(kind, x, out, rows)
    if not learns:
        return reshaped(w, _blended(w, w.name(x), [*x.shape, 1], 2, blends), out.shape)
    shape = [*x.shape[1:], x.shape[0]]
    return batch_first(w, _blended(w, batch_last(w, x), shape, 1, blends), out.shape)


@rule("resample_backward")
def _resample_back(
    w: Writer, out: Slot, upstream: Slot, _sides: object, kind: str, settings: list[float]
) -> str:
    forward = _blends(kind, out, upstream, _rows(settings, out))
    blends = [reversed_blend(*pair) for pair in zip(forward, out.shape[2:], strict=True)]
    shape = [*upstream.shape[1:], upstream.shape[0]]
    return batch_first(w, _blended(w, batch_last(w, upstream), shape, 1, blends), out.shape)


@rule("pixel_shuffle")
def _pixel_shuffle(w: Writer, out: Slot, x: Slot, factor: int) -> str:
    images = x if len(x.shape) == 4 else reshaped(w, x, [math.prod(x.shape[:-3]), *x.shape[-3:]])
    shuffled = w.op("DepthToSpace", images, blocksize=factor, mode="CRD")
    return shuffled if images is x else reshaped(w, shuffled, out.shape)


def _rows(settings: list[float], x: Slot) -> Settings:
    count = len(settings) // len(x.shape[2:])
    return [settings[axis * count : (axis + 1) * count] for axis in range(len(x.shape[2:]))]


def _blends(kind: str, given: Slot, made: Slot, rows: Settings) -> list[Blend]:
    axes = zip(given.shape[2:], made.shape[2:], rows, strict=True)
    return [blend_of(kind, before, after, *row) for before, after, row in axes]


def _blended(w: Writer, x: str, shape: list[Length], first: int, blends: list[Blend]) -> str:
    """The last axis has the shortest runs, so it is done while the image is at its smallest."""
    steps = list(enumerate(blends, first))
    for axis, blend in steps[::-1] if len(blends[0][0]) > shape[first] else steps:
        flat = [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]
        x = along_middle(w, reshaped(w, x, flat), shape[axis], blend)
        shape[axis] = len(blend[0])
    return x


def along_middle(w: Writer, x: str, given: int, blend: Blend) -> str:
    """Resample the second of three axes."""
    places, shares = blend
    made, taps = places.shape
    if taps == 1 and (shares == 1).all():
        is_same = np.array_equal(places[:, 0], np.arange(given))
        return x if is_same else w.op("Gather", x, w.constant(places[:, 0], "int64"), axis=1)
    if given < _DENSE_BELOW * taps:
        matrix = np.zeros((made, given))
        np.add.at(matrix, (np.arange(made)[:, None], places), shares)
        return w.op("MatMul", w.constant(matrix, "float32"), x)
    read = w.op("Gather", x, w.constant(places, "int64"), axis=1)
    return w.op("MatMul", w.constant(shares[:, None], "float32"), read)


def _ordinary(w: Writer, out: Slot, x: Slot, kind: str, rows: Settings) -> str | None:
    """ONNX's own operator, if one gives torch's numbers."""
    given, made = np.array(x.shape[2:]), np.array(out.shape[2:])
    columns = np.array(rows).T
    if kind == "area" and (made == 1).all():
        return w.op("GlobalAveragePool", x)
    if kind == "area" and not (given % made).any():
        size = (given // made).tolist()
        return w.op("AveragePool", x, kernel_shape=size, strides=size)
    if kind == "mean":
        return _average_pool(w, x, made, *columns.astype(int))
    if kind in _EDGES:
        before, after = columns[0].astype(int), (made - given - columns[0]).astype(int)
        pads = w.constant([0, 0, *before, 0, 0, *after], "int64")
        return w.op("Pad", x, pads, mode=_EDGES[kind])
    if kind in ("nearest", "linear", "cubic"):
        return _resize(w, out, x, kind, columns[0], aligns=bool(columns[1, 0]))
    return None


def _average_pool(w: Writer, x: Slot, made: np.ndarray, *window: np.ndarray) -> str | None:
    size, stride, pad, counts = window
    after = np.maximum(pad, (made - 1) * stride + size - pad - x.shape[2:])
    counts_padding = counts[0] and pad.any()
    # With `ceil_mode` a window may reach past the padding, and torch never counts that part.
    if (counts_padding and (after > pad).any()) or (
        (x.shape[2:] + pad + after - size) // stride + 1 != made
    ).any():
        return None
    return w.op(
        "AveragePool",
        x,
        kernel_shape=size.tolist(),
        strides=stride.tolist(),
        pads=[*pad.tolist(), *after.tolist()],
        count_include_pad=int(counts_padding),
    )


def _resize(
    w: Writer, out: Slot, x: Slot, mode: str, scales: np.ndarray, *, aligns: bool
) -> str | None:
    given, made = np.array(x.shape[2:]), np.array(out.shape[2:])
    is_whole = (scales == scales.round()).all()
    if mode == "nearest":  # at other scales, the two round some places to different sides
        how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        if not is_whole:
            return None
    else:
        how = {"coordinate_transformation_mode": "align_corners" if aligns else "half_pixel"}
    if is_whole:
        return w.op("Resize", x, "", w.constant([1, 1, *scales], "float32"), mode=mode, **how)
    if aligns or np.allclose(scales, made / given, 1e-9, 0):
        return w.op("Resize", x, "", "", w.integers(out.shape), mode=mode, **how)
    return None
