"""Which model a device serves of a release, and why: the fleet's, its own or the simple rule."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.served import Rule
from nightfleet_core.protocol.messages import Plan, Serve
from nightfleet_core.values import Arrays, Json, Value

Model = Literal["fleet", "own", "rule", "previous"]

NAMES: dict[Model, str] = {
    "fleet": "the fleet's model",
    "own": "its own model",
    "rule": "the simple rule",
    "previous": "its previous release",
}


class Comparison(Value):
    """How the models did on one night's held-out records. It stays on its device."""

    night: int
    released: Model  # the one that the release names, which is "own" on a device at home
    chosen: Model
    losses: dict[Model, float] = {}
    noise: dict[Model, float] = {}  # in each one's gap to the released; missing if it is unknown
    own_night: int | None = None  # under which the model that it trained alone is stored
    own_training: float = 0.0  # that this model has had so far, in first nights of the fleet
    rule_error: float | None = None  # in the task's own units, if it measures `mae`
    rule_notes: Json = {}
    rule_outputs: Json = {}  # of a rule that always answers the same

    @classmethod
    def of(cls, kept: Json) -> "Comparison | None":
        return cls.model_validate(kept) if kept else None

    def gain_over(self, rival: Model) -> float | None:
        """By which share the released model's loss is lower than that one's."""
        theirs = self.losses.get(rival)
        return (theirs - self.losses[self.released]) / abs(theirs) if theirs else None

    def is_beyond_noise(self, rival: Model) -> bool:
        gap = abs(self.losses[rival] - self.losses[self.released])
        return rival in self.noise and gap > self.noise[rival]

    def in_words(self) -> str:
        rivals = [each for each in self.losses if each != self.released]
        if not rivals:
            return "It had no held-out records to compare models on."
        listed = ", ".join(f"{NAMES[name]} {loss:.4g}" for name, loss in self.losses.items())
        if self.released == "own" and self.chosen == "rule":
            verdict = "the simple rule is better than its own model, and it has no fleet's model"
        elif self.chosen != self.released:
            verdict = f"{NAMES[self.chosen]} is better than {NAMES[self.released]} beyond noise"
        elif any((self.gain_over(each) or 0) < 0 and self.is_beyond_noise(each) for each in rivals):
            verdict = "the simple rule is better, but this task cannot serve it"
        elif self.released == "own":
            verdict = "nothing that it can serve is better than its own model"
        else:
            verdict = "nothing is better than the fleet's model beyond noise"
        return f"On this device's held-out records {verdict}. The losses: {listed}."

    def gain_in_words(self) -> str | None:
        if self.released != "fleet" or (gain := self.gain_over("own")) is None:
            return None
        noise = "beyond" if self.is_beyond_noise("own") else "within"
        found = f"Over training alone, the fleet's model gains {gain:+.1%}, which is {noise} noise."
        return f"{found} {catching_up(self.own_training)}".strip()

    def figures(self) -> Json:
        return {
            "losses": self.losses,
            "noise": self.noise,
            "gain_over_alone": self.gain_over("own") if self.released == "fleet" else None,
            "own_training": self.own_training,
        }


def valid_under(plan: Plan, private: PrivateState) -> PrivateState:
    """Without a comparison that the plan rules out, or that was of the job's earlier model."""
    is_stale = private.comparison.get("night", 0) < plan.first_night
    return replace(private, comparison={}) if plan.fleet_only or is_stale else private


def constant_rule(outputs: Json) -> Rule | None:
    """Gives every example these outputs, if there are any."""

    def rule(inputs: Arrays) -> Arrays:
        size = len(next(iter(inputs.values())))
        return {name: np.array([each] * size, np.float32) for name, each in outputs.items()}

    return rule if outputs else None


def catching_up(own_training: float) -> str:
    if round(own_training, 2) >= 1:
        return ""
    return (
        f"Training alone has had only {own_training:.0%} of a first night's steps so far, so the "
        "gain may be overstated."
    )


class Fallback(Value):
    """What a device serves since a release did badly by day. It ends with that release."""

    model: Model
    left: tuple[Model, ...]  # those that did badly, the first one first
    why: str


class Choice(NamedTuple):
    """The model that a device serves, with its reason in words."""

    model: Model
    why: str


def choice_of(order: Serve, compared: Comparison | None, fallback: Fallback | None) -> Choice:
    released: Model = "own" if order.at_home else "fleet"
    if fallback is not None:
        return Choice(fallback.model, fallback.why)
    if compared is not None and compared.night == order.night:
        stands_in = compared.chosen != compared.released
        return Choice(compared.chosen if stands_in else released, compared.in_words())
    if compared is not None and compared.chosen != compared.released:
        missed = "It missed this release's scoring, so its earlier choice stands."
        return Choice(compared.chosen, f"{missed} {compared.in_words()}")
    return Choice(released, "It has not compared this release with another model.")
