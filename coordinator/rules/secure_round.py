"""The end of a round under secure aggregation: three more steps, for each group at once.

Devices first send their masks and signatures, without weights. The method's combiner runs on those
twice: once to learn whose weights it would average, and again with their secure sums.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from coordinator.rules.cohort import Cohort
from nightfleet_core.combining.combiner import Combiner, Lineup
from nightfleet_core.errors import Refusal
from nightfleet_core.privacy.pads import FEWEST_IN_A_SUM
from nightfleet_core.protocol import messages as m
from nightfleet_core.values import Arrays

TOO_FEW = f"was among fewer than {FEWEST_IN_A_SUM} devices of its group, too few for a secure sum"


@dataclass(frozen=True)
class Ask:
    orders: Mapping[str, m.Order]
    expected: type[m.Message]


@dataclass(frozen=True)
class Summed:
    lineup: Lineup
    devices: set[str]
    left_out: dict[str, str]


class DoAgain(Exception):
    """Too many dropped out."""


# Yields what to ask, and is sent the replies.
Steps = Generator[Ask, Mapping[str, Any], Summed]


def secure_round(
    combiner: Combiner,
    lineup: Lineup,
    updates: Mapping[str, m.Trained],
    next_turn: Callable[[], m.Turn],
) -> Steps:
    cohorts: dict[frozenset[str], Cohort] = {}

    def aggregate(_: Combiner, previous: Arrays, replies: Mapping[str, m.Trained]) -> Arrays:
        if (devices := frozenset(replies)) not in cohorts:
            cohorts[devices] = Cohort(combiner, previous, replies)
        return cohorts[devices].result

    def large_enough() -> list[Cohort]:
        if not (found := [cohort for cohort in cohorts.values() if not cohort.is_too_small]):
            raise DoAgain
        return found

    def ask(
        expected: type[m.Message], orders_of: Callable[[Cohort, m.Turn], dict[str, m.Order]]
    ) -> Ask:
        turn = next_turn()
        return Ask(
            {k: v for each in large_enough() for k, v in orders_of(each, turn).items()}, expected
        )

    summing = replace(combiner, aggregate=aggregate)
    summing.combine(lineup, updates)
    if all(cohort.is_too_small for cohort in cohorts.values()):
        raise Refusal(
            f"Secure aggregation needs {FEWEST_IN_A_SUM} devices that share a model, and fewer "
            "took part. Add devices, or give the job another --aggregation."
        )

    dealt = yield ask(m.Dealt, Cohort.deal)
    for cohort in large_enough():
        cohort.take_dealt(dealt)
    concealed = yield ask(m.Concealed, lambda cohort, turn: cohort.conceal(turn, dealt))
    for cohort in large_enough():
        cohort.take_concealed(concealed)
    if any(each.lacks_shares() or each.would_expose_a_weight() for each in large_enough()):
        raise DoAgain
    revealed = yield ask(m.Revealed, Cohort.reveal)

    # Once any sum is out, a second one without some device would show that device's update.
    summed = {
        name for each in large_enough() if each.take_revealed(revealed) for name in each.members
    }
    if not summed:
        raise DoAgain
    left_out = {
        name: TOO_FEW if cohort.is_too_small else "was in a secure sum that did not come out"
        for cohort in cohorts.values()
        for name in set(cohort.members) - summed
    }
    return Summed(summing.combine(lineup, updates), summed, left_out)
