"""What a task's night costs one device. Profiles choose a ratio from it."""

from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from nightfleet_core.values import Json, Value

Details = TypeVar("Details", bound=Value)


@dataclass(frozen=True)
class Footprint:
    """The memory and work that a task's night takes on one device, at one pruning ratio.

    Work is in floating-point operations. Whatever else takes time, such as copying or Python,
    counts as the operations that a matrix product would have done meanwhile.
    """

    basis: str  # what it is for, such as "500 images"
    weights: int  # the shared ones that are kept
    record_bytes: float  # of memory, for the night's records and examples
    step_bytes: float  # of memory, for the graphs and what they compute on the way
    steps: int  # in a round
    step_work: float  # of making one batch and its gradients
    preparing_work: float  # once a night
    scoring_work: float  # of one pass over the held-out records
    answer_work: float  # of the model's part in one prediction by day
    signature_steps: int  # how many batches `Dataset.recent` has
    exchange_work: float = 0.0  # that a step takes in addition, when it exchanges


def offered(kind: type[Details], details: Json, typical: Details) -> Details:
    """An offer's details. `profile show` has none, and `Task.agree` deals with wrong ones."""
    try:
        return kind.model_validate(details)
    except ValidationError:
        return typical
