"""From counts on a grid to the model's inputs, alike for training, testing and a forecast by day.

A window is known by its origin, the first step that it forecasts. Its inputs hold no reading
from the origin on. Arrays are (windows, stations, steps, channels) until `flat` joins the last two.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nightfleet_core.models.graphs import PEERS, SUMMARY, Blueprint
from nightfleet_core.values import Array, Arrays, Json
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.records.clock import DAY, MINUTE
from nightfleet_tasks.traffic.records.series import or_zero, ratio
from nightfleet_tasks.traffic.training.grid import Flows
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.usual import earlier_steps, units_of, usual_counts, workdays

_RANK, _WIDTH = 16, 8
SUMMARY_SHAPE = _RANK, _WIDTH + 2  # without the slots of named stations

_CLOCK_HARMONICS, _RHYTHM_HARMONICS = 6, 12
_FINEST_RHYTHM = 5 * MINUTE
_MOST_DEVIATION = 12  # one wild reading must not sway every owner's forecasts

COVERAGE = 0.8
RULE = "rule"  # beside the inputs: the simple rule's forecast, where that is not the usual day

_FEWEST_ERRORS = 20


@dataclass(frozen=True)
class Batch:
    """The model's inputs for some origins, and which of their values count."""

    inputs: Arrays
    # Both are shaped like the model's forecast.
    possible: Array  # whether there is anything to forecast from
    trust: Array  # from 0 to 1: how much an error should weigh in training
    unread: Array  # (windows, stations, steps in, channels): a usual reading that is missing


class Scales(NamedTuple):
    """What the earlier days say of each step of some windows."""

    usual: Array  # NaN where there is nothing to go by
    weekly: Array
    trust: Array
    level: Array  # one for all steps
    unit: Array


class Windows(ABC):
    """Cuts an owner's counts into the model's batches, for the origins that it was given.

    `levels` are each station's means by channel over the training days, NaN for a newcomer.
    """

    least_level: Array | float = 0.1  # a station that only ever counted zero still needs a unit

    def __init__(
        self, flows: Flows, terms: TrafficTerms, calendar: Calendar, levels: Array, origins: Array
    ) -> None:
        self.flows, self.terms = flows, terms
        self._calendar = calendar
        self._levels = levels[:, None, :]

    @classmethod
    @abstractmethod
    def blueprint(cls, terms: TrafficTerms) -> Blueprint: ...

    @classmethod
    @abstractmethod
    def steps_read(cls, terms: TrafficTerms, origin: int) -> Array:
        """The only steps that a forecast from this origin depends on, sorted."""

    @abstractmethod
    def _describe(self, steps: Array, past: Array, reporting: Array) -> Batch: ...

    def batch(self, origins: Array) -> Batch:
        steps = window_steps(self.terms, origins)
        past = by_station(self.flows.at(steps[:, : self.terms.steps_in]))
        reporting = np.asarray(~np.isnan(flat(past)).all(axis=2, keepdims=True))
        batch = self._describe(steps, past, reporting)
        exchange = {
            "reporting": reporting.astype(np.float32),
            "present": np.ones((origins.size, 1, 1), np.float32),
            PEERS: np.zeros((origins.size, *summary_shape(self.terms)), np.float32),
        }
        return replace(batch, inputs=batch.inputs | exchange)

    def truth(self, origins: Array) -> Array:
        return flat(by_station(self.flows.at(steps_ahead(self.terms, origins))))

    def _level(self, typical: Array) -> Array:
        """The trained level, unless there is none or the station has since far outgrown it."""
        level = np.where(np.isnan(self._levels), typical, np.fmax(self._levels, typical / 10))
        return np.asarray(np.fmax(level, self.least_level))

    def _waves(self, steps: Array, harmonics: int) -> Array:
        """The time of day as sines, then cosines, along a new last axis."""
        turns = self.terms.grid.start(steps) % DAY / DAY
        angles = 2 * np.pi * turns[..., None] * np.arange(1, harmonics + 1)
        return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1, dtype=np.float32)


