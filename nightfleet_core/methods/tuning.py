"""What an operator may change of a task's recipe. It suits every task, and no release minds it."""

from dataclasses import replace

from pydantic import Field

from nightfleet_core.methods.optimiser import OptimiserName, Recipe
from nightfleet_core.values import Value


class Tuning(Value):
    """A job's choice of optimiser. What is left out is as the task has it."""

    optimiser: OptimiserName | None = None
    rate: float | None = Field(None, gt=0, le=10)
    weight_decay: float | None = Field(None, ge=0, le=10)
    momentum: float | None = Field(None, ge=0, lt=1)

    def applied_to(self, recipe: Recipe) -> Recipe:
        if self.optimiser not in (None, recipe.optimiser):
            # A decay that suits AdamW would swamp the gradients as an L2 penalty.
            recipe = replace(recipe, weight_decay=0.0)
        return replace(recipe, **self.model_dump(exclude_none=True))
