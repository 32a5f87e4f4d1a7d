"""The scoring: what held-out records make of the candidate, in a sum or on each device."""

import math
from collections.abc import Mapping

from coordinator.records import Night, Outcome
from coordinator.rules.phases.cohort import Cohort
from coordinator.rules.phases.phase import Phase, Step, Steps
from coordinator.rules.phases.secure_sum import DoAgain, add_up, follow_sum
from coordinator.rules.phases.trial import testers
from coordinator.rules.phases.verdict import (
    added_up,
    judge,
    judge_at_home,
    mean_metrics,
    summed_scores,
    without_extremes,
)
from nightfleet_core.day.choice import NAMES
from nightfleet_core.day.fleet_figures import KNOWN, choices_in, gain_in
from nightfleet_core.gate import PASSING
from nightfleet_core.methods.combiner import Lineup
from nightfleet_core.methods.robust import ROBUST
from nightfleet_core.plugins import find_method, find_task
from nightfleet_core.privacy.floor import FEWEST_IN_A_SUM, LEAST_CROWD, is_enough
from nightfleet_core.protocol import messages as m

# Of the steps that a device takes for the fleet, it takes this share again alone.
OWN_SHARE = 0.2

_STAND_INS = {"own": "their own model", "rule": NAMES["rule"]}


class Scoring(Phase):
    """Has the devices score the candidate against what they serve, and applies the gate."""

    @property
    def deadline(self) -> float:
        return self.job.deadline_seconds + 2 * self._own_rounds * self._round_seconds

    @property
    def _round_seconds(self) -> float:
        taken = self.now - (self.night.started_at or 0.0)
        return min(max(taken, 0) / max(1, self.night.round - 1), self.job.deadline_seconds)

    @property
    def _own_rounds(self) -> float:
        """As far as the window has room for them."""
        night, job = self.night, self.job
        if job.fleet_only or night.all_judge or len(night.devices) < 2:
            return 0.0
        drawn = min(1.0, (job.sample or math.inf) / len(night.devices))
        room = ((night.dawn or math.inf) - self.now) / max(self._round_seconds, 1e-3)
        return max(0.0, min(OWN_SHARE * drawn * (night.round - 1), room))

    def run(self) -> Steps[Step]:
        night = self.night
        sharing = (name for name in night.devices if name not in night.lineup.home)
        if self.job.is_secure and (night.is_apart or not is_enough(map(night.crowd_of, sharing))):
            self.night = night = night.with_(all_judge=True)
        exchanges = find_method(self.job.method).exchanges and not night.is_apart
        orders = {name: self._order_for(name) for name in night.devices}
        scores, poll = yield from self.ask(
            orders, m.Scored, exchanges=exchanges, take=self._flaw_in
        )
        is_short = len(scores) < self.quorum
        if is_short and self.has_crash and self.redo():
            return Step("again", night)
        self.note_absences(self.absences)
        if is_short and self.exchange and self.exchange.dropped and self.redo():
            return Step("again", self.night)
        if is_short:
            return self.too_few("The scoring", poll)

        summed = None
        hidden = {name: each for name, each in scores.items() if each.keys and each.tallied}
        if hidden and self.job.is_secure:
            cohort = Cohort(hidden, night.crowd_of, self.context.blobs)
            if cohort.is_too_small:
                return Step("again", self.night.with_(all_judge=True))
            try:
                yield from follow_sum(self, add_up([cohort], night.turn))
            except DoAgain:
                self.redo()  # a second sum may still come out, and verdicts need none
                return Step("again", self.night.with_(all_judge=self.redos > 1))
            summed = summed_scores(night.turn, cohort.tallies)
        night, outcome = conclude(self.night, scores, summed)
        if outcome != "released":
            return Step("rejected", night, night.reason)
        return Step("done", night.with_(testers=testers(night, scores, self.context.presence)))

    def _flaw_in(self, device: str, reply: m.Scored) -> str | bool:
        if not self.job.is_secure:
            return not reply.excess_loss.is_possible and "sent scores that no records can have"
        if self.night.all_judge or device in self.night.lineup.home:
            return not reply.verdict and "sent no verdict"
        return not reply.keys and "sent no keys for the secure sum"

    def _order_for(self, device: str) -> m.Score:
        night = self.night
        weights = night.weights_of(device)
        served, at_home = night.base.lineup if night.base else Lineup(), device in night.lineup.home
        return m.Score(
            turn=night.turn,
            kit=night.kit,
            candidate=weights,
            current=None if served.of(device) == night.untrained else served.of(device),
            ratio=night.ratios.get(device, 0.0),
            at_home=at_home,
            current_at_home=device in served.home,
            judges=at_home or night.all_judge,
            own_rounds=0.0 if at_home or device in night.late else self._own_rounds,
            wants_figures=True,
            patches=night.patches_to(weights),
            features_seconds=self.features_seconds,
        )


