"""Where a gradient passes, images are kept as (channels, sides..., batch).

Every copy then moves long runs of numbers, one product serves the whole batch, and a channel's
numbers lie together for its norm. The transposes between two such steps cancel.
"""

import math
from collections.abc import Sequence

from export.operators.arrangement import reshaped, transposed
from export.operators.writer import Writer
from export.tracing.trace import Length, Slot


def batch_last(w: Writer, x: Slot) -> str:
    return transposed(w, x, [*range(1, len(x.shape)), 0])


def batch_first(w: Writer, x: str, shape: Sequence[Length]) -> str:
    return w.from_batch_last(reshaped(w, x, [*shape[1:], shape[0]]), len(shape))


def by_channel(w: Writer, x: Slot) -> str:
    """A row for each channel."""
    return reshaped(w, batch_last(w, x), [x.shape[1], x.shape[0] * math.prod(x.shape[2:])])
