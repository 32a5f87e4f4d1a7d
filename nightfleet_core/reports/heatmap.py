"""A matrix as a picture. An embedded PNG stays small where a rectangle for each cell would not."""

import base64
import math
import struct
import zlib
from collections.abc import Sequence

import numpy as np

from nightfleet_core.reports.axes import card, empty_card, numbers, spell, text_width
from nightfleet_core.reports.elements import Heatmap
from nightfleet_core.reports.markup import Markup, percent, tag
from nightfleet_core.values import Array

_MOST_CELLS = 400  # along each side: about the pixels that a card has for them
_MOST_NAMES = 16  # along each side: what a phone has room for
_LEVELS = 32
_LONGEST_NAME = 84  # pixels
_MISSING = _LEVELS  # the one colour that is transparent
# Each step is darker than the last, so the order survives any colour blindness.
_RAMP = ((247, 250, 232), (180, 224, 196), (84, 178, 196), (36, 106, 172), (16, 34, 92))


def draw_heatmap(chart: Heatmap) -> Markup:
    values = numbers(chart.values)
    if np.isnan(values).all():
        return empty_card(chart.title)
    low, high = chart.scale
    shares = np.clip((_shrunk(values) - low) / (high - low or 1), 0, 1)
    levels = np.where(np.isnan(shares), _MISSING, (shares * (_LEVELS - 1)).round())

    height, width = values.shape
    across = [percent(100 * at / width) for at in chart.dividers if 0 < at < width]
    down = [percent(100 * at / height) for at in chart.dividers if 0 < at < height]
    picture = tag(
        "svg",
        _image(levels, f"{chart.scale_label}: {height} rows, {width} columns"),
        (tag("line", x1=x, x2=x, y2="100%") for x in across),
        (tag("line", y1=y, y2=y, x2="100%") for y in down),
    )
    ramp = tag("svg", _image(np.arange(_LEVELS)[None], chart.scale_label), class_="ramp")
    return card(
        chart.title,
        tag("li", tag("span", chart.scale_label), spell(low), ramp, spell(high), class_="scale"),
        tag(
            "div",
            tag("p", chart.y_label, class_="y-label"),
            _names(chart.names, "down"),
            picture,
            _names(chart.names if width == height else (), "across"),
            tag("p", chart.x_label, class_="x-label"),
            class_="heatmap",
        ),
    )


def _names(names: Sequence[str], side: str) -> Markup:
    """Each at the middle of its row or column. Of too many, every nth is shown."""
    stride = math.ceil(len(names) / _MOST_NAMES) or 1
    shown = (
        tag("li", name, title=name, style=f"--at:{percent(100 * (at + 0.5) / len(names))}")
        for at, name in list(enumerate(names))[::stride]
    )
    room = min(max(map(text_width, names[::stride]), default=0), _LONGEST_NAME)
    return tag("ol", shown, class_=side, style=f"--room:{math.ceil(room)}px")


def _shrunk(values: Array) -> Array:
    """The means of blocks of cells, where there are more cells than pixels."""
    totals, counts = np.nan_to_num(values), (~np.isnan(values)).astype(np.int32)
    for axis, length in enumerate(values.shape):
        blocks = min(length, _MOST_CELLS)
        starts = np.arange(blocks) * length // blocks
        totals, counts = (np.add.reduceat(each, starts, axis) for each in (totals, counts))
    return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)


def _image(levels: Array, tip: str) -> Markup:
    address = "data:image/png;base64," + base64.b64encode(_png(levels)).decode()
    size = {"width": "100%", "height": "100%", "preserveAspectRatio": "none"}
    return tag("image", tag("title", tip), href=address, **size)


def _png(levels: Array) -> bytes:
    stops = np.linspace(0, _LEVELS - 1, len(_RAMP))
    channels = [np.interp(range(_LEVELS + 1), stops, channel) for channel in np.array(_RAMP).T]
    height, width = levels.shape
    lines = np.pad(levels.astype(np.uint8), ((0, 0), (1, 0)))  # each begins with 0: no filter
    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, height, 8, 3, 0, 0, 0),  # 8 bits, from a palette
        b"PLTE" + np.column_stack(channels).round().astype(np.uint8).tobytes(),
        b"tRNS" + bytes([255] * _LEVELS + [0]),
        b"IDAT" + zlib.compress(lines.tobytes()),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
