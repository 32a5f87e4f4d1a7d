"""The losses that an operator may choose between.

Each is written once, in what NumPy and torch have in common. So the model trains by the very
formula with which the gate measures it.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from nightfleet_core.errors import Refusal
from nightfleet_core.task_settings import ADDED_LATER, TaskSettings
from nightfleet_core.values import Json

_OF_NUMBERS, _OF_CLASSES = ("mse", "mae", "huber"), ("cross-entropy", "focal")
_LEAST_DOUBT = 1e-6  # at none, a power below 1 has no gradient


class LossSettings(TaskSettings):
    """The choice of loss, for the settings of a task that offers one."""

    loss: Annotated[
        Literal["mse", "mae", "huber", "cross-entropy", "focal"] | None, ADDED_LATER
    ] = Field(
        None, description="mse, mae or huber for a number; cross-entropy or focal for a class"
    )
    huber_delta: Annotated[float, ADDED_LATER] = Field(
        1.0, gt=0, le=1000, description="the error, in deviations, beyond which huber is linear"
    )
    focal_gamma: Annotated[float, ADDED_LATER] = Field(
        2.0, ge=0, le=10, description="how much less focal minds the examples that it gets right"
    )
    label_smoothing: Annotated[float, ADDED_LATER] = Field(
        0.0, ge=0, lt=1, description="the share of each label that is spread over all classes"
    )

    @model_validator(mode="after")
    def _has_nothing_idle(self) -> Self:
        for name, loss in (("huber_delta", "huber"), ("focal_gamma", "focal")):
            if name in self._chosen() and self.loss != loss:
                raise ValueError(f"{name} does nothing without loss={loss}.")
        return self

    def check_loss(self, *, of_classes: bool) -> None:
        """Refuse a loss that does not suit the target."""
        target, known = ("a class", _OF_CLASSES) if of_classes else ("a number", _OF_NUMBERS)
        if self.loss not in (None, *known):
            raise Refusal(
                f"The target is {target}, which the loss {self.loss} does not suit. "
                f"Choose one of: {', '.join(known)}."
            )
        if self.label_smoothing and not of_classes:
            raise Refusal("The target is a number, so leave out label_smoothing.")

    def loss_arguments(self) -> Json:
        """For a blueprint. The usual loss needs none, so that earlier blueprints still hold."""
        return {"loss": chosen} if (chosen := self._chosen()) else {}

    def loss_of_errors(self, errors: Any) -> Any:
        """The loss of each error. Huber's is that of torch, so near zero it is half of mse."""
        if self.loss == "mae":
            return abs(errors)
        if self.loss == "huber":
            near = abs(errors).clip(max=self.huber_delta)
            return near * (abs(errors) - near / 2)
        return errors * errors

    def loss_of_classes(self, truth: Any, chances: Any, logs: Any) -> Any:
        """The loss of each row, from the probabilities of its classes and their logarithms."""
        if self.loss == "focal":
            logs = logs * (1 - chances).clip(min=_LEAST_DOUBT) ** self.focal_gamma
        return -(self.smoothed(truth) * logs).sum(1)

    def smoothed(self, shares: Any) -> Any:
        if not self.label_smoothing:
            return shares
        return shares * (1 - self.label_smoothing) + self.label_smoothing / shares.shape[1]

    def _chosen(self) -> Json:
        own = LossSettings.model_fields.keys() - TaskSettings.model_fields.keys()
        return self.model_dump(include=own, exclude_defaults=True)
