"""How a graph that learns keeps images: as (channels, sides..., batch).

Every copy then moves long runs of numbers, and a channel's numbers lie together for its norm.
The transposes between two such steps cancel.
"""

from collections.abc import Sequence

from export.operators.arrangement import reshaped, transposed
from export.trace import Length, Slot
from export.writer import Writer


def batch_last(w: Writer, x: Slot) -> str:
    return transposed(w, x, [*range(1, len(x.shape)), 0])


def batch_first(w: Writer, x: str, shape: Sequence[Length]) -> str:
    last = len(shape) - 1
    return transposed(w, reshaped(w, x, [*shape[1:], shape[0]]), [last, *range(last)])
