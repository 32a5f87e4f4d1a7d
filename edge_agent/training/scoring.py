"""Scores a candidate against the current release on this device's held-out records."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge_agent.training.comparing import Contest
from edge_agent.training.held_out import HeldOut, tallies_of, tally_of
from edge_agent.training.telling import Told, news_of
from edge_agent.training.tonight import Tonight
from nightfleet_core import gate
from nightfleet_core.day.fleet_figures import FLEET_LOSS, OWN_LOSS
from nightfleet_core.methods.method import Exchanging
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.models.statistics import statistics_in
from nightfleet_core.models.weights import prefixed
from nightfleet_core.protocol.messages import Score, Scored
from nightfleet_core.values import Arrays


class Secret(NamedTuple):
    """What may leave only in a secure sum."""

    measures: Arrays
    news: list[Told]


def score(order: Score, tonight: Tonight) -> Exchanging[tuple[Scored, Secret | None]]:
    """The reply, and what it keeps for a secure sum, if one follows."""
    held_out, brief = HeldOut(tonight, order), tonight.plan.brief
    private = tonight.private_before(order.turn).for_weights("")
    at_dusk = tonight.private_before(order.turn._replace(round=0))
    at_dusk = at_dusk.for_weights(order.current.sha256 if order.current else "")
    candidate = tonight.weights(order.candidate, private, order.at_home)
    if tonight.plan.is_pruned and statistics_in(candidate) and not order.at_home:
        measured = held_out.measure_statistics(candidate, private)
        private = replace(private, statistics=measured, statistics_for=order.candidate.sha256)
    is_against_own = order.judges and order.current_at_home
    current = (
        at_dusk.own if is_against_own else order.current and tonight.weights(order.current, at_dusk)
    )
    ours = yield from held_out.measure(candidate, private)
    theirs = simple = held_out.measure_by(tonight.dataset.baseline)
    if current:
        theirs = yield from held_out.measure(current, at_dusk)

    private = replace(private, int8_time=held_out.time_int8(candidate, private) if ours else {})
    int8 = bool(ours) and held_out.prefers_int8(candidate, private, ours[LOSS])
    notes = tonight.dataset.notes(ours) if ours else private.notes
    private = replace(
        private.at_dawn(),
        int8_for=order.candidate.sha256 if int8 else "",
        notes=notes | held_out.calibrate(candidate, private),
        own=candidate if order.judges else {},
    )
    excess, released = ours[LOSS] - theirs[LOSS] if ours else np.zeros(0), ours
    verdict = gate.verdict_on(tally_of(excess)) if order.judges else None
    if verdict and verdict not in gate.PASSING:
        released = theirs if current else {}
        if current or order.current_at_home:
            private = replace(at_dusk, own=current or {}, int8_for="")
    compared = own_losses = None
    del candidate, current  # to make room for training alone
    tonight.engine.rest()
    if released and np.isfinite(released[LOSS]).all() and not tonight.plan.fleet_only:
        compared, own_losses = Contest(tonight, order, at_dusk, released, simple).decide()
        private = replace(private, comparison=compared.model_dump(mode="json"))
    tonight.keep(order.turn, private)
    if order.judges:
        return Scored(turn=order.turn, verdict=verdict), None

    gains, news = {}, []
    if order.wants_figures and ours and brief.privacy is None:  # no noise would cover them
        news = news_of(tonight, compared, held_out.digest(), has_own=own_losses is not None)
        if own_losses is not None:
            gains = {FLEET_LOSS: ours[LOSS], OWN_LOSS: own_losses}
    if not brief.is_secure:
        tonight.place.store.note_sum([each for told in news for each in told.subjects], "")
        return Scored(
            turn=order.turn,
            metrics=tallies_of(ours),
            rival_metrics=tallies_of(theirs),
            baseline_metrics=tallies_of(simple),
            excess_loss=tally_of(excess),
            figures=tallies_of(gains) | {k: v for told in news for k, v in told.tallies.items()},
        ), None
    measures = prefixed(gate.OURS, ours) | prefixed(gate.RIVALS, theirs)
    measures |= prefixed(gate.BASELINES, simple) | ({gate.EXCESS: excess} if ours else {})
    return Scored(turn=order.turn), Secret(measures | prefixed(gate.FIGURES, gains), news)
