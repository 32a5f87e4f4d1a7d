"""How each of torch's operators is written in ONNX.

A rule takes the writer, the slot that it must fill, and the operator's arguments under the names
that ATen gives them. torch breaks down what has no rule into operators that have one.
"""

from export.operators import (
    activations,
    arrangement,
    elementwise,
    images,
    indexing,
    norms,
    recurrences,
    reductions,
)
from export.operators.table import RULES

__all__ = [
    "RULES",
    "activations",
    "arrangement",
    "elementwise",
    "images",
    "indexing",
    "norms",
    "recurrences",
    "reductions",
]