class UsualDayWindows(Windows):
    """Windows for the model that is told each station's usual counts."""

    def __init__(
        self, flows: Flows, terms: TrafficTerms, calendar: Calendar, levels: Array, origins: Array
    ) -> None:
        super().__init__(flows, terms, calendar, levels, origins)
        self._steps = np.unique(window_steps(terms, origins))
        self._usual = usual_counts(flows, terms, calendar, self._steps)
        self._kinds = np.array(["count"])

    @classmethod
    def blueprint(cls, terms: TrafficTerms) -> Blueprint:
        return _blueprint("Flow", terms, {"clock": 2 * _CLOCK_HARMONICS + 1})

    @classmethod
    def steps_read(cls, terms: TrafficTerms, origin: int) -> Array:
        steps = window_steps(terms, np.array([origin]))[0]
        return np.union1d(steps[: terms.steps_in], earlier_steps(terms, steps))

    def _describe(self, steps: Array, past: Array, reporting: Array) -> Batch:
        return self._by_scales(steps, past, reporting, self._scales(steps, past))

    def _scales(self, steps: Array, past: Array) -> Scales:
        rows = np.searchsorted(self._steps, steps)
        usual, weekly, trust = (by_station(table[rows]) for table in self._usual)
        # A station's first day has no usual counts, so its latest readings stand in for them.
        typical = _mean(usual)
        if (is_new := np.isnan(typical)).any():
            typical = np.where(is_new, _mean(past), typical)
            usual = np.where(is_new, typical, usual)
        level = self._level(typical)
        return Scales(usual, weekly, trust, level, units_of(or_zero(usual), level, self._kinds))

    def _by_scales(self, steps: Array, past: Array, reporting: Array, scales: Scales) -> Batch:
        usual, weekly, trust, level, unit = scales
        now, known = self.terms.steps_in, or_zero(usual)
        deviation = _bounded((past - usual[:, :, :now]) / unit[:, :, :now])
        context = [
            np.sqrt(known / level) - 1,
            _bounded((weekly - usual) / unit),
            _among_neighbours(deviation, reporting, self.flows.links),
        ]
        rest = ~workdays(self._calendar, self.terms.grid.day(steps[:, now : now + 1]))
        inputs = {
            "deviation": flat(deviation),
            "context": np.concatenate([flat(part) for part in context], axis=2),
            "clock": np.concatenate([self._waves(steps[:, now], _CLOCK_HARMONICS), rest], axis=1),
            "usual": flat(known[:, :, now:]),
            "unit": flat(unit[:, :, now:]),
        }
        unread = np.isnan(past) & ~np.isnan(usual[:, :, :now])
        return Batch(inputs, flat(~np.isnan(usual[:, :, now:])), flat(trust[:, :, now:]), unread)


class LastHourWindows(Windows):
    """Windows for the model that knows neither earlier days nor the kind of day."""

    @classmethod
    def blueprint(cls, terms: TrafficTerms) -> Blueprint:
        sizes = {
            "clock": 2 * _CLOCK_HARMONICS,
            "channels": len(terms.channels),
            "phases": 1 + 2 * _RHYTHM_HARMONICS + cls._slots(terms),
        }
        return _blueprint("LastHour", terms, sizes)

    @classmethod
    def steps_read(cls, terms: TrafficTerms, origin: int) -> Array:
        return np.arange(origin - terms.steps_in, origin)

    def _describe(self, steps: Array, past: Array, reporting: Array) -> Batch:
        typical = _mean(past)
        level = self._level(typical)
        inputs = {
            "past": flat(or_zero(past)),
            "read": flat(~np.isnan(past)).astype(np.float32),
            "neighbours": flat(
                _among_neighbours(_bounded(past / level), reporting, self.flows.links)
            ),
            "level": flat(level.repeat(steps.shape[1], axis=2)),
            "phases": self._phases(steps),
            "clock": self._waves(steps[:, self.terms.steps_in], _CLOCK_HARMONICS),
        }
        is_open = self.terms.in_open_hours(steps[:, None, self.terms.steps_in :, None])
        possible = flat(~np.isnan(typical) & is_open)
        was_open = self.terms.in_open_hours(steps[:, None, : self.terms.steps_in, None])
        return Batch(inputs, possible, possible, np.isnan(past) & was_open)

    def _phases(self, steps: Array) -> Array:
        """Waves for the shape of the day, and a flag for each slot: trains arrive in bursts."""
        slots = self._slots(self.terms)
        slot = self.terms.grid.start(steps) % DAY * slots // DAY
        damping = np.tile(np.arange(1, _RHYTHM_HARMONICS + 1), 2) ** -0.5
        parts = [
            np.ones((*steps.shape, 1)),
            self._waves(steps, _RHYTHM_HARMONICS) * damping,
            slot[..., None] == np.arange(slots),
        ]
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    @staticmethod
    def _slots(terms: TrafficTerms) -> int:
        return DAY // max(terms.grid.interval, _FINEST_RHYTHM)


