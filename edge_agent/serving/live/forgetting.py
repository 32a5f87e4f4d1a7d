"""After a forget, takes the household out of all that waits, and of all that was put out."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import cache

from edge_agent.home.folder import Home
from edge_agent.home.queues import Outbox, Spool
from edge_agent.home.settings import Settings
from edge_agent.serving.api import Predict
from edge_agent.serving.live.places import (
    Place,
    UsedPlaces,
    answer_to,
    places_of,
    put_answer,
    sift_events,
)
from edge_agent.serving.live.site import Site
from edge_agent.serving.shelf import Shelf, no_fleet
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.lock import is_running
from nightfleet_core.storage.owner import acting_as_owner
from nightfleet_core.task import Answer

_FAULTS = (Refusal, OSError, sqlite3.Error)
_EVENT_START = b'{"event":'


def new_answers(used: UsedPlaces, settings: Settings, predict: Predict) -> dict[Place, str]:
    """For each place that holds one. It is empty if there is none, as for that very household."""
    answers = {place: "" for place in used.all() if not place.takes_events}
    for output in settings.outputs:
        if not output.tells_events:
            answer = ""
            with suppress(*_FAULTS):
                answer = answer_to(predict, output.task, output.question).model_dump_json()
            answers |= dict.fromkeys(places_of(output, settings), answer)
    return answers


def can_reach(place: Place, settings: Settings) -> bool:
    return place.broker in (None, settings.site_broker and settings.site_broker.address)


def sift(home: Home, used: UsedPlaces, outbox: Outbox, spool: Spool) -> list[str]:
    """Sift the outbox and the files of events, and name those that could not be."""
    left = []
    with _sieve(home) as may_stay:
        for place in (each for each in used.all() if each.takes_events):
            try:
                sift_events(home.folder / place.name, may_stay)
            except _FAULTS:
                left.append(str(place))
        try:
            outbox.keep_only(may_stay)
            spool.tidy(thoroughly=True)
        except _FAULTS:
            left.append("the agent's queues")
    return left


@contextmanager
def _sieve(home: Home) -> Iterator[Callable[[bytes], bool]]:
    """An event about residents stays only if its one household is still known."""
    tasks = {task.name: task for task in home.tasks(faults={}) if task.protects}
    with ExitStack() as held:
        records = cache(lambda task: held.enter_context(home.records(tasks[task])))

        def may_stay(line: bytes) -> bool:
            try:
                event = json.loads(line) if line.startswith(_EVENT_START) else {}
            except ValueError:  # cut short by a power cut
                return False
            if event.get("task") not in tasks or event["event"] == "alarm":
                return True
            task, household = event["task"], event.get("household", "")
            holds = tasks[task].upkeep.holds
            return bool(household) and holds(records(task), household, event.get("village", ""))

        yield may_stay


def renew_from_a_command(home: Home, predict: Predict | None = None) -> list[str]:
    """It needs no running agent. Return a sentence for each place that is not renewed yet."""
    settings, used, spool = home.settings().current, UsedPlaces(home), Spool(home.folder)
    shelf = cache(lambda: Shelf(home))

    def alone(task: str, job: str | None, asked: Mapping[str, object]) -> Answer:
        return shelf().predict(task, job, asked, no_fleet)

    with suppress(OSError):
        if not is_running(home.folder):
            home.drop_leftovers()
    unsifted = sift(home, used, Outbox(home.folder), spool)
    answers = new_answers(used, settings, predict or alone)
    answers = {place: answer for place, answer in answers.items() if place.keeps_messages}
    with ExitStack() as held:
        site = None
        if settings.site_broker is not None and any(place.broker for place in answers):
            with suppress(OSError):  # such as an authority's file that is missing
                site = held.enter_context(closing(Site(home, settings.site_broker)))
                site.start()
                site.wait_until_up()
        left = [place for place, answer in answers.items() if not _put(home, place, answer, site)]
    in_use = [place for output in settings.outputs for place in places_of(output, settings)]
    used.change(in_use, drop=[place for place in answers if place not in (*left, *in_use)])
    soon = "The agent replaces it as soon as it runs and can reach it."
    yours = "The settings no longer name that broker, so clear it there yourself."
    return [
        *(f"An older message may still be in {each}. {soon}" for each in unsifted),
        *(
            f"An older answer may still be in {place}. "
            + (soon if can_reach(place, settings) else yours)
            for place in left
        ),
        *_spooled(home, spool),
    ]


def _put(home: Home, place: Place, answer: str, site: Site | None) -> bool:
    """An answer that cannot be put there still takes the older one away."""
    for text in dict.fromkeys([answer, ""]):
        with suppress(*_FAULTS), nullcontext() if place.broker else acting_as_owner(home.folder):
            put_answer(home, place, text, site)
            return True
    return False


def _spooled(home: Home, spool: Spool) -> list[str]:
    """They cannot be read before their import, which leaves the household out."""
    with suppress(*_FAULTS):
        of_residents = tuple(f"{task.name} " for task in home.tasks(faults={}) if task.protects)
        lines = spool.lines().items()
        if count := sum(size for line, size in lines if not line or line.startswith(of_residents)):
            return [
                f"Messages that wait to be imported, and may name the household: {count:,}. "
                "The agent leaves it out, and erases them, as soon as it runs and can read them."
            ]
    return []
