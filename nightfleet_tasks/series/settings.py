"""What an operator may set for the series task."""

import math
import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from nightfleet_core.losses import LossSettings
from nightfleet_core.tables.column_names import clean
from nightfleet_core.task import FILE_OR_CODE

FEWEST_ROWS = 50  # of a machine, to know its levels


class SeriesSettings(LossSettings):
    """What an operator may set for the series task."""

    target: str | None = Field(
        None, description="the column to predict; without one, it learns what is normal"
    )
    kind: Literal["auto", "class", "number"] = Field(
        "auto", description="of the target; `auto` takes text or up to 10 whole numbers for classes"
    )
    ahead: int = Field(0, ge=0, le=10_000, description="how many rows ahead the target lies")
    sensors: tuple[str, ...] = Field(
        (), description="the columns to read, with commas; else all that hold numbers"
    )
    ignore: tuple[str, ...] = Field((), description="columns that are no sensors, with commas")
    ranges: tuple[str, ...] = Field(
        (), description="NAME:LOW:HIGH, with commas: columns that have one scale on all machines"
    )
    window: int = Field(32, ge=2, le=1024, description="the rows that the network sees at once")
    gap: float = Field(5, ge=1, description="a pause of more usual steps than this ends a window")
    history: int = Field(
        20_000, ge=FEWEST_ROWS, le=10**6, description="how many of a machine's newest rows are used"
    )
    train_rows: int | None = Field(
        None,
        ge=FEWEST_ROWS,
        le=10**6,
        description="learn from each machine's first rows instead; a simulation tests the rest",
    )
    smoothing: int = Field(10, ge=1, le=1000, description="the rows over which a score averages")
    threshold: float = Field(
        5.5, gt=0, description="the score, in normal deviations, above which an alarm is raised"
    )
    network: Annotated[str | None, FILE_OR_CODE] = Field(
        None, description="package.module:function, from sensors, steps and outputs to a module"
    )
    rate: float = Field(0.005, gt=0, le=1, description="of learning")

    @field_validator("sensors", "ignore", "ranges", mode="before")
    @classmethod
    def _as_names(cls, given: object) -> object:
        parts = given.split(",") if isinstance(given, str) else given
        if not isinstance(parts, list | tuple):
            return given
        return tuple(dict.fromkeys(filter(None, (clean(str(part)).lower() for part in parts))))

    @field_validator("target")
    @classmethod
    def _as_name(cls, given: str | None) -> str | None:
        return clean(given or "").lower() or None

    @field_validator("network")
    @classmethod
    def _names_a_function(cls, given: str | None) -> str | None:
        if given and not re.fullmatch(r"\w+(\.\w+)*:\w+", given):
            raise ValueError("It must read package.module:function.")
        return given or None

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        self.limits()
        if self.target is None and (self.ahead or self.kind != "auto" or self.loss_arguments()):
            raise ValueError("`ahead`, `kind` and a loss need a target. Add --set target=NAME.")
        if self.target in self.sensors and not self.ahead:
            raise ValueError("The target can be one of `sensors` only if it lies `ahead`.")
        return self

    def limits(self) -> dict[str, tuple[float, float]]:
        """The low and the high end of each column in `ranges`."""
        found = {}
        for each in self.ranges:
            name, *ends = each.rsplit(":", 2)
            try:
                low, high = map(float, ends)
            except ValueError:
                low = high = 0
            if not 0 < high - low < math.inf:
                raise ValueError("Each of `ranges` must read NAME:LOW:HIGH, such as flow:0:200.")
            found[name.strip()] = low, high
        return found
