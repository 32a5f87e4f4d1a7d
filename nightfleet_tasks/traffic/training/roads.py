"""Windows for the model of roads, which starts from the last value and hears linked stations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.values import Array, Arrays
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.records.channel_kinds import kind_of
from nightfleet_tasks.traffic.records.clock import DAY
from nightfleet_tasks.traffic.records.series import mean_along, or_zero
from nightfleet_tasks.traffic.training.borders import tag_of
from nightfleet_tasks.traffic.training.grid import Flows
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.usual import units_of
from nightfleet_tasks.traffic.training.windows import (
    RULE,
    SUMMARY_SHAPE,
    Batch,
    Scales,
    UsualDayWindows,
    by_station,
    flat,
)

MOST_NEIGHBOURS = 24

_EARLIER = 8  # steps before the steps in, of which the model is told a few means
_SAMPLED_DAYS, _SAMPLES = 3, 72  # of the readings that stand in for a new station's level
_MOST_STATE = 7  # a state is told with one more than this added, so that 0 means no reading


class RoadWindows(UsualDayWindows):
    """A speed or an occupancy is told against its level, and a count against the usual day."""

    def __init__(
        self, flows: Flows, terms: TrafficTerms, calendar: Calendar, levels: Array, origins: Array
    ) -> None:
        super().__init__(flows, terms, calendar, levels, origins)
        self._kinds = np.array([kind_of(channel) for channel in terms.channels])
        self._lasts = self._kinds != "count"
        self.least_level = np.where(self._kinds == "occupancy", 1e-3, 0.1).astype(np.float32)
        self._near, self._far, self._slots = _wiring(flows, terms)

    @classmethod
    def blueprint(cls, terms: TrafficTerms) -> Blueprint:
        sizes = {"channels": len(terms.channels), "slots": terms.slots, "links": MOST_NEIGHBOURS}
        arguments = super().blueprint(terms).arguments | sizes
        return Blueprint(builder="nightfleet_tasks.traffic.model:Road", arguments=arguments)

    @classmethod
    def steps_read(cls, terms: TrafficTerms, origin: int) -> Array:
        earlier = np.arange(-_EARLIER, 0) + origin - terms.steps_in
        sampled = _sampled(terms, np.array(origin))
        return np.union1d(super().steps_read(terms, origin), np.append(earlier, sampled))

    def _scales(self, steps: Array, past: Array) -> Scales:
        """A new station's level is not its usual value just now, which may be a daily jam's."""
        scales = super()._scales(steps, past)
        if not (is_new := np.isnan(self._levels) & self._lasts).any():
            return scales
        sampled = _sampled(self.terms, steps[:, self.terms.steps_in])
        mean = _mean(by_station(self.flows.at(sampled)))
        level = np.where(is_new & (mean > self.least_level), mean, scales.level)
        return scales._replace(
            level=level, unit=units_of(or_zero(scales.usual), level, self._kinds)
        )

    def _by_scales(self, steps: Array, past: Array, reporting: Array, scales: Scales) -> Batch:
        batch, now = super()._by_scales(steps, past, reporting, scales), self.terms.steps_in
        usual, unit = or_zero(scales.usual), scales.unit[:, :, now - 1 : now]
        is_read = ~np.isnan(past).all(axis=2, keepdims=True)
        filled = np.where(is_read, _filled(past), usual[:, :, :now])
        last = filled[:, :, -1:]
        states = (filled - np.where(self._lasts, scales.level, usual[:, :, :now])) / unit
        state, changes = states[:, :, -1:], 2 * (states[:, :, :-1] - states[:, :, -1:])
        earlier = by_station(self.flows.at(steps[:, :1] + np.arange(-_EARLIER, 0)))
        rises = (np.concatenate([earlier, past], axis=2) - last) / unit
        halves = rises[:, :, : _EARLIER // 2], rises[:, :, _EARLIER // 2 : _EARLIER]
        lasting = [(usual - last) / unit, *map(_mean, (*halves, 2 * abs(np.diff(rises, axis=2))))]
        context = [state, changes, *(part * self._lasts for part in lasting)]
        context = [*map(_softened, context), scales.trust[:, :, now : now + 1] ** 0.25]
        told = [_softened(state).clip(-_MOST_STATE, _MOST_STATE) + _MOST_STATE + 1]
        told.append(-_softened(_mean(changes)))
        inputs = batch.inputs | self._messages(flat(np.concatenate(told, axis=2) * is_read))
        inputs["context"] = np.concatenate([inputs["context"], *map(flat, context)], axis=2)
        inputs["last"] = flat(np.where(self._lasts & is_read, last, usual[:, :, now:]))
        # A last value is worth learning from even without a usual day.
        trust = np.maximum(batch.trust, np.tile(self._lasts, self.terms.steps_out) * reporting)
        possible = batch.possible | flat((self._lasts & is_read).repeat(self.terms.steps_out, 2))
        return replace(batch, inputs=inputs, trust=trust * possible, possible=possible)

    def _messages(self, own: Array) -> Arrays:
        windows, (speakers, slots) = len(own), self._slots
        told = np.zeros((windows, self.terms.slots, own.shape[2]), np.float32)
        told[:, slots] = own[:, speakers]
        return {
            "known": np.ones_like(own[..., :1]),
            "own": own,
            "near": np.pad(own, [(0, 0), (0, 1), (0, 0)])[:, self._near],
            "far": np.tile(self._far, (windows, 1, 1)),
            "told": told.reshape(windows, -1, SUMMARY_SHAPE[1]),
        }


def with_rule(inputs: Arrays, repeats_last: Sequence[bool]) -> Arrays:
    """`repeats_last` says for each step and channel whether that beat the usual day."""
    if "last" not in inputs:
        return inputs
    return inputs | {RULE: np.where(repeats_last or True, inputs["last"], inputs["usual"])}


def _wiring(flows: Flows, terms: TrafficTerms) -> tuple[Array, Array, Array]:
    """Each link's other end, as a place here or as a slot; and the places and slots that speak.

    Only the owner's own links decide who speaks, whatever the terms name.
    """
    places = {name: place for place, name in enumerate(flows.stations)}
    slots = {tag: slot for slot, tag in enumerate(terms.named, 1)}
    near = np.full((len(places), MOST_NEIGHBOURS), -1)
    far = np.zeros(near.shape, np.int64)
    for name, place in places.items():
        for link, other in enumerate(flows.neighbours.get(name, ())[:MOST_NEIGHBOURS]):
            near[place, link] = places.get(other, -1)
            if (name, other) in flows.borders:
                far[place, link] = slots.get(tag_of(other), 0)
    speaking = {
        (places[own], slots[tag])
        for own, other in flows.borders
        if own in places and (tag := tag_of(own)) in slots and tag_of(other) in slots
    }
    return near, far, np.array(sorted(speaking), np.int64).reshape(-1, 2).T


def _sampled(terms: TrafficTerms, origins: Array) -> Array:
    """Steps from all over the whole days before each origin, along a new last axis."""
    before = np.linspace(DAY * _SAMPLED_DAYS, 0, _SAMPLES, endpoint=False).astype(np.int64)
    steps = terms.grid.step_at(terms.grid.day(origins)[..., None] * DAY - before)
    return np.asarray(np.minimum(steps, origins[..., None] - 1))


def _filled(past: Array) -> Array:
    """A missing reading is the one before it, or else the first."""
    is_read = ~np.isnan(past)
    steps = np.where(is_read, np.arange(past.shape[2])[:, None], is_read.argmax(2, keepdims=True))
    return np.take_along_axis(past, np.maximum.accumulate(steps, axis=2), axis=2)


def _mean(values: Array) -> Array:
    return or_zero(mean_along(values, 2))[:, :, None]


def _softened(values: Array) -> Array:
    """A jam can make a travel time ten times its level."""
    return np.asarray(4 * np.arcsinh(values / 4))
