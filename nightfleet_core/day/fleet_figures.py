"""What a fleet's devices tell together of their days and their models, as tallies of a night."""

from collections.abc import Mapping

from nightfleet_core.day.choice import Comparison, Model
from nightfleet_core.day.scores import Score
from nightfleet_core.protocol.messages import Tally

Tallies = dict[str, Tally]

FLEET_LOSS, OWN_LOSS = "fleet", "alone"  # of held-out examples
# Of devices. Weighted by examples or losses, it would show those of one that joined later.
OWN_TRAINING = "had"

_DEVICES, _LEFT = "days", "left"
_STAND_INS: tuple[Model, ...] = ("own", "rule")
# A tally has room for a count and a total, so each carries two of a score's sums.
_PAIRS = {
    "error": ("values", "error"),
    "usual": ("choices", "baseline_error"),
    "said": ("right", "predicted"),
    "true": ("baseline_right", "actual"),
    "in": ("intervals", "covered"),
    "told": ("reminders", "right_reminders"),
}
KNOWN = (FLEET_LOSS, OWN_LOSS, OWN_TRAINING, _DEVICES, _LEFT, *_STAND_INS, *_PAIRS)


def tallies_of_days(score: Score) -> Tallies:
    pairs = _PAIRS.items()
    sums = {name: Tally(count=getattr(score, a), total=getattr(score, b)) for name, (a, b) in pairs}
    return sums | {_DEVICES: Tally(count=1, total=score.baseline_predicted)}


def tallies_of_choice(compared: Comparison, has_left: bool) -> Tallies:
    flags: dict[str, bool] = {name: compared.chosen == name for name in _STAND_INS}
    return {name: Tally(count=1, total=flag) for name, flag in {**flags, _LEFT: has_left}.items()}


def scorecard_in(tallies: Mapping[str, Tally]) -> tuple[Score, int] | None:
    """With the number of devices that it is of."""
    if not tallies.keys() >= {*_PAIRS, _DEVICES}:
        return None
    sums = {"baseline_predicted": tallies[_DEVICES].total}
    for name, (count, total) in _PAIRS.items():
        sums |= {count: tallies[name].count, total: tallies[name].total}
    whole = {name: round(sums[name]) for name in ("covered", "right_reminders")}
    return Score().with_(**sums | whole), tallies[_DEVICES].count


def choices_in(tallies: Mapping[str, Tally]) -> dict[Model, int]:
    """How many devices chose each model."""
    if not tallies.keys() >= {*_STAND_INS}:
        return {}
    counts = {name: round(tallies[name].total) for name in _STAND_INS}
    return {"fleet": tallies["own"].count - sum(counts.values()), **counts}


def leavers_in(tallies: Mapping[str, Tally]) -> int:
    """How many devices had left the release before the night's."""
    return round(tallies.get(_LEFT, Tally()).total)


def gain_in(tallies: Mapping[str, Tally]) -> tuple[float, float] | None:
    """By which share the fleet's loss is below that of training alone, and how far that has got."""
    ours, theirs, had = (
        tallies.get(each, Tally()) for each in (FLEET_LOSS, OWN_LOSS, OWN_TRAINING)
    )
    if not (theirs.total and had.count):
        return None
    return (theirs.total - ours.total) / abs(theirs.total), had.total / had.count
