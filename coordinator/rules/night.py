"""One night: survey, compiling, rounds of training, scoring, and then its outcome.

The night is stored whenever a phase opens. A coordinator that restarts opens that phase again
under a new attempt, so no reply to the old one can be counted.
"""

from collections.abc import Mapping
from typing import TypeVar

from coordinator.records import Night
from coordinator.rules import orders, survey
from coordinator.rules.absences import describe_absences
from coordinator.rules.effects import Effects
from coordinator.rules.exchange import Exchange
from coordinator.rules.link_budget import link_budget, profiles_of
from coordinator.rules.poll import Poll, quorum_of
from coordinator.rules.presence import SILENT_AFTER, Presence
from coordinator.rules.releases import Releases
from coordinator.rules.verdict import judge, mean_metrics
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.update import flaw_in_update
from nightfleet_core.models.graphs import Compiled
from nightfleet_core.models.weights import unpack
from nightfleet_core.plugins import find_method, make_task
from nightfleet_core.protocol.messages import Declined, Offered, Part, Plan, Reply, Scored, Trained
from nightfleet_core.storage.blobs import Blobs

SURVEY_SECONDS = 90.0
COMPILE_SECONDS = 1800.0
MAX_REDOS = 3  # of one round whose exchanges lost their quorum

_EXPECTED = {"survey": Offered, "training": Trained, "scoring": Scored}
Expected = TypeVar("Expected", Offered, Trained, Scored)


