"""The form in which each use of the prediction is scored."""

from dataclasses import dataclass

import numpy as np

from nightfleet_core.values import Array

MODEL, RULES = "model", "faded counts"


@dataclass(frozen=True)
class Use:
    """One use of the prediction, such as reminders, with each contender's score."""

    key: str
    title: str
    measure: str
    scores: dict[str, float]  # the model's first, then its baselines'
    is_share: bool = True


def precision_and_recall(
    key: str, title: str, calls: dict[str, tuple[Array, Array]], due: Array, what: str
) -> list[Use]:
    precision = {name: mean(right[made]) for name, (made, right) in calls.items()}
    recall = {name: mean(right[due]) for name, (_, right) in calls.items()}
    return [
        Use(f"{key}_precision", title, "share that were right", precision),
        Use(f"{key}_recall", title, f"share of {what} caught", recall),
    ]


def mean(values: Array) -> float:
    return float(values.mean()) if values.size else np.nan