def conclude(
    night: Night, replies: Mapping[str, m.Scored], summed: m.Scored | None = None
) -> tuple[Night, Outcome]:
    """Under secure aggregation the replies hold at most a verdict, and all else is `summed`."""
    baseline = "the task's simple baseline"
    rival = f"release {night.base.number}" if night.base else baseline
    shared_rival = rival if night.base and night.base.lineup.shared else baseline
    told = {name: each.verdict for name, each in replies.items() if each.verdict}
    verdicts = {k: v for k, v in told.items() if night.all_judge or k in night.lineup.home}
    shown = {} if night.job.is_secure else replies
    scores = [summed] if summed else list(shown.values())
    outcome: Outcome = "held"
    reasons = []
    if scores:
        is_robust = night.job.aggregation in ROBUST
        outcome, reason = judge(without_extremes(scores) if is_robust else scores, shared_rival)
        reasons.append(reason)
        figures = added_up(score.figures for score in scores)
        night = night.with_(
            by_round=night.by_round | {night.round - 1: mean_metrics(s.metrics for s in scores)},
            rival_metrics=mean_metrics(score.rival_metrics for score in scores),
            baseline_metrics=mean_metrics(score.baseline_metrics for score in scores),
            by_device={name: mean_metrics([each.metrics]) for name, each in shown.items()},
            baseline_by_device={k: mean_metrics([v.baseline_metrics]) for k, v in shown.items()},
            figures={name: figures[name] for name in KNOWN if name in figures},
            alone_by_device={k: its[0] for k, v in shown.items() if (its := gain_in(v.figures))},
        )
    if verdicts:
        at_home, reason = judge_at_home(verdicts.values(), rival)
        outcome = outcome if scores else at_home
        reasons += [_why_at_home(night, len(verdicts)), reason]
    if outcome == "released":
        night = night.with_(lineup=lineup_at_dawn(night, verdicts, bool(scores)))
        reasons += [
            f"On {count:,} of the devices, {words} is still better."
            for model, count in choices_in(night.figures).items()
            if count and (words := _STAND_INS.get(model))
        ]
    return night.with_(reason=" ".join(reasons)), outcome


def floor_in_words(task: str) -> str:
    crowd = find_task(task).crowd_of
    more = f", and {LEAST_CROWD} {crowd} besides the largest one's" if crowd else ""
    return f"a secure sum needs {FEWEST_IN_A_SUM} devices that share a model{more}"


def _why_at_home(night: Night, devices: int) -> str:
    who = "1 device kept its" if devices == 1 else f"{devices:,} devices kept their"
    if find_method(night.job.method).stays_home:
        return f"{who} weights at home."
    return f"{who} weights at home, since {floor_in_words(night.job.task)}."


def lineup_at_dawn(night: Night, verdicts: Mapping[str, m.Verdict], is_summed: bool) -> Lineup:
    """Nobody is given weights that no gate has passed, in a sum of scores or on that device."""
    before, lineup = night.base.lineup if night.base else Lineup(), night.lineup
    home = {name for name, each in verdicts.items() if each in PASSING or before.of(name)}
    home |= before.home & lineup.home if is_summed else before.home
    if is_summed:
        unmoved = lineup.home - home
        lineup = lineup.with_(own={k: v for k, v in lineup.own.items() if k not in unmoved})
    else:
        lineup = lineup.with_(shared=before.shared, own=before.own)
    # An order names some weights, and a device that is at home takes their shapes from them.
    shapes = {name: night.untrained for name in home if lineup.of(name) is None}
    return lineup.with_(own=lineup.own | shapes, home=frozenset(home))
