"""One night: survey, compiling, rounds of training, scoring, and then its outcome.

The night is stored whenever a phase opens. A coordinator that restarts opens that phase again
under a new attempt, so no reply to the old one can be counted.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

from coordinator.records import Night, Outcome
from coordinator.rules import orders
from coordinator.rules.effects import Effects
from coordinator.rules.exchange import Exchange
from coordinator.rules.link_budget import link_budget, profiles_of
from coordinator.rules.poll import Poll, quorum_of
from coordinator.rules.presence import SILENT_AFTER, Presence
from coordinator.rules.ratios import choose_ratios
from coordinator.rules.releases import Releases
from coordinator.rules.verdict import judge, mean_metrics
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.update import flaw_in_update
from nightfleet_core.models.graphs import Compiled
from nightfleet_core.models.weights import unpack
from nightfleet_core.plugins import find_method, make_task
from nightfleet_core.protocol.messages import Declined, Offered, Part, Reply, Scored, Trained
from nightfleet_core.storage.blobs import Blobs
from nightfleet_core.terms import Agreement, Terms
from nightfleet_core.workdays import look_up_calendar

SURVEY_SECONDS = 90.0
MAX_REDOS = 3  # of one round whose exchanges lost their quorum

_EXPECTED = {"survey": Offered, "training": Trained, "scoring": Scored}
Expected = TypeVar("Expected", Offered, Trained, Scored)


class NightRules:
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
        self._poll: Poll | None = None
        self._exchange: Exchange | None = None
        self._redos = 0

    @property
    def awaited(self) -> list[str]:
        return list(self._poll.awaited) if self._poll else []

    @property
    def _dawn(self) -> float:
        """No round starts after the window's end; what was learned until then is scored."""
        assert self.night.started_at is not None
        return self.night.started_at + 60 * self._job.window_minutes

    def start(self, now: float) -> None:
        if self.night.state != "waiting":
            self._open(now, attempt=self.night.attempt + 1)
            return
        self._open(
            now,
            state="survey",
            started_at=now,
            brief=orders.brief(self._job, self._task),
            devices=orders.worth_asking(self._presence.devices.values(), self._job.task),
        )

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
        if self._exchange is not None:
            self._exchange.leave(device)

    def remind(self, device: str) -> None:
        if self._poll is not None:
            self._poll.remind(device)

    def compiled(self, model: Compiled, now: float) -> None:
        if self._method.exchanges and not model.layout.exchanges:
            raise Refusal(f"The model of {self._job.task} has nothing to exchange.")
        current = self._releases.current.get(self._job.name)
        self.night = orders.equip(self.night, model, current, self._blobs)
        self._open(now, state="training", round=1, exchange_every=self._planned_pace())

    def tick(self, now: float) -> None:
        if (poll := self._poll) is None:
            return
        if self._exchange is not None:
            self._exchange.tick(now)
            for device, reason in self._exchange.dropped.items():
                poll.excuse(device, reason)
        if not poll.is_over(now, self._quorum()):
            poll.tick(now)
            return

        absences = poll.close(now)
        self._update(absences=self.night.absences | absences)
        if len(poll.replies) < self._quorum():
            self._close_without_quorum(len(poll.replies), absences, now)
        elif self.night.state == "survey":
            self._close_survey(_replies(poll, Offered), now)
        elif self.night.state == "training":
            self._close_round(_replies(poll, Trained), now - poll.opened_at, now)
        else:
            self._close_scoring(_replies(poll, Scored), now)

    def _open(self, now: float, **changes: object) -> None:
        self._update(**changes)
        self._effects.store.append(self.night)
        self._poll = self._exchange = None
        if self.night.state == "compiling" or self.night.is_over:
            return
        is_survey = self.night.state == "survey"
        deadline = self._job.deadline_seconds
        self._poll = Poll(
            {device: orders.order_for(self.night, device) for device in self.night.devices},
            self._presence,
            self._effects,
            now,
            deadline=min(deadline, SURVEY_SECONDS) if is_survey else deadline,
            # Idle devices speak seldom, and a restarted coordinator has heard nobody yet.
            grace=SILENT_AFTER if is_survey or "attempt" in changes else 0.0,
        )
        if self._method.exchanges and not is_survey:
            self._exchange = Exchange(
                self.night.turn,
                self.night.devices,
                self._presence,
                self._effects,
                quorum=self._quorum(),
                wait=self._job.exchange_wait_seconds,
                not_before=now + SILENT_AFTER if "attempt" in changes else now,
            )

    def _close_without_quorum(self, heard: int, absences: Mapping[str, str], now: float) -> None:
        if self._exchange is not None and self._exchange.dropped and self._redos < MAX_REDOS:
            # Devices cannot join a round's exchanges halfway, but they can from the start.
            self._redos += 1
            self._open(now, attempt=self.night.attempt + 1)
        elif not self.night.devices:
            self._end(
                "failed",
                "No device has joined. Invite one: nightfleet coordinator invite NAME",
                now,
            )
        else:
            phase = {"survey": "The survey", "scoring": "The scoring"}.get(
                self.night.state, f"Round {self.night.round}"
            )
            self._end(
                "held" if self.night.state == "scoring" else "failed",
                f"{phase} had answers from {heard} of {len(self.night.devices)} devices and needs "
                f"{self._quorum()}. {describe_absences(absences)}",
                now,
            )

    def _close_survey(self, replies: dict[str, Offered], now: float) -> None:
        offers = {device: reply.offer for device, reply in replies.items()}
        profiles = profiles_of(self._presence.devices[device] for device in offers)
        ratios = choose_ratios(self._job, offers, profiles)
        able = {device: offers[device] for device in offers if device not in ratios.left_out}
        agreement = self._task.agree(able) if able else Agreement()
        left_out = ratios.left_out | agreement.left_out
        self._update(absences=self.night.absences | left_out, ratios=ratios.by_device)
        if not (taken := {device: able[device] for device in able if device not in left_out}):
            raise Refusal(f"No device can take part. {describe_absences(left_out)}")
        calendar = look_up_calendar(
            self._task.settings.country,
            min(offer.first for offer in taken.values()),
            max(offer.last for offer in taken.values()),
        )
        terms = Terms(seed=self._job.seed, calendar=calendar, details=agreement.details)
        blueprint = self._task.blueprint(terms)
        self._open(now, state="compiling", devices=tuple(taken), terms=terms, blueprint=blueprint)

    def _close_round(self, updates: dict[str, Trained], seconds: float, now: float) -> None:
        night = self.night
        metrics = mean_metrics(update.metrics for update in updates.values())
        self._redos = 0
        self._open(
            now,
            state="training" if night.round < self._job.rounds and now < self._dawn else "scoring",
            round=night.round + 1,
            lineup=orders.combiner_of(night, self._blobs).combine(night.lineup, updates),
            took_part=tuple(sorted({*night.took_part, *updates})),
            by_round=night.by_round | ({night.round - 1: metrics} if metrics else {}),
            exchange_every=self._measured_pace(seconds, now),
        )

    def _close_scoring(self, replies: dict[str, Scored], now: float) -> None:
        night, scores = self.night, list(replies.values())
        metrics = mean_metrics(score.metrics for score in scores)
        self._update(
            by_round=night.by_round | {night.round - 1: metrics},
            rival_metrics=mean_metrics(score.rival_metrics for score in scores),
        )
        rival = f"release {night.base.number}" if night.base else "the task's simple baseline"
        outcome, reason = judge(scores, rival)
        if outcome == "released":
            self._update(ended_at=now)
            self._update(release=self._releases.make(self.night).number)
        self._end(outcome, reason, now)

    def _end(self, outcome: Outcome, reason: str, now: float) -> None:
        self._open(now, state=outcome, reason=reason, ended_at=now)

    def _update(self, **changes: object) -> None:
        self.night = self.night.model_copy(update=changes)

    def _quorum(self) -> int:
        devices = len(self.night.devices)
        if self.night.state == "survey" and self._poll is not None:
            devices -= len(self._poll.excused)  # such as those that hold another task's records
        return quorum_of(devices, self._job.quorum)

    def _flaw_in(self, reply: Reply, device: str) -> str | None:
        if isinstance(reply, Declined):
            return reply.reason or "declined"
        if not isinstance(reply, _EXPECTED[self.night.state]):
            return "answered with the wrong kind of message"
        if not isinstance(reply, Trained):
            return None
        night = self.night
        assert night.untrained is not None and night.layout is not None
        whole, update = unpack(self._blobs.get(night.untrained)), self._blobs.get(reply.update)
        return flaw_in_update(update, whole, night.layout, night.ratios.get(device, 0.0))

    def _planned_pace(self) -> int:
        cost = self._task.round_cost()
        profiles = profiles_of(self._presence.devices[name] for name in self.night.devices)
        if not self._method.exchanges or cost is None or not profiles:
            return 1
        return link_budget(self._job, cost, profiles).exchange_every

    def _measured_pace(self, round_seconds: float, now: float) -> int:
        """Halve the exchanges when rounds like the last would overrun the window."""
        night, cost = self.night, self._task.round_cost()
        # The first round also fetches graphs, and one that lost a device has waited for it.
        if self._exchange is None or cost is None or night.round == 1 or self._exchange.has_waited:
            return night.exchange_every
        if now + (self._job.rounds - night.round) * round_seconds <= self._dawn:
            return night.exchange_every
        return min(2 * night.exchange_every, cost.steps)


def describe_absences(absences: Mapping[str, str]) -> str:
    """A few sentences, however many devices there are."""
    by_reason = defaultdict(list)
    for device, reason in sorted(absences.items()):
        by_reason[reason.rstrip(".")].append(device)
    sentences = [f"{_some_of(names)}: {reason}." for reason, names in list(by_reason.items())[:5]]
    if len(by_reason) > 5:
        sentences.append("`nightfleet coordinator status` names the others.")
    return " ".join(sentences)


def _some_of(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _replies(poll: Poll, kind: type[Expected]) -> dict[str, Expected]:
    replies = sorted(poll.replies.items())
    return {device: reply for device, reply in replies if isinstance(reply, kind)}
