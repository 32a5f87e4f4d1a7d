"""One night, as a table of transitions.

A night is in one phase at a time, and a phase ends in an event. The table says what follows. A
`Refusal` from any phase, or a cancellation, leads straight to "failed".

The night is stored whenever a phase opens. A phase that opens within the same round, as it does
after a restart, has a new attempt number, so no reply to the old one can be counted.
"""

from typing import cast

from coordinator.records import Night, Outcome, State
from coordinator.rules.phases.compiling import Compiling
from coordinator.rules.phases.phase import Context, Event, Phase, Step
from coordinator.rules.phases.scoring import Scoring
from coordinator.rules.phases.survey import Survey, Waiting
from coordinator.rules.phases.training import Training
from coordinator.rules.phases.trial import Trial
from nightfleet_core.errors import Refusal

TRANSITIONS: dict[tuple[State, Event], State | Outcome] = {
    ("waiting", "done"): "survey",
    ("survey", "again"): "survey",
    ("survey", "too few"): "failed",
    ("survey", "done"): "compiling",
    ("compiling", "again"): "compiling",
    ("compiling", "done"): "training",
    ("training", "again"): "training",
    ("training", "too few"): "failed",
    ("training", "next round"): "training",
    ("training", "cut short"): "scoring",  # by dawn, or in a private night that has been paid for
    ("training", "done"): "scoring",
    ("scoring", "again"): "scoring",
    ("scoring", "too few"): "held",
    ("scoring", "rejected"): "held",
    ("scoring", "done"): "trial",
    ("trial", "again"): "trial",
    ("trial", "rejected"): "held",
    ("trial", "done"): "released",
}

PHASES: dict[str, type[Phase]] = {
    "waiting": Waiting,
    "survey": Survey,
    "compiling": Compiling,
    "training": Training,
    "scoring": Scoring,
    "trial": Trial,
}


class NightRules:
    """Takes one night through its phases, from wherever it was stored."""

    def __init__(self, night: Night, context: Context) -> None:
        self.phase = PHASES[night.state](night, context)
        self._context = context
        # After a restart, uploads from before it may yet be finished.
        self._resumed = self.phase if night.state == "training" else None

    @property
    def night(self) -> Night:
        return self.phase.night

    @property
    def holds_updates(self) -> bool:
        return not self.night.is_over and (self.phase is self._resumed or self.phase.holds_updates)

    def start(self, now: float) -> None:
        """Begin a night that waited, or go on with one that a restart cut short."""
        night = self.night
        if night.dawn is None:
            night = night.with_(dawn=now + 60 * night.job.window_minutes)
        if night.is_past_dawn(now) and not night.took_part:
            raise Refusal(
                "Its window had ended before it could train: the coordinator was not running, "
                "or another night took the time."
            )
        is_new = night.state == "waiting"
        self._follow(self.phase.open(night, now) if is_new else Step("again", night), now)

    def tick(self, now: float) -> None:
        self._follow(self.phase.tick(now), now)

    def _follow(self, step: Step | None, now: float) -> None:
        while step is not None:
            event, night, before = step.event, step.night, self.night
            state = TRANSITIONS[cast(State, before.state), event]
            if state not in PHASES:
                self._end(night.ended(cast(Outcome, state), step.reason, now))
                return
            is_repeat = night.round == before.round and (event == "again" or night.round > 0)
            night = night.with_(state=state, attempt=night.attempt + is_repeat)
            if event != "again":
                self.phase = PHASES[state](night, self._context)
            self._context.effects.store.append(night)
            # Idle devices speak seldom, and restarted ones not yet, so silence says nothing.
            is_patient = state == "survey" or event in ("again", "cut short")
            step = self.phase.open(night, now, is_patient=is_patient)

    def _end(self, night: Night) -> None:
        context = self._context
        if night.state == "released":
            release = context.releases.make(night, context.presence.devices.values())
            night = night.with_(release=release.number)
        context.laggards.settle(night)
        context.effects.store.append(night)
        self.phase.night = night
