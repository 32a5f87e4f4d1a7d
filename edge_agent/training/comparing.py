"""Compares a night's model with this device's own and with the simple rule, and chooses one."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edge_agent.training.exchanging import alone
from edge_agent.training.held_out import HeldOut
from edge_agent.training.own_model import train_alone
from edge_agent.training.tonight import Superseded, Tonight
from nightfleet_core.day.choice import Comparison, Model, constant_rule
from nightfleet_core.gate import noise_in
from nightfleet_core.logs import LOCAL
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.served import Rule
from nightfleet_core.models.weights import unpack
from nightfleet_core.protocol.messages import Score
from nightfleet_core.values import Array, Arrays, Json

log = logging.getLogger(__name__)

_RUNS = 10  # of neighbouring examples, for a task that names no clusters


class _Own(NamedTuple):
    state: PrivateState
    measures: Arrays
    training: float


@dataclass(frozen=True)
class Contest:
    """One device's comparison in one night. Its outcome changes no weight that is ever sent."""

    tonight: Tonight
    order: Score
    at_dusk: PrivateState
    ours: Arrays  # the measures of the model that the night's release will name
    baseline: Arrays

    def decide(self) -> tuple[Comparison, Array | None]:
        """Also the own model's losses, if there is one beside the fleet's."""
        tonight, night = self.tonight, self.order.turn.night
        rule = tonight.task.simple_rule(tonight.plan.terms)
        simple = self._held_out.measure_by(rule) if rule else self.baseline
        outputs = {} if rule else self._constant_baseline()
        rule = rule or constant_rule(outputs)
        own = None if self.order.judges else self._own_model()
        released: Model = "own" if self.order.judges else "fleet"
        rivals: dict[Model, Arrays] = {"own": own.measures} if own else {}
        rivals |= {"rule": simple} if np.isfinite(simple[LOSS]).all() else {}
        losses = {name: _mean(its[LOSS]) for name, its in ({released: self.ours} | rivals).items()}
        noise = {name: self._noise(its, self.ours) for name, its in rivals.items()}
        better = [
            name
            for name, its in rivals.items()
            if name != "rule" or rule
            # The benefit of the doubt is the fleet's, for all the other records that it has seen.
            if (
                losses[name] < losses[released]
                if self.order.judges
                else self._beats(its, self.ours)
            )
        ]
        compared = Comparison(
            night=night,
            released=released,
            chosen=min(better, key=losses.__getitem__, default=released),
            losses=losses,
            noise={name: width for name, width in noise.items() if width is not None},
            rule_error=_mean(simple["mae"]) if "mae" in simple and "rule" in rivals else None,
            rule_notes=self._notes_of_rule(rule, simple) if rule else {},
            rule_outputs=outputs,
        )
        if own is None:
            kept = self._earlier.model_dump(include={"own_night", "own_training"})
            return compared.with_(**kept), None
        notes = tonight.dataset.notes(own.measures)
        if compared.chosen == "own" or rule:  # else it is never served, not even as a fallback
            notes |= self._held_out.calibrate(own.state.own, own.state)
        state = replace(own.state, notes=notes)
        tonight.place.store.keep_own_model(tonight.plan.brief.job, night, state)
        return compared.with_(own_night=night, own_training=own.training), own.measures[LOSS]

    @cached_property
    def _held_out(self) -> HeldOut:
        return HeldOut(self.tonight, self.order)

    @cached_property
    def _earlier(self) -> Comparison:
        blank = Comparison(night=0, released="fleet", chosen="fleet")
        return Comparison.of(self.at_dusk.comparison) or blank

    def _own_model(self) -> _Own | None:
        """A fault here costs the comparison, and neither the night nor a word to the fleet."""
        try:
            return self._trained_on(self._own_at_dusk())
        except Superseded:
            raise
        except Exception as error:
            log.warning("Training alone failed: %s", error, extra=LOCAL)
            return None

    def _own_at_dusk(self) -> _Own | None:
        """A model from nights at home may descend from the fleet's, so it comes second."""
        stored = self.tonight.place.store.own_model(self.tonight.plan.brief.job, self._earlier)
        if self.order.current_at_home and self.at_dusk.own:
            at_home = self._measured(self.at_dusk, 1.0)
            if stored is None or self._beats(at_home.measures, self.ours):
                return at_home
        return self._measured(stored, self._earlier.own_training) if stored else None

    def _trained_on(self, earlier: _Own | None) -> _Own | None:
        """Tonight's steps are dropped if they made it worse, as the fleet's would be."""
        order, tonight = self.order, self.tonight
        length = round(order.own_rounds * tonight.dataset.steps)
        if not length or order.kit.untrained is None:
            return earlier
        if earlier:
            start, had = earlier.state, earlier.training
        else:
            untrained = unpack(tonight.place.blobs.get(order.kit.untrained))
            start, had = self._for_tonight(PrivateState(own=untrained)), 0.0
        trained = train_alone(order, tonight, start, length, has_caught_up=round(had, 2) >= 1)
        later = self._measured(trained, had + order.own_rounds / tonight.plan.rounds)
        return earlier if earlier and self._beats(earlier.measures, later.measures) else later

    def _measured(self, state: PrivateState, training: float) -> _Own:
        state = self._for_tonight(
            PrivateState(state.rows, state.weights, state.mask, own=state.own)
        )
        return _Own(state, alone(self._held_out.measure(state.own, state)), training)

    def _for_tonight(self, state: PrivateState) -> PrivateState:
        plan = self.tonight.plan
        return state.for_rows(self.tonight.dataset.rows, plan.layout.private, plan.terms.seed)

    def _beats(self, one: Arrays, other: Arrays) -> bool:
        noise = self._noise(one, other)
        return noise is not None and _mean(other[LOSS] - one[LOSS]) > noise

    def _noise(self, one: Arrays, other: Arrays) -> float | None:
        return noise_in(one[LOSS] - other[LOSS], self._clusters)

    @cached_property
    def _clusters(self) -> list[Array]:
        size = len(self.ours[LOSS])
        return list(self.tonight.dataset.clusters()) or [np.arange(size) * _RUNS // size]

    def _notes_of_rule(self, rule: Rule, measures: Arrays) -> Json:
        dataset = self.tonight.dataset
        return dataset.notes(measures) | dataset.calibrate(rule)

    def _constant_baseline(self) -> Json:
        """One example's outputs, if the baseline gives all of them and the same to every one."""
        dataset, wanted = self.tonight.dataset, self.tonight.plan.layout.outputs
        first: Arrays = {}
        for outputs in map(dataset.baseline, dataset.held_out()):
            if not outputs.keys() >= wanted.keys():
                return {}
            first = first or {name: outputs[name][0] for name in wanted}
            if not all((outputs[name] == its).all() for name, its in first.items()):
                return {}
        return {name: its.tolist() for name, its in first.items() if len(self.ours[LOSS]) > 1}


def _mean(values: Array) -> float:
    return float(np.nanmean(values, dtype=np.float64))
