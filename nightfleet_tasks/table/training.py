"""One device's rows for one night, on the scale that the fleet has agreed."""

from collections.abc import Iterable

import numpy as np

from nightfleet_core.losses import LossSettings
from nightfleet_core.privacy.floor import coarse
from nightfleet_core.values import Array, Arrays, Value
from nightfleet_tasks.arrays.records import Examples
from nightfleet_tasks.arrays.training import ArrayDataset


class Scaling(Value):
    """The count, mean and deviation of each feature, and last of the target."""

    counts: list[int]
    means: list[float]
    spreads: list[float]

    @classmethod
    def of(cls, rows: Examples) -> "Scaling":
        numbers = np.ma.masked_invalid(np.column_stack([rows.features, rows.targets]))
        means, spreads = numbers.mean(0).filled(0), numbers.std(0).filled(0)
        return cls(counts=numbers.count(0).tolist(), means=means.tolist(), spreads=spreads.tolist())

    @classmethod
    def pooled(cls, scales: Iterable["Scaling"]) -> "Scaling":
        counts, means, spreads = np.array(
            [[s.counts, s.means, s.spreads] for s in scales]
        ).swapaxes(0, 1)
        shares = counts / np.maximum(counts.sum(0), 1)
        mean = (shares * means).sum(0)
        spread = np.sqrt((shares * (spreads**2 + (means - mean) ** 2)).sum(0))
        spread[spread <= 1e-9 * np.abs(mean)] = 1  # a column that never changes
        return cls(counts=counts.sum(0).tolist(), means=mean.tolist(), spreads=spread.tolist())

    def coarsened(self) -> "Scaling":
        """To about a quarter of each deviation, so that no single row shows in it."""
        means, spreads = np.array([self.means, self.spreads])
        step = np.exp2(np.floor(np.log2(np.where(spreads > 0, spreads, 1))) - 2)
        return Scaling(
            counts=list(map(coarse, self.counts)),
            means=np.where(spreads > 0, np.rint(means / step) * step, means).tolist(),
            spreads=(np.rint(spreads / step) * step).tolist(),
        )

    def inputs(self, features: Array) -> Arrays:
        """A missing number counts as the mean."""
        scaled = (features - self.means[:-1]) / self.spreads[:-1]
        return {"features": np.nan_to_num(scaled).astype(np.float32)}

    def values(self, outputs: Arrays) -> Array:
        return np.asarray(outputs["prediction"][:, 0] * self.spreads[-1] + self.means[-1])


class TableDataset(ArrayDataset):
    """One device's scaled rows for one night."""

    def __init__(self, rows: Examples, scale: Scaling, classes: int, loss: LossSettings) -> None:
        self._scale, self._classes, self._loss = scale, classes, loss
        scaled = (rows.targets[:, None] - scale.means[-1]) / scale.spreads[-1]
        targets = np.eye(classes)[rows.targets.astype(int)] if classes else scaled
        super().__init__(rows, scale.inputs(rows.features) | {"target": targets.astype(np.float32)})

    def baseline(self, batch: Arrays) -> Arrays:
        """This device's mean, or its share of each class."""
        return {"prediction": self._loss.smoothed(self.usual("target", len(batch["target"])))}

    def measure(self, batch: Arrays, outputs: Arrays) -> Arrays:
        truth, said = batch["target"], outputs["prediction"]
        if self._classes:
            hits = (said.argmax(1) == truth.argmax(1)).astype(np.float32)
            losses = self._loss.loss_of_classes(truth, said, np.log(said + 1e-6))
            return {"loss": losses, "accuracy": hits}
        errors = (said - truth)[:, 0]
        losses = self._loss.loss_of_errors(errors)
        return {"loss": losses, "mae": np.abs(errors) * self._scale.spreads[-1]}
