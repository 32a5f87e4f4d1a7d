"""How a job's devices do by day, from the sums that its nights have brought."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from coordinator.records import Night
from nightfleet_core.day.choice import Model
from nightfleet_core.day.fleet_figures import choices_in, gain_in, scorecard_in
from nightfleet_core.protocol.messages import Tally
from nightfleet_core.values import Value

RECENT_NIGHTS = 7  # older figures would pass for current ones

Found = TypeVar("Found")


class ScorecardView(Value):
    """The days that some devices told of in one night, as one scorecard."""

    night: str
    devices: int
    figures: dict[str, float]  # those of `agent scorecard` that apply

    @classmethod
    def of(cls, night: Night) -> "ScorecardView | None":
        if (found := scorecard_in(night.figures)) is None:
            return None
        figures = {name: its for name, its in found[0].figures().items() if its is not None}
        for count, *rest in (("values",), ("choices",), ("reminders", "right_reminders")):
            if not figures[count]:
                figures = {k: v for k, v in figures.items() if k not in (count, *rest)}
        return cls(night=night.name, devices=found[1], figures=figures)


class DaysView(Value):
    """A job's newest figures of each kind. One that no recent sum holds is missing."""

    scorecard: ScorecardView | None
    serving: dict[Model, int]  # how many devices chose each model
    gain_over_alone: float | None  # the share by which the fleet's held-out loss is lower
    own_training: float | None  # what training alone has had, in first nights of the fleet

    @classmethod
    def of(cls, newest_first: Sequence[Night]) -> "DaysView":
        recent = newest_first[:RECENT_NIGHTS]

        def released(read: Callable[[Mapping[str, Tally]], Found]) -> Found | None:
            found = (read(night.figures) for night in recent if night.state == "released")
            return next(filter(None, found), None)

        gain, own_training = released(gain_in) or (None, None)
        return cls(
            scorecard=next(filter(None, map(ScorecardView.of, recent)), None),
            serving=released(choices_in) or {},
            gain_over_alone=gain,
            own_training=own_training,
        )
