"""What a device keeps of each machine beside a release: its scales and what is normal for it."""

from collections.abc import Sequence

import numpy as np
from pydantic import ValidationError

from nightfleet_core.errors import Refusal
from nightfleet_core.models.scaling import PortScale
from nightfleet_core.models.served import Served
from nightfleet_core.values import Json, Value
from nightfleet_tasks.series.records.machine import Machine
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.training.control_charts import FEWEST_POINTS
from nightfleet_tasks.series.training.normal import Normal
from nightfleet_tasks.series.training.terms import SeriesTerms
from nightfleet_tasks.series.training.windows import FARTHEST, Frame, Run, Scale

_HELD_OUT = 5  # one row in so many, the newest


class Calibration(Value):
    """What a machine's rows add to the fleet's model. It never leaves the device."""

    scale: Scale
    target: Scale | None = None  # of a number
    normal: Normal | None = None  # without a target

    @property
    def is_complete(self) -> bool:
        """Whether the machine had any of the sensors, and a number for its target."""
        return bool(self.scale.is_known.any() and (not self.target or self.target.is_known.all()))

    @classmethod
    def of(
        cls, machine: Machine, terms: SeriesTerms, settings: SeriesSettings, run: Run | None = None
    ) -> "Calibration":
        """The scales leave the held-out rows out. What is normal is found only with `run`."""
        split, limits = held_out_from(machine, settings), settings.limits()
        training = machine.take(slice(split or None))
        scale = Scale.of(training, terms.sensors, limits)
        if settings.target:
            target = None if terms.classes else Scale.of(training, [settings.target], limits)
            return cls(scale=scale, target=target)
        scale = _without_totals(scale, training, terms.sensors)
        if run is None:
            return cls(scale=scale)
        frame = Frame.of(machine, terms.sensors, scale, settings)
        return cls(scale=scale, normal=Normal.of(frame, scale, run, settings, split))

    def of_ports(self, terms: SeriesTerms, settings: SeriesSettings) -> dict[str, PortScale]:
        """For an exported file that takes and gives this machine's numbers as they are."""
        if not self.is_complete:
            names = ", ".join([*terms.sensors, *filter(None, [settings.target])])
            raise Refusal(f"The rows lack readings to scale by. Give some with these: {names}.")
        centres, spreads = np.array([self.scale.centres, self.scale.spreads])[:, :, None]
        meaning = "each of `sensors` as recorded, oldest step first"
        ports = {"window": PortScale(centres, spreads, meaning, FARTHEST)}
        if said := self.target if settings.target else self.scale:
            meaning = "the target" if settings.target else "the expected last row"
            centres, spreads = np.array([said.centres, said.spreads])
            ports["prediction"] = PortScale(centres, spreads, f"{meaning}, as recorded")
        return ports


def _without_totals(scale: Scale, machine: Machine, sensors: Sequence[str]) -> Scale:
    """A running total has no normal level, and in the end would raise an alarm for good."""
    steps = (np.diff(its[~np.isnan(its)]) for its in map(machine.numbers, sensors))
    is_total = [len(by) >= FEWEST_POINTS and by.min() >= 0 and np.median(by) > 0 for by in steps]
    spreads, grains = np.where(is_total, 0, [scale.spreads, scale.grains]).tolist()
    return scale.with_(spreads=spreads, grains=grains) if any(spreads) else scale


def held_out_from(machine: Machine, settings: SeriesSettings) -> int:
    """The first row that no night trains on."""
    if settings.held_out_from and machine.is_dated:
        return machine.rows_before(settings.held_out_from)
    return len(machine) - len(machine) // _HELD_OUT


def as_notes(terms: SeriesTerms, by_machine: dict[str, Calibration]) -> Json:
    machines = {name: each.model_dump(exclude_none=True) for name, each in by_machine.items()}
    return {"terms": terms.model_dump(mode="json"), "machines": machines}


def kept_with(served: Served, machine: str) -> Calibration | None:
    """None for a machine that the release's night did not have."""
    notes = served.private.notes
    if notes.get("terms") != SeriesTerms.of(served.terms).model_dump(mode="json"):
        return None
    try:
        return Calibration.model_validate(notes["machines"].get(machine))
    except ValidationError:
        return None
