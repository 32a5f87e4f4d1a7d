"""Each station's next count, for a home hub."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from sqlite_utils import Database

from nightfleet_core.day.outputs import Sensor
from nightfleet_core.errors import Refusal
from nightfleet_core.task import Answer
from nightfleet_core.values import Json
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.channel_kinds import kind_of
from nightfleet_tasks.traffic.records.series import natural_order
from nightfleet_tasks.traffic.serving.questions import Forecast, TrafficAnswer


def sensors(db: Database, ask: Callable[[Json], Answer]) -> Iterator[Sensor]:
    """A station without a forecast, as when it is closed for the night, keeps its sensors."""
    nearest: dict[tuple[str, str], Forecast] = {}
    with suppress(Refusal):
        told = ask({})
        assert isinstance(told, TrafficAnswer)
        nearest = {(each.station, each.channel): each for each in reversed(told.forecasts)}
    channels = store.channels(db)
    for station in sorted(store.stations(db), key=natural_order):
        for channel in channels:
            key, name = (station, channel), f"{station} {channel} forecast"
            its = nearest.get(key)
            # A travel time of 0 would read as the quickest of all.
            if its is None or (its.closed and kind_of(channel) != "count"):
                yield Sensor(key, name, None, is_number=True)
            else:
                about = its.model_dump(mode="json", include={"time", "minutes", "low", "high"})
                yield Sensor(key, name, its.prediction, True, about)
