"""One round of training: its orders, and what becomes of its updates."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import cached_property, partial

from coordinator.records import Device, Night
from coordinator.rules.link_budget import slowed_pace
from coordinator.rules.phases.checks import UpdateChecks
from coordinator.rules.phases.compiling import combiner_of, lineup_at_dusk
from coordinator.rules.phases.folding import Folding
from coordinator.rules.phases.patches import as_patches
from coordinator.rules.phases.phase import Context, Phase, Step, Steps
from coordinator.rules.phases.secure_sum import Combined, DoAgain, follow_sum, secure_round
from coordinator.rules.phases.verdict import mean_metrics
from coordinator.rules.poll import MISSED_DEADLINE, Poll, describe_absences, quorum_of
from coordinator.rules.presence import Presence
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.combiner import Combiner, Lineup
from nightfleet_core.plugins import find_method, make_task
from nightfleet_core.privacy.floor import is_enough
from nightfleet_core.protocol import messages as m
from nightfleet_core.seeds import rng_for

CURVE_POINTS = 10  # about so many rounds are scored; each costs a pass over held-out records


class Training(Phase):
    """One round: sends the weights, checks the updates, and has them combined off to the side."""

    def __init__(self, night: Night, context: Context) -> None:
        super().__init__(night, context)
        self._method = find_method(night.job.method)
        self._checks = UpdateChecks(night, context.blobs)
        # Folding may cost a second try, which a private job would pay for from its budget.
        self._may_fold = not night.job.is_secure and night.job.privacy is None
        self._unsteady: set[str] = set()  # dropped out of this round's secure sum
        self._is_equipping = False  # while devices may fetch frozen weights and compute features

    @property
    def quorum(self) -> int:
        return quorum_of(
            min(self.night.eligible, self.job.sample or self.night.eligible), self.job.quorum
        )

    @property
    def deadline(self) -> float:
        left = (self.night.dawn or math.inf) - self.now
        return min(left, max(self.job.deadline_seconds, left / 2 if self._is_equipping else 0))

    def note(self, device: str, reply: m.Reply) -> None:
        super().note(device, reply)
        if isinstance(reply, m.Trained) and reply.spent is not None:
            presence = self.context.presence
            spent = presence.devices[device].spent_with(self.job.task, reply.spent, self.now)
            presence.change(device, spent=spent)

    def run(self) -> Steps[Step]:
        if self.night.is_past_dawn(self.now):
            return self._at_dawn()
        night, fleet, opened_at = self.night, self.context.presence.devices, self.now
        exchanges = self._method.exchanges and not night.is_apart
        # A spare would take part in every exchange, so none could be left behind.
        drawn = sample(night, self.context.presence, self.now, with_spares=not exchanges)
        asked = [name for name in drawn if name in fleet and name not in self._unsteady]
        self._is_equipping = night.round == 1 and bool(night.kit and night.kit.frozen)
        combiner = combiner_of(night, self.context.blobs)
        folds = self._may_fold and combiner.needs_only_mean and combiner.aggregate is None
        folding = Folding(combiner, night.lineup, self._checks, len(asked)) if folds else None
        updates, poll = yield from self.ask(
            {name: self._order_for(fleet[name]) for name in asked},
            m.Trained,
            exchanges=exchanges,
            enough=self.job.sample,
            late=() if exchanges else night.late,
            take=partial(self._take_update, folding),
        )
        self._is_equipping = False
        is_short, is_private = len(updates) < self.quorum, self.job.privacy is not None
        # A crash must not cost the fleet its night, but a private try is paid for.
        if is_short and self.has_crash and not is_private and self.redo():
            return Step("again", night)
        self._note_missing(poll)
        if is_short:
            return self._without_quorum(poll)

        # The first round also fetches graphs, and one that lost a device has waited for it.
        is_usual = self.exchange is not None and night.round > 1 and not self.exchange.has_waited
        outliers = self._checks.outliers(updates, fleet)
        updates = {name: reply for name, reply in updates.items() if name not in outliers}
        if folding is not None and not folding.only_in_mean <= updates.keys():
            # The mean holds a device that was revoked since, or an outlier. After that, all wait.
            self._may_fold = folding.only_in_mean.isdisjoint(outliers)
            return Step("again", self.night)
        self.note_absences(outliers)
        try:
            combined = yield from self._combine(combiner, folding, updates)
        except DoAgain as cause:
            if self.redo():
                return Step("again", self.night)
            raise Refusal(
                f"The secure sum of round {night.round} did not come out: too many dropped out, "
                f"or one sent nonsense. {describe_absences(self.night.absences)}"
            ) from cause
        if not self.context.presence.devices.keys() >= {*combined.devices}:
            return Step("again", self.night)  # without the device that was revoked meanwhile
        night = yield from self.aside(partial(_after_round, self.night, combined, combiner))
        if is_usual and (cost := make_task(self.job.task, self.job.settings).round_cost()):
            cost = cost.under(night.layout) if night.layout else cost
            pace = slowed_pace(self.night, cost, self.now - opened_at, self.now)
            night = night.with_(exchange_every=pace)
        return Step("done" if night.round > self.job.rounds else "next round", night)

    def _take_update(self, folding: Folding | None, device: str, reply: m.Trained) -> str | bool:
        if isinstance(update := self._checks.read(device, reply), str):
            return update
        fleet = self.context.presence.devices
        return folding is not None and folding.take(fleet[device], reply, update)

    def _combine(
        self, combiner: Combiner, folding: Folding | None, updates: Mapping[str, m.Trained]
    ) -> Steps[Combined]:
        night = self.night
        if self.job.is_secure:
            steps = secure_round(night, combiner, updates)
            return (yield from follow_sum(self, steps, self._note_drop_outs))
        combine = folding.combine if folding else partial(combiner.combine, night.lineup)
        lineup = yield from self.aside(partial(combine, updates))
        tallies = [update.metrics for update in updates.values()]
        return Combined(lineup.with_(home=frozenset()), updates.keys(), tallies)

    def _note_missing(self, poll: Poll) -> None:
        night, absences = self.night, self.absences
        slow = {device for device, why in absences.items() if why == MISSED_DEADLINE}
        if night.is_past_dawn(self.now):  # which cut the round short, through no fault of theirs
            absences, slow = {name: absences[name] for name in absences.keys() - slow}, set()
        self.night = night.with_(late=tuple(sorted({*night.late, *slow} - {*poll.replies})))
        self.note_absences(absences)
        self.context.laggards.note(poll.seconds)

    def _note_drop_outs(self, poll: Poll) -> None:
        self._note_missing(poll)
        night, silent = self.night, self._unsteady | poll.awaited.keys()
        rest = [night.crowd_of(name) for name in night.devices if name not in silent]
        # Where the rest would have to go home, the silent get one more try.
        if (self.redos or is_enough(rest)) and len(rest) >= self.quorum:
            self._unsteady = silent

    def _without_quorum(self, poll: Poll) -> Step:
        if self.night.is_past_dawn(self.now):
            return self._at_dawn()
        if self.job.privacy is not None and self.night.took_part:
            return Step("cut short", self.night)
        # Devices cannot join a round's exchanges halfway, but they can from the start.
        if self.exchange and self.exchange.dropped and self.redo():
            return Step("again", self.night)
        return self.too_few(f"Round {self.night.round}", poll)

    def _at_dawn(self) -> Step:
        if not self.night.took_part:
            raise Refusal(f"The window ended in round 1. {describe_absences(self.night.absences)}")
        return Step("cut short", self.night)

    def _order_for(self, device: Device) -> m.Train:
        night, name, is_private = self.night, device.name, self.job.privacy is not None
        weights = night.weights_of(name)
        return m.Train(
            turn=night.turn,
            kit=night.kit,
            weights=weights,
            ratio=night.ratios.get(name, 0.0),
            untrained=night.untrained if self._method.needs_untrained else None,
            choices=night.lineup.choices,
            patches=night.patches_to(weights, *night.lineup.choices),
            # No noise covers a score, so a private job takes only the one for its gate.
            # A device at home scores nothing, and all must take the same steps in an exchange.
            score_first=not is_private
            and not (self._method.exchanges and night.lineup.home)
            and (night.round - 1) % max(1, self.job.rounds // CURVE_POINTS) == 0,
            at_home=name in night.lineup.home,
            is_afresh=self._is_afresh(name),
            clock=night.started_at or 0.0,
            spent=device.spent.get(self.job.task, ()) if is_private else (),
            exchange_every=night.exchange_every,
            features_seconds=self.features_seconds,
        )

    @cached_property
    def _at_dusk(self) -> Lineup:
        return lineup_at_dusk(self.night) if self.night.base else Lineup()

    def _is_afresh(self, device: str) -> bool:
        lineup = self._at_dusk
        return device not in lineup.home and lineup.of(device) in (None, self.night.untrained)


def sample(night: Night, presence: Presence, now: float, *, with_spares: bool) -> list[str]:
    """A round's devices. Those that seem gone or were late are drawn only to fill it up."""
    job = night.job
    if job.sample is None:
        return list(night.devices)
    size = math.ceil(round(job.sample * (1 + job.spare * with_spares), 9))
    order = rng_for(job.seed, "sample", night.name, night.round).permutation(len(night.devices))
    drawn, late = [night.devices[index] for index in order], set(night.late)
    drawn.sort(key=lambda name: (not presence.is_responsive(name, now), name in late))
    return sorted(drawn[:size])


def _after_round(night: Night, combined: Combined, combiner: Combiner) -> Night:
    lineup, metrics, patches = combined.lineup, mean_metrics(combined.tallies), night.patches
    groups = len(set(lineup.groups.values()))
    if night.job.compress:
        lineup, patches = as_patches(combiner, night.lineup, lineup)
    return night.with_(
        round=night.round + 1,
        lineup=lineup,
        patches=patches,
        absences=night.absences | dict(combined.left_out),
        groups_by_round=night.groups_by_round | ({night.round: groups} if groups else {}),
        drifted=tuple(sorted({*night.drifted, *lineup.drifted})),
        took_part=tuple(sorted({*night.took_part, *combined.devices})),
        by_round=night.by_round | ({night.round - 1: metrics} if metrics else {}),
        rounds_by_device=dict(Counter(night.rounds_by_device) + Counter(list(combined.devices))),
        heard_by_round=night.heard_by_round | {night.round: len(combined.devices)},
    )
