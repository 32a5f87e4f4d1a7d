"""Kernels in int8, which a device makes from its float weights as it opens an `int8` graph.

The graph could round them itself, but onnxruntime would then hold five copies while it loads.
"""

import numpy as np

from nightfleet_core.values import Array, Arrays

# A graph reads them by these names, followed by the kernel's.
STEPS = "int8/steps/"  # a matrix: a row for each place and input channel, a column for each unit
STEP = "int8/step/"  # for each unit, the size of one step

MOST_STEPS = 63  # x86 without VNNI adds two products in 16 bits, which 127 could overflow
LEAST_STEP = 1e-20

_UNITS_AT_ONCE = 32  # so that no whole float copy is made


def rounded(name: str, kernel: Array) -> Arrays:
    rows = kernel.reshape(len(kernel), -1)
    step = np.maximum(np.maximum(rows.max(1), -rows.min(1)) / MOST_STEPS, LEAST_STEP)
    steps = np.empty(rows.shape, np.int8)
    for start in range(0, len(rows), _UNITS_AT_ONCE):
        some = slice(start, start + _UNITS_AT_ONCE)
        steps[some] = np.rint(rows[some] / step[some, None])
    by_place = np.moveaxis(steps.reshape(kernel.shape), (1, 0), (-2, -1))
    return {STEP + name: step, STEPS + name: by_place.reshape(-1, len(kernel))}
