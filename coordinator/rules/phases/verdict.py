"""Whether a night's candidate is released."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from coordinator.records import Metrics, Outcome
from nightfleet_core import gate
from nightfleet_core.methods.robust import TRIMMED_SHARE
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.protocol.messages import Scored, Tally, Turn, Verdict

_COMPARED: dict[Verdict, str] = {
    "better": "better than",
    "same": "as good as",
    "worse": "worse than",
}


def added_up(tallies: Iterable[Mapping[str, Tally]]) -> dict[str, Tally]:
    totals: defaultdict[str, Tally] = defaultdict(Tally)
    for by_name in tallies:
        for name, tally in by_name.items():
            totals[name] += tally
    return {
        name: Tally(count=min(its.count, 2**52), total=its.total)
        for name, its in totals.items()
        if math.isfinite(its.total)
    }


def mean_metrics(tallies: Iterable[Mapping[str, Tally]]) -> Metrics:
    """Each metric's mean over all the devices' examples."""
    totals = added_up(tallies)
    return {name: tally.total / tally.count for name, tally in totals.items() if tally.count}


def without_extremes(scores: list[Scored]) -> list[Scored]:
    """So that the few whose updates are outvoted cannot decide on the release instead."""
    known = [score for score in scores if score.excess_loss.count]
    known.sort(key=lambda score: score.excess_loss.total / score.excess_loss.count)
    cut = min(math.ceil(TRIMMED_SHARE * len(known) - 1e-9), max(0, len(known) - 1) // 2)
    return known[cut : len(known) - cut]


def judge(scores: list[Scored], rival: str) -> tuple[Outcome, str]:
    """Hold a candidate whose loss, paired example by example, is worse beyond noise."""
    excess = sum((score.excess_loss for score in scores), Tally())
    ours = mean_metrics(score.metrics for score in scores).get(LOSS)
    theirs = mean_metrics(score.rival_metrics for score in scores).get(LOSS)
    if not excess.count:
        return "held", "No device had held-out records to score the candidate on."
    if ours is None or theirs is None or (verdict := gate.verdict_on(excess)) == "unknown":
        return "held", "The candidate's held-out loss is not finite."
    if not excess.is_possible:
        return "held", "A device sent scores that no records can have."
    reason = (
        f"The candidate is {_COMPARED[verdict]} {rival}: on records that it did not train on, "
        f"its error (the loss) is {ours:.4g}, against {theirs:.4g}."
    )
    if verdict == "same":
        reason += " Chance alone can make such a gap."
    return "released" if verdict in gate.PASSING else "held", reason


def judge_at_home(verdicts: Collection[Verdict], rival: str) -> tuple[Outcome, str]:
    """A release goes out if any device's own candidate passed. The others keep what they have."""
    counts = Counter(verdicts)
    if len(verdicts) == 1 and (only := next(iter(counts))) in _COMPARED:
        reason = f"Its candidate is {_COMPARED[only]} {rival}."
    else:
        phrases = {each: f"{words} {rival}" for each, words in _COMPARED.items()}
        phrases["unknown"] = "without held-out records"
        told = [
            f"{counts[each]:,} {'is' if counts[each] == 1 else 'are'} {words}"
            for each, words in phrases.items()
            if counts[each]
        ]
        reason = f"Of their candidates, {', and '.join(told)}."
    return "released" if counts.keys() & gate.PASSING else "held", reason


def summed_scores(turn: Turn, tallies: Mapping[str, Tally]) -> Scored:
    """The scores of a secure sum, as if one device had sent them."""

    def of(prefix: str) -> dict[str, Tally]:
        found = ((name, each) for name, each in tallies.items() if name.startswith(prefix))
        return {name.removeprefix(prefix): each for name, each in found}

    return Scored.model_construct(
        turn=turn,
        metrics=of(gate.OURS),
        rival_metrics=of(gate.RIVALS),
        baseline_metrics=of(gate.BASELINES),
        figures=of(gate.FIGURES),
        excess_loss=tallies.get(gate.EXCESS, Tally()),
    )
