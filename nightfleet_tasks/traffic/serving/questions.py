"""What a device is asked by day, and what it answers."""

import datetime as dt
from datetime import datetime
from itertools import groupby

from pydantic import Field, field_validator, model_validator

from nightfleet_core.task import Answer, Question
from nightfleet_core.values import Value
from nightfleet_tasks.traffic.records.channel_kinds import are_counts, decimals_of, in_figures
from nightfleet_tasks.traffic.records.clock import MINUTE, as_time
from nightfleet_tasks.traffic.serving.influences import Influence

YEARS = range(1900, 2200)


class TrafficQuestion(Question):
    """Asks for the next steps' counts, or a whole day's."""

    station: str | None = Field(None, max_length=1000, description="one station, instead of all")
    time: datetime | None = Field(
        None, description="the first step to forecast, instead of the one after the newest reading"
    )
    date: dt.date | None = Field(
        None, description="a whole day to forecast, up to 14 days after the newest reading"
    )

    @model_validator(mode="after")
    def _asks_one_thing(self) -> "TrafficQuestion":
        if self.time and self.date:
            raise ValueError("Give either --time, for the next steps, or --date, for a whole day.")
        return self

    @field_validator("time")
    @classmethod
    def _is_local(cls, time: datetime | None) -> datetime | None:
        if time and (time.tzinfo or time.year not in YEARS):
            raise ValueError(
                f"give a time on the stations' clock, in the years {YEARS[0]} to {YEARS[-1]} and "
                "without a zone, such as 2025-03-04T08:15"
            )
        return time


class Forecast(Value):
    """One station's predicted count for one step and channel."""

    station: str
    time: datetime  # when the step starts
    minutes: int  # how long it lasts
    step: int  # from 1
    channel: str
    prediction: float
    low: float
    high: float
    closed: bool = False  # for the whole step; its numbers are then 0

    @classmethod
    def of(
        cls,
        station: str,
        start: int,
        seconds: int,
        step: int,
        channel: str,
        value: float,
        margin: float,
        is_open: bool,
    ) -> "Forecast":
        decimals = decimals_of(channel)
        value, margin = (value, margin) if is_open else (0, 0)
        return cls(
            station=station,
            time=as_time(start),
            minutes=seconds // MINUTE,
            step=step,
            channel=channel,
            prediction=round(value, decimals),
            low=round(max(value - margin, 0), decimals),
            high=round(value + margin, decimals),
            closed=not is_open,
        )


class TrafficAnswer(Answer):
    """A device's forecasts, and whether its peers helped with them."""

    date: dt.date | None = None  # of a whole day, whose steps count from its start
    interval_minutes: int  # of the first forecast; a station may keep a step of its own
    coverage: float  # the share of true counts that should lie between `low` and `high`
    alone: bool
    peers: int  # how many other devices' summaries went into it
    why_alone: str
    forecasts: list[Forecast]
    cautions: list[str]
    known_ahead: list[Influence] = []

    def in_words(self) -> str:
        what = "Counts" if are_counts({its.channel for its in self.forecasts}).all() else "Values"
        lines = [
            f"{what} per {self.interval_minutes} minutes, with the {self.coverage:.0%} interval:"
        ]
        by_step = groupby(self.forecasts, lambda each: (each.station, each.minutes, each.time))
        for (station, minutes), steps in groupby(by_step, lambda step: step[0][:2]):
            own = f", per {minutes} minutes" * (minutes != self.interval_minutes)
            lines.append(f"Station {station}{own}")
            for (*_, time), channels in steps:
                lines.append(f"  {time:%Y-%m-%d %H:%M}  {', '.join(map(_in_words, channels))}")
        lines += (each.in_words() for each in self.known_ahead)
        lines += [f"Note: {caution}" for caution in self.cautions]
        company = f"with {self.peers} other device{'s' * (self.peers != 1)}"
        how = f"alone: {self.why_alone.rstrip('.')}" if self.alone else company
        return "\n".join([*lines, f"Release {self.release}, forecast {how}."])


def _in_words(each: Forecast) -> str:
    if each.closed:
        return f"{each.channel} closed"
    value, low, high = in_figures(each.channel, each.prediction, each.low, each.high)
    return f"{each.channel} {value} ({low} to {high})"