class NightRules:
    """A `Refusal` from any of these fails the night, with that reason."""

    def __init__(
        self, night: Night, presence: Presence, releases: Releases, blobs: Blobs, effects: Effects
    ) -> None:
        self.night = night
        self._job = night.job
        self._task = make_task(night.job.task, night.job.settings)
        self._method = find_method(night.job.method)
        self._presence = presence
        self._releases = releases
        self._blobs = blobs
        self._effects = effects
        self._opened_at = 0.0
        self._poll: Poll | None = None
        self._exchange: Exchange | None = None
        self._redos = 0

    @property
    def awaited(self) -> list[str]:
        return list(self._poll.awaited) if self._poll else []

    def start(self, now: float) -> None:
        """Begin a night that waited, or go on with one that a restart cut short."""
        night = self.night
        if night.dawn is None:
            night = night.with_(dawn=now + 60 * self._job.window_minutes)
        if night.is_past_dawn(now):
            if not night.took_part:
                raise Refusal("The night's window had ended before it could train.")
            night = night.with_(state="scoring")
        if night.state != "waiting":
            self._reopen(night, now)
            return
        asked = survey.worth_asking(self._presence.devices.values(), self._job.task)
        if not asked:
            raise Refusal(
                "No device has joined, or none that holds records for the task. "
                "Invite one: nightfleet coordinator invite NAME"
            )
        brief = orders.brief(self._job, self._task)
        night = night.with_(state="survey", brief=brief, devices=asked, eligible=len(asked))
        # Idle devices speak seldom, so their silence means nothing yet.
        self._open(night, now, grace=SILENT_AFTER)

    def receive(self, device: str, message: Reply | Part, now: float) -> None:
        if self._poll is None or message.turn != self.night.turn:
            return
        if isinstance(message, Part):
            if self._exchange is not None:
                self._exchange.receive(device, message, now)
            return
        if device not in self._poll.awaited:
            return
        if flaw := self._flaw_in(message, device):
            self._poll.excuse(device, flaw)
        else:
            self._poll.accept(device, message)
        if self.night.state == "survey" and isinstance(message, Declined) and message.lacks_records:
            self.night = self.night.with_(eligible=self.night.eligible - 1)
        if self._exchange is not None:
            self._exchange.leave(device)

    def remind(self, device: str) -> None:
        if self._poll is not None:
            self._poll.remind(device)

    def compiled(self, model: Compiled, now: float) -> None:
        if self._method.exchanges and not model.layout.exchanges:
            raise Refusal(f"The model of {self._job.task} has nothing to exchange.")
        current = self._releases.current.get(self._job.name)
        night = orders.equip(self.night, model, current, self._blobs)
        self._open(night.with_(state="training", round=1, exchange_every=self._planned_pace()), now)

    def tick(self, now: float) -> None:
        if self.night.state == "compiling" and now > self._opened_at + COMPILE_SECONDS:
            raise Refusal(f"The model did not compile in {COMPILE_SECONDS / 60:.0f} minutes.")
        if (poll := self._poll) is None:
            return
        if self._exchange is not None:
            self._exchange.tick(now)
            for device, reason in self._exchange.dropped.items():
                poll.excuse(device, reason)
        if not poll.is_over(now, self._quorum):
            poll.tick(now)
            return

        absences = poll.close(now)
        self.night = self.night.with_(absences=self.night.absences | absences)
        if len(poll.replies) < self._quorum:
            self._close_without_quorum(len(poll.replies), absences, now)
        elif self.night.state == "survey":
            self._close_survey(_replies(poll, Offered), now)
        elif self.night.state == "training":
            self._close_round(_replies(poll, Trained), now)
        else:
            self._close_scoring(_replies(poll, Scored), now)

    @property
    def _quorum(self) -> int:
        return quorum_of(self.night.eligible, self._job.quorum)

    def _open(self, night: Night, now: float, grace: float = 0.0) -> None:
        """For `grace` seconds, even devices that seem to be gone are waited for."""
        self.night, self._opened_at = night, now
        self._effects.store.append(night)
        self._poll = self._exchange = None
        if night.state == "compiling" or night.is_over:
            return
        deadline = self._job.deadline_seconds
        self._poll = Poll(
            {device: orders.order_for(night, device) for device in night.devices},
            self._presence,
            self._effects,
            now,
            deadline=min(deadline, SURVEY_SECONDS) if night.state == "survey" else deadline,
            grace=grace,
        )
        if self._method.exchanges and night.state != "survey":
            self._exchange = Exchange(
                night.turn,
                night.devices,
                self._presence,
                self._effects,
                quorum=self._quorum,
                wait=self._job.exchange_wait_seconds,
                not_before=now + grace,
            )

    def _reopen(self, night: Night, now: float) -> None:
        self._open(night.with_(attempt=night.attempt + 1), now, grace=SILENT_AFTER)

    def _close_without_quorum(self, heard: int, absences: Mapping[str, str], now: float) -> None:
        night = self.night
        if self._exchange is not None and self._exchange.dropped and self._redos < MAX_REDOS:
            # Devices cannot join a round's exchanges halfway, but they can from the start.
            self._redos += 1
            self._reopen(night, now)
            return
        phase = f"Round {night.round}" if night.state == "training" else f"The {night.state}"
        reason = (
            f"{phase} had answers from {heard} of {len(night.devices)} devices and needs "
            f"{self._quorum}. {describe_absences(absences)}"
        )
        self._open(night.ended("held" if night.state == "scoring" else "failed", reason, now), now)

    def _close_survey(self, replies: dict[str, Offered], now: float) -> None:
        offers = {device: reply.offer for device, reply in replies.items()}
        current = self._releases.current.get(self._job.name)
        plan = Plan.model_validate_json(self._blobs.get(current.plan)) if current else None
        night = survey.settle(self.night, self._task, offers, self._presence.devices, plan)
        # Those that were left out offered too, so the quorum may now be out of reach.
        needed = quorum_of(night.eligible, self._job.quorum)
        if len(night.devices) < needed:
            raise Refusal(
                f"Only {len(night.devices)} devices can take part, and the night needs {needed}. "
                f"{describe_absences(night.absences)}"
            )
        self._open(night.with_(state="compiling"), now)

    def _close_round(self, updates: dict[str, Trained], now: float) -> None:
        night = self.night
        metrics = mean_metrics(update.metrics for update in updates.values())
        is_last = night.round == self._job.rounds or night.is_past_dawn(now)
        self._redos = 0
        following = night.with_(
            state="scoring" if is_last else "training",
            round=night.round + 1,
            lineup=orders.combiner_of(night, self._blobs).combine(night.lineup, updates),
            took_part=tuple(sorted({*night.took_part, *updates})),
            by_round=night.by_round | ({night.round - 1: metrics} if metrics else {}),
            exchange_every=self._measured_pace(now),
        )
        self._open(following, now)

    def _close_scoring(self, replies: dict[str, Scored], now: float) -> None:
        night, scores = self.night, list(replies.values())
        rival = f"release {night.base.number}" if night.base else "the task's simple baseline"
        night = night.ended(*judge(scores, rival), now).with_(
            by_round=night.by_round | {night.round - 1: mean_metrics(s.metrics for s in scores)},
            rival_metrics=mean_metrics(score.rival_metrics for score in scores),
        )
        if night.state == "released":
            night = night.with_(release=self._releases.make(night).number)
        self._open(night, now)

    def _flaw_in(self, reply: Reply, device: str) -> str | None:
        night = self.night
        if isinstance(reply, Declined):
            return reply.reason or "declined"
        if not isinstance(reply, _EXPECTED[night.state]):
            return "answered with the wrong kind of message"
        if not isinstance(reply, Trained):
            return None
        assert night.untrained is not None and night.layout is not None
        whole, update = unpack(self._blobs.get(night.untrained)), self._blobs.get(reply.update)
        return flaw_in_update(update, whole, night.layout, night.ratios.get(device, 0.0))

    def _planned_pace(self) -> int:
        cost = self._task.round_cost()
        profiles = profiles_of(self._presence.devices[name] for name in self.night.devices)
        if not self._method.exchanges or cost is None or not profiles:
            return 1
        return link_budget(self._job, cost, profiles).exchange_every

    def _measured_pace(self, now: float) -> int:
        """Halve the exchanges when rounds like the last would overrun the window."""
        night, cost = self.night, self._task.round_cost()
        # The first round also fetches graphs, and one that lost a device has waited for it.
        if self._exchange is None or cost is None or night.round == 1 or self._exchange.has_waited:
            return night.exchange_every
        remaining = (self._job.rounds - night.round) * (now - self._opened_at)
        if not night.is_past_dawn(now + remaining):
            return night.exchange_every
        return min(2 * night.exchange_every, cost.steps)


def _replies(poll: Poll, kind: type[Expected]) -> dict[str, Expected]:
    replies = sorted(poll.replies.items())
    return {device: reply for device, reply in replies if isinstance(reply, kind)}
