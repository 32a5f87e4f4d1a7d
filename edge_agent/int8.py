"""Whether this device should serve a candidate in int8: only if it is quicker, and no worse."""

import time
from collections.abc import Iterable

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.models.runtime import Session
from nightfleet_core.task import Dataset
from nightfleet_core.values import Array, Arrays

MOST_TIME = 0.8  # of the float model's, for one question
MOST_EXTRA_LOSS = 0.005  # as a share of its loss on the held-out records
_TIMINGS = 30


def is_int8_better(
    plain: bytes, int8: bytes, dataset: Dataset, batches: Iterable[Arrays], losses: Array
) -> bool:
    """`losses` are the float model's, on those batches."""
    try:
        ours = Session(int8)
        question = {name: array[:1] for name, array in next(iter(dataset.held_out())).items()}
        if _seconds(ours, question) > MOST_TIME * _seconds(Session(plain), question):
            return False
        found = np.concatenate([dataset.measure(each, ours.run(each))[LOSS] for each in batches])
    except Refusal:  # this machine's onnxruntime may lack an operator
        return False
    return bool(found.mean() - losses.mean() <= MOST_EXTRA_LOSS * abs(losses.mean()))


def _seconds(session: Session, question: Arrays) -> float:
    """The best try, by this thread's own clock, so that a busy moment decides nothing."""

    def once() -> float:
        started = time.thread_time()
        session.run(question)
        return time.thread_time() - started

    return min(once() for _ in range(_TIMINGS))