def simple_rule(inputs: Arrays) -> Arrays:
    """In the form of the model's outputs. It draws on no other station."""
    unrelated = np.zeros((*inputs["usual"].shape[:2], _RANK), np.float32)
    return {
        "forecast": inputs.get(RULE, inputs["usual"]),
        "margin": inputs["unit"],
        SUMMARY: np.zeros_like(inputs[PEERS]),
        "query": unrelated,
        "key": unrelated,
    }


def blended(examples: Arrays, angles: Array) -> Arrays:
    """Each window of `UsualDayWindows`, with its deviations mixed with those of the one beside it.

    No two are then alike, and as many lie below the usual as above. So a model learns neither
    single days, nor that counts ran above the usual while a season rose.
    """
    other, angles = np.arange(len(angles)) ^ 1, angles[:, None, None]

    def mixed(values: Array) -> Array:
        return np.asarray(np.cos(angles) * values + np.sin(angles) * values[other])

    usual, unit, share = (examples[name] for name in ("usual", "unit", "share"))
    window = examples["deviation"].shape[2] + usual.shape[2]
    shape, deviations = np.split(examples["context"], [window], axis=2)
    return examples | {
        "deviation": mixed(examples["deviation"]),
        "context": np.concatenate([shape, mixed(deviations)], axis=2),
        "counts": usual + unit * mixed(_bounded((examples["counts"] - usual) / unit)),
        "share": np.minimum(share, share[other]),
    }


def summary_shape(terms: TrafficTerms) -> tuple[int, int]:
    """A slot holds two numbers for each channel."""
    rows, width = SUMMARY_SHAPE
    return rows + 2 * terms.slots * len(terms.channels) // width, width


def window_steps(terms: TrafficTerms, origins: Array) -> Array:
    return np.asarray(origins[:, None] + np.arange(-terms.steps_in, terms.steps_out))


def steps_ahead(terms: TrafficTerms, origins: Array) -> Array:
    return window_steps(terms, origins)[:, terms.steps_in :]


def by_station(counts: Array) -> Array:
    """From (windows, steps, stations, channels) to (windows, stations, steps, channels)."""
    return np.ascontiguousarray(counts.swapaxes(1, 2))


def flat(counts: Array) -> Array:
    return counts.reshape(*counts.shape[:2], -1)


def _blueprint(model: str, terms: TrafficTerms, sizes: Json) -> Blueprint:
    past, future = (steps * len(terms.channels) for steps in (terms.steps_in, terms.steps_out))
    shared = {"past": past, "future": future, "rank": _RANK, "width": _WIDTH, "coverage": COVERAGE}
    shared["hidden"] = terms.hidden
    return Blueprint(builder=f"nightfleet_tasks.traffic.model:{model}", arguments=shared | sizes)


def _mean(counts: Array) -> Array:
    """Over a window's steps."""
    ones = np.ones((1, counts.shape[2]), np.float32)  # a product is far quicker than a short sum
    return ratio(ones @ or_zero(counts), ones @ (~np.isnan(counts)).astype(np.float32))


def _bounded(deviation: Array) -> Array:
    return np.clip(or_zero(deviation), -_MOST_DEVIATION, _MOST_DEVIATION)


def _among_neighbours(values: Array, reporting: Array, links: Array) -> Array:
    """Each station's mean over the linked stations that are reporting; 0 without any."""
    means = np.zeros_like(values)
    if links.size:
        stations, firsts = np.unique(links[:, 0], return_index=True)
        sums = np.add.reduceat(values[:, links[:, 1]], firsts, axis=1)
        sizes = np.add.reduceat(reporting[:, links[:, 1]].astype(np.float32), firsts, axis=1)
        means[:, stations] = sums / np.maximum(sizes, 1)[..., None]
    return means


def margin_factor(errors_in_margins: Array) -> float | None:
    """What margins must be multiplied by to cover their share (split conformal prediction)."""
    if errors_in_margins.size < _FEWEST_ERRORS:
        return None
    rank = math.ceil(COVERAGE * (errors_in_margins.size + 1)) - 1
    return float(np.partition(errors_in_margins, rank)[rank])
