"""What a device adds to a night's scores: its scorecard, and which model it serves.

Each is given to one sum only, so that no two sums can be subtracted.
"""

from dataclasses import dataclass

from edge_agent.serving.releases import now_for
from edge_agent.training.tonight import Tonight
from nightfleet_core.day.choice import Comparison
from nightfleet_core.day.fleet_figures import (
    OWN_TRAINING,
    Tallies,
    tallies_of_choice,
    tallies_of_days,
)
from nightfleet_core.day.scores import total_of
from nightfleet_core.protocol.messages import Tally


@dataclass(frozen=True)
class Told:
    """Tallies that go into a sum together or not at all."""

    tallies: Tallies
    subjects: list[str]  # by which the device remembers that it has given them
    is_declared: bool = True  # else it joins others' sum unannounced, and counts for no floor


def news_of(
    tonight: Tonight, compared: Comparison | None, held_out: str, *, has_own: bool
) -> list[Told]:
    """`held_out` names the records on which the models were compared."""
    store, brief, news = tonight.place.store, tonight.plan.brief, []

    def is_new(subject: str) -> bool:
        return not brief.is_secure or store.first_members_for(subject) is None

    if compared is not None and is_new(subject := f"choice {brief.task} {held_out}"):
        fallback = store.fallback(brief.job, tonight.plan.base)
        has_left = fallback is not None and "fleet" in fallback.left
        news.append(Told(tallies_of_choice(compared, has_left), [subject]))
    # Steps that did harm on the held-out records do not count, so this too tells of them.
    if compared and has_own and is_new(subject := f"own training {brief.task} {held_out}"):
        news.append(Told({OWN_TRAINING: Tally(count=1, total=compared.own_training)}, [subject]))
    today = now_for(brief, tonight.task).date()
    days = [
        (subject, each.score)
        for each in tonight.place.recent_scores(tonight.task)
        if each.maker.job == brief.job and each.date < today
        if store.first_members_for(subject := f"scorecard {brief.task} {each.date}") is None
    ]
    # That a few residents have a day to tell of would show that they were not away. So their
    # device declares none, and is always among those that the sum counts.
    if days or (tonight.few is not None and brief.is_secure):
        tallies = tallies_of_days(total_of(score for _, score in days))
        news.append(Told(tallies, [subject for subject, _ in days], tonight.few is None))
    return news
