"""One night: survey, compiling, rounds of training, scoring, a trial, and then its outcome.

The night is stored whenever a phase opens. A coordinator that restarts opens that phase again
under a new attempt, so no reply to the old one can be counted.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from coordinator.records import Night, Outcome
from coordinator.rules import orders, sampling, survey
from coordinator.rules.absences import describe_absences
from coordinator.rules.cohort import Cohort
from coordinator.rules.conclusion import conclude
from coordinator.rules.effects import Effects
from coordinator.rules.laggards import Laggards
from coordinator.rules.link_budget import link_budget, profiles_of, slowed_pace
from coordinator.rules.patches import as_patches
from coordinator.rules.phase import Phase, quorum_for
from coordinator.rules.poll import MISSED_DEADLINE
from coordinator.rules.presence import Presence
from coordinator.rules.releases import Releases
from coordinator.rules.secure_round import Combined, DoAgain, Steps, add_up, secure_round
from coordinator.rules.verdict import mean_metrics, summed_scores, trial_failure
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Compiled
from nightfleet_core.plugins import find_method, make_task
from nightfleet_core.privacy.floor import is_enough
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import Blobs

COMPILE_SECONDS = 1800.0
MAX_REDOS = 3  # of one round whose exchanges or secure sum lost too many devices, or of a crash


@dataclass(frozen=True)
class _Summing:
    steps: Steps[Any]
    then: Callable[[Any, float], None]  # takes their result, and the time


class NightRules:
    """A `Refusal` from any of these fails the night, with that reason."""

    def __init__(
        self, night: Night, presence: Presence, releases: Releases, blobs: Blobs, effects: Effects
    ) -> None:
        self.night = night
        self.phase: Phase | None = None
        self._job = night.job
        self._task = make_task(night.job.task, night.job.settings)
        self._method = find_method(night.job.method)
        self._presence = presence
        self._releases = releases
        self._blobs = blobs
        self._effects = effects
        self._laggards = Laggards(presence)
        self._opened_at = 0.0
        self._redos = 0
        self._is_resumed = False  # then uploads from before the restart may yet be finished
        self._unsteady: set[str] = set()  # dropped out of this round's secure sum
        self._summing: _Summing | None = None

    @property
    def awaited(self) -> list[str]:
        return list(self.phase.poll.awaited) if self.phase else []

    @property
    def holds_updates(self) -> bool:
        return bool(self._is_resumed or self._summing or (self.phase and self.phase.poll.replies))

    def start(self, now: float) -> None:
        """Begin a night that waited, or go on with one that a restart cut short."""
        night = self.night
        if night.dawn is None:
            night = night.with_(dawn=now + 60 * self._job.window_minutes)
        if night.is_past_dawn(now) and not night.took_part:
            raise Refusal(
                "Its window had ended before it could train: the coordinator was not running, "
                "or another night took the time."
            )
        if night.state != "waiting":
            self._is_resumed = night.state == "training"
            self._reopen(night, now)
            return
        asked = survey.worth_asking(self._presence.devices.values(), self._job)
        if not asked:
            raise Refusal(
                f"No device has joined, or none that {'has the tags and ' * bool(self._job.tags)}"
                "holds records for the task. Invite one: nightfleet coordinator invite NAME"
            )
        brief = orders.brief(self._job, self._task)
        night = night.with_(brief=brief, devices=asked, eligible=len(asked), started_at=now)
        # Idle devices speak seldom, so their silence means nothing yet.
        self._open(night.with_(state="survey"), now, grace=self._presence.silent_after)

    def receive(self, device: str, message: m.Reply | m.Part, now: float) -> None:
        if self.phase is None or not self.phase.receive(device, message, now):
            return
        if self.night.state == "survey" and getattr(message, "lacks_records", False):
            self.night = self.night.with_(eligible=self.night.eligible - 1)
        if isinstance(message, m.Trained) and message.spent is not None:
            spent = self._presence.devices[device].spent_with(self._job.task, message.spent, now)
            self._presence.change(device, spent=spent)

    def compiled(self, model: Compiled, now: float) -> None:
        if self._method.exchanges and not model.layout.exchanges:
            raise Refusal(f"The model of {self._job.task} has nothing to exchange.")
        current = self._releases.current.get(self._job.name)
        night = orders.equip(self.night, model, current, self._blobs)
        self._open(night.with_(state="training", round=1, exchange_every=self._planned_pace()), now)

    def tick(self, now: float) -> None:
        if self.night.state == "compiling" and now > self._opened_at + COMPILE_SECONDS:
            raise Refusal(f"The model did not compile in {COMPILE_SECONDS / 60:.0f} minutes.")
        if (phase := self.phase) is None or not phase.tick(
            now, 1 if self._summing else quorum_for(self.night)
        ):
            return
        self._is_resumed = False
        absences = phase.close(now)
        if self._is_worth_another_try(phase):
            self._redos += 1
            self._reopen(self.night, now)
            return
        self._note_absences(phase, absences, now)
        if self.night.state == "trial":
            self._close_trial(phase, absences, now)
        elif self._summing is not None:
            silent = self._unsteady | phase.poll.awaited.keys()
            rest = [self.night.crowd_of(each) for each in self.night.devices if each not in silent]
            # Where the rest would have to go home, the silent get one more try.
            if (self._redos or is_enough(rest)) and len(rest) >= quorum_for(self.night):
                self._unsteady = silent
            self._go_on_summing(phase.poll.replies, now)
        elif len(phase.poll.replies) < quorum_for(self.night):
            self._close_without_quorum(phase, absences, now)
        elif self.night.state == "survey":
            self._close_survey(phase.replies(m.Offered), now)
        elif self.night.state == "training":
            self._close_round(phase, now)
        else:
            self._close_scoring(phase.replies(m.Scored), now)

    def _is_worth_another_try(self, phase: Phase) -> bool:
        """A crash costs its device one round. It must not cost the fleet its night."""
        if not phase.has_crash or self._summing is not None or self._redos >= MAX_REDOS:
            return False
        is_short = len(phase.poll.replies) < quorum_for(self.night)
        if self.night.state == "training":
            return is_short and self._job.privacy is None  # a private try is paid for
        return is_short or self.night.state == "trial"

    def _open(self, night: Night, now: float, grace: float = 0.0) -> None:
        if night.state == "training" and night.is_past_dawn(now):
            if not night.took_part:
                raise Refusal(f"The window ended in round 1. {describe_absences(night.absences)}")
            night = night.with_(state="scoring")
        if night.state != "training":
            self._unsteady = set()
        if night.state == "scoring" and self._job.is_secure:
            sharing = (each for each in night.devices if each not in night.lineup.home)
            has_no_sum = night.is_apart or not is_enough(map(night.crowd_of, sharing))
            night = night.with_(all_judge=night.all_judge or has_no_sum)
        self.night, self._opened_at, self.phase, self._summing = night, now, None, None
        self._effects.store.append(night)
        if night.state != "compiling" and not night.is_over:
            self.phase = Phase(
                night,
                self._presence,
                self._blobs,
                self._effects,
                now,
                grace,
                barred=self._unsteady,
            )

    def _reopen(self, night: Night, now: float) -> None:
        if night.state == "survey":  # those without records will say so again
            night = night.with_(eligible=len(night.devices))
        self._open(night.with_(attempt=night.attempt + 1), now, grace=self._presence.silent_after)

    def _end(self, night: Night, outcome: Outcome, reason: str, now: float) -> None:
        night = night.ended(outcome, reason, now)
        if outcome == "released":
            release = self._releases.make(night, self._presence.devices.values())
            night = night.with_(release=release.number)
        self._laggards.settle(night)
        self._open(night, now)

    def _note_absences(self, phase: Phase, absences: Mapping[str, str], now: float) -> None:
        night = self.night
        if night.state == "survey":
            silent = map(self._presence.devices.get, phase.poll.awaited)
            gone = sum(survey.is_long_gone(device, now) for device in silent)
            night = night.with_(eligible=night.eligible - gone)
        elif night.state == "training":
            slow = {device for device, why in absences.items() if why == MISSED_DEADLINE}
            if night.is_past_dawn(now):  # which cut the round short, through no fault of theirs
                absences = {device: absences[device] for device in absences.keys() - slow}
                slow = set()
            night = night.with_(late=tuple(sorted({*night.late, *slow} - {*phase.poll.replies})))
            self._laggards.note(phase.poll.seconds)
        self.night = night.with_(absences=night.absences | dict(absences))

    def _close_without_quorum(self, phase: Phase, absences: Mapping[str, str], now: float) -> None:
        night = self.night
        if night.state == "training" and night.is_past_dawn(now):
            self._reopen(night, now)  # to score what the earlier rounds learned
        elif night.state == "training" and self._job.privacy is not None and night.took_part:
            self._reopen(night.with_(state="scoring"), now)  # which has been paid for
        elif phase.exchange is not None and phase.exchange.dropped and self._redos < MAX_REDOS:
            # Devices cannot join a round's exchanges halfway, but they can from the start.
            self._redos += 1
            self._reopen(night, now)
        else:
            name = f"Round {night.round}" if night.state == "training" else f"The {night.state}"
            reason = (
                f"{name} had answers from {len(phase.poll.replies)} of {len(phase.asked)} devices "
                f"and needs {quorum_for(night)}. {describe_absences(absences)}"
            )
            self._end(night, "held" if night.state == "scoring" else "failed", reason, now)

    def _close_survey(self, replies: dict[str, m.Offered], now: float) -> None:
        fleet = self._presence.devices
        offers = {device: reply.offer for device, reply in replies.items() if device in fleet}
        current, plan = self._releases.current.get(self._job.name), None
        if current is not None and self._blobs.is_sound(current.plan):
            plan = m.Plan.model_validate_json(self._blobs.get(current.plan))
        night = survey.settle(self.night, self._task, offers, fleet, plan)
        # Those that were left out offered too, so the quorum may now be out of reach.
        if len(night.devices) < (needed := quorum_for(night)):
            raise Refusal(
                f"Only {len(night.devices)} devices can take part, and the night needs {needed}. "
                f"{describe_absences(night.absences)}"
            )
        self._open(night.with_(state="compiling"), now)

    def _close_round(self, phase: Phase, now: float) -> None:
        night, updates = self.night, phase.replies(m.Trained)
        outliers = phase.checks.outliers(updates, self._presence.devices)
        updates = {device: reply for device, reply in updates.items() if device not in outliers}
        self.night = night.with_(absences=night.absences | outliers)
        combiner = orders.combiner_of(night, self._blobs)
        if self._job.is_secure:
            steps = secure_round(night, combiner, updates, self._next_turn)
            self._summing = _Summing(steps, partial(self._open_next_round, phase))
            self._go_on_summing(None, now)
        else:
            lineup = combiner.combine(night.lineup, updates).with_(home=frozenset())
            tallies = [update.metrics for update in updates.values()]
            self._open_next_round(phase, Combined(lineup, updates.keys(), tallies), now)

    def _next_turn(self) -> m.Turn:
        self.night = self.night.with_(attempt=self.night.attempt + 1)
        self._effects.store.append(self.night)
        return self.night.turn

    def _go_on_summing(self, replies: Any, now: float) -> None:
        assert self._summing is not None
        try:
            step = self._summing.steps.send(replies)
        except StopIteration as finished:
            self._summing.then(finished.value, now)
        except DoAgain as cause:
            if self.night.state == "scoring":
                self._reopen(self.night.with_(all_judge=self._redos > 0), now)
                self._redos += 1
                return
            if self._redos == MAX_REDOS:
                raise Refusal(
                    f"The secure sum of round {self.night.round} did not come out: too many "
                    f"dropped out, or one sent nonsense. {describe_absences(self.night.absences)}"
                ) from cause
            self._redos += 1
            self._reopen(self.night, now)
        else:
            self.phase = Phase(
                self.night, self._presence, self._blobs, self._effects, now, 0, step=step
            )

    def _open_next_round(self, phase: Phase, combined: Combined, now: float) -> None:
        night = self.night.with_(absences=self.night.absences | dict(combined.left_out))
        lineup, updates, metrics = combined.lineup, combined.devices, mean_metrics(combined.tallies)
        groups = len(set(lineup.groups.values()))
        self._redos, self._unsteady = 0, set()
        if self._job.compress:
            combiner = orders.combiner_of(night, self._blobs)
            lineup, patches = as_patches(combiner, night.lineup, lineup)
            night = night.with_(patches=patches)
        following = night.with_(
            state="scoring" if night.round == self._job.rounds else "training",
            round=night.round + 1,
            lineup=lineup,
            groups_by_round=night.groups_by_round | ({night.round: groups} if groups else {}),
            drifted=tuple(sorted({*night.drifted, *lineup.drifted})),
            took_part=tuple(sorted({*night.took_part, *updates})),
            by_round=night.by_round | ({night.round - 1: metrics} if metrics else {}),
            heard_by_round=night.heard_by_round | {night.round: len(updates)},
            exchange_every=self._measured_pace(phase, now),
        )
        self._open(following, now)

    def _close_scoring(self, scores: dict[str, m.Scored], now: float) -> None:
        hidden = {name: each for name, each in scores.items() if each.keys and each.tallied}
        if not (hidden and self._job.is_secure):
            self._conclude(scores, [], now)
        elif (cohort := Cohort(hidden, self.night.crowd_of, self._blobs)).is_too_small:
            self._reopen(self.night.with_(all_judge=True), now)
        else:
            steps = add_up([cohort], self._next_turn)
            self._summing = _Summing(steps, partial(self._conclude, scores))
            self._go_on_summing(None, now)

    def _conclude(self, scores: dict[str, m.Scored], sums: list[Cohort], now: float) -> None:
        summed = summed_scores(self.night.turn, sums[0].tallies) if sums else None
        night, outcome = conclude(self.night, scores, summed)
        if outcome != "released":
            self._end(night, outcome, night.reason, now)
            return
        testers = sampling.testers(night, scores.keys() & self._presence.devices, self._presence)
        self._open(night.with_(state="trial", testers=testers, attempt=night.attempt + 1), now)

    def _close_trial(self, phase: Phase, absences: Mapping[str, str], now: float) -> None:
        passed = len(phase.poll.replies)
        # Silence says nothing against a candidate, but one device at least must vouch for it.
        failure = trial_failure(passed, phase.poll.excused if passed else absences)
        self._end(self.night, "held" if failure else "released", failure or self.night.reason, now)

    def _planned_pace(self) -> int:
        cost, fleet = self._task.round_cost(), self._presence.devices
        profiles = profiles_of(fleet[name] for name in self.night.devices if name in fleet)
        if not self._method.exchanges or cost is None or not profiles:
            return 1
        return link_budget(self._job, cost, profiles).exchange_every

    def _measured_pace(self, phase: Phase, now: float) -> int:
        night, cost = self.night, self._task.round_cost()
        # The first round also fetches graphs, and one that lost a device has waited for it.
        if phase.exchange is None or cost is None or night.round == 1 or phase.exchange.has_waited:
            return night.exchange_every
        return slowed_pace(night, cost, now - self._opened_at, now)
