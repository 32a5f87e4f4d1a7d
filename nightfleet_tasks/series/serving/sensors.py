"""Each machine's score or prediction, for a home hub."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from sqlite_utils import Database

from nightfleet_core.day.outputs import Sensor
from nightfleet_core.errors import Refusal
from nightfleet_core.task import Answer
from nightfleet_core.values import Json
from nightfleet_tasks.series.records import store
from nightfleet_tasks.series.serving.answers import Reading, SeriesAnswer
from nightfleet_tasks.series.settings import SeriesSettings


def sensors(
    db: Database, settings: SeriesSettings, ask: Callable[[Json], Answer]
) -> Iterator[Sensor]:
    readings: dict[str, Reading] = {}
    with suppress(Refusal):
        told = ask({})
        assert isinstance(told, SeriesAnswer)
        readings = {each.machine: each for each in told.machines}
    what = settings.target or "score"
    for machine in store.machines(db):
        its = readings.get(machine) or Reading(machine=machine)
        state = its.prediction if settings.target else its.score
        about = its.model_dump(mode="json", exclude_none=True, exclude={"score", "prediction"})
        is_number = not settings.target or isinstance(state, float)
        yield Sensor((machine, what), f"{machine} {what}".strip(), state, is_number, about)
