"""The end of a round or of the scoring under secure aggregation: three more steps.

Devices first send their masks and signatures, without weights. The method's combiner runs on those
twice: once to learn whose weights it would average, and again with their secure sums. Devices that
are too few for a sum keep their weights at home.
"""

from collections.abc import Callable, Collection, Generator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

from coordinator.records import Night
from coordinator.rules.phases.cohort import Cohort, TrainedCohort
from coordinator.rules.phases.phase import Phase, Steps, Take, just_count
from coordinator.rules.poll import Poll
from nightfleet_core.methods.combiner import Combiner, Lineup
from nightfleet_core.protocol import messages as m
from nightfleet_core.values import Arrays

Result = TypeVar("Result")


@dataclass(frozen=True)
class Ask:
    """One step of a secure sum: an order for each device, under a turn of its own."""

    turn: m.Turn
    orders: Mapping[str, m.Order]
    expected: type[m.Message]
    take: Take


@dataclass(frozen=True)
class Combined:
    """What a round's updates have become."""

    lineup: Lineup
    devices: Collection[str]  # whose training counts, at home or in a sum
    tallies: Collection[Mapping[str, m.Tally]] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)


class DoAgain(Exception):
    """A secure sum did not come out, because too many devices dropped out of it."""


# Yields what to ask, and is sent the replies.
Summing = Generator[Ask, Any, Result]


def follow_sum(
    phase: Phase, summing: Summing[Result], on_poll: Callable[[Poll], None] | None = None
) -> Steps[Result]:
    """Put a sum's questions to the devices, and do its reckoning off to the side."""
    replies: Any = None
    while isinstance(ask := (yield from phase.aside(partial(_next, summing, replies))), Ask):
        phase.night = phase.night.with_(attempt=ask.turn.attempt)
        phase.context.effects.store.append(phase.night)
        replies, poll = yield from phase.ask(ask.orders, ask.expected, quorum=1, take=ask.take)
        if on_poll is None:
            phase.note_absences(phase.absences)
        else:
            on_poll(poll)
    return ask


def _next(summing: Summing[Result], replies: Any) -> Ask | Result:
    try:
        return summing.send(replies)
    except StopIteration as finished:
        result: Result = finished.value
        return result


def secure_round(
    night: Night, combiner: Combiner, updates: Mapping[str, m.Trained]
) -> Summing[Combined]:
    previous = night.lineup
    if night.is_apart:
        return Combined(previous.with_(home=previous.home.union(updates)), updates.keys())
    cohorts: dict[frozenset[str], TrainedCohort] = {}

    def aggregate(_: Combiner, start: Arrays, replies: Mapping[str, m.Trained]) -> Arrays:
        if (devices := frozenset(replies)) not in cohorts:
            is_compressed = night.job.compress
            cohorts[devices] = TrainedCohort(
                combiner, start, replies, night.crowd_of, is_compressed
            )
        return cohorts[devices].result

    summing = replace(combiner, aggregate=aggregate)
    summing.combine(previous, updates)
    tried = {devices: each for devices, each in cohorts.items() if not each.is_too_small}
    done = (yield from add_up(tried.values(), night.turn)) if tried else []
    summed = sorted(name for each in done for name in each.members)
    failed = {name for each in tried.values() if each not in done for name in each.members}
    dropped = {name for devices in tried for name in devices} - {*summed}
    return Combined(
        _with_homes(summing.combine(previous, updates), summed, previous.home | updates.keys()),
        sorted(updates.keys() - dropped),
        [each.tallies for each in done],
        dict.fromkeys(failed, "was in a secure sum that did not come out"),
    )


def add_up(cohorts: Collection[Cohort], after: m.Turn) -> Summing[list[Cohort]]:
    """Take the cohorts through the three steps, and return those whose sums came out."""
    attempts = count(after.attempt + 1)

    def large_enough() -> list[Cohort]:
        if not (found := [cohort for cohort in cohorts if not cohort.is_too_small]):
            raise DoAgain
        return found

    def ask(
        expected: type[m.Message],
        orders_of: Callable[[Cohort, m.Turn], Mapping[str, m.Order]],
        take: Take = just_count,
    ) -> Ask:
        turn = after._replace(attempt=next(attempts))
        orders = (orders_of(each, turn).items() for each in large_enough())
        return Ask(turn, {name: order for some in orders for name, order in some}, expected, take)

    dealt = yield ask(m.Dealt, Cohort.deal)
    for cohort in large_enough():
        cohort.take_dealt(dealt)
    cohort_of = {name: cohort for cohort in cohorts for name in cohort.members}
    concealed = yield ask(
        m.Concealed,
        lambda cohort, turn: cohort.conceal(turn, dealt),
        lambda device, reply: cohort_of[device].add(device, reply),
    )
    for cohort in large_enough():
        if not cohort.close(concealed):
            raise DoAgain
    if not all(each.may_reveal() for each in large_enough()):
        raise DoAgain
    revealed = yield ask(m.Revealed, Cohort.reveal)

    # Once any sum is out, the round is not done again for the others.
    if not (done := [each for each in large_enough() if each.take_revealed(revealed)]):
        raise DoAgain
    return done


def _with_homes(lineup: Lineup, summed: Collection[str], trained: Collection[str]) -> Lineup:
    """A device whose model no sum has moved goes on from its own. A newcomer gets a moved one."""
    moved = dict.fromkeys(map(lineup.of, summed))
    home = frozenset(name for name in trained if lineup.of(name) not in moved)
    if moved and lineup.shared not in moved:
        lineup = lineup.with_(shared=next(iter(moved)))
    return lineup.with_(home=home)
