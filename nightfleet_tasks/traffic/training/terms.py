"""How owners settle on channels, a grid and a window, from when they read and never from what."""

import math
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date
from statistics import median_high, median_low
from typing import Annotated

import numpy as np
from pydantic import Field, ValidationError

from nightfleet_core.errors import Refusal, explain
from nightfleet_core.privacy.floor import is_enough
from nightfleet_core.terms import Agreement, Offer, Terms
from nightfleet_core.values import Array, Value
from nightfleet_tasks.traffic.records.channel_kinds import are_counts
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, MINUTE, as_date, day_number
from nightfleet_tasks.traffic.records.series import (
    MOST_CHANNELS,
    Records,
    window_around,
    window_days,
)
from nightfleet_tasks.traffic.settings import TrafficSettings
from nightfleet_tasks.traffic.training import borders
from nightfleet_tasks.traffic.training.grid import Grid, common_grid, station_grids, summed_interval

# A sixth of the days is held out, until that is enough by both measures.
_HELD_OUT_DAYS, _HELD_OUT_STEPS = 7, 56

Channels = Annotated[tuple[str, ...], Field(min_length=1, max_length=MOST_CHANNELS)]
Hours = Annotated[tuple[Annotated[int, Field(ge=0, lt=24)], ...], Field(max_length=24)]
# A "1" for each day with readings and a "0" for each without, from a given first day on.
Days = Annotated[str, Field(pattern="^[01]+$", max_length=2200)]


class Coverage(Value):
    """What an owner's offer says of its readings."""

    channels: Channels
    grid: Grid  # of its middle station
    days: Days
    hours: Hours  # of the day, in which some reading starts
    shared: borders.Borders = ()


class TrafficTerms(Value):
    """What a night's owners agree on: the grid, the channels and the days."""

    channels: Channels
    grid: Grid
    steps_in: int
    steps_out: int
    last_hour_only: bool
    hidden: int
    first: date
    held_out_from: date
    days: Days
    hours: Hours
    own_steps: bool = False  # whether a station off the grid keeps its step; else it is summed
    # When the owners who have readings are too few for a secure sum:
    thin_days: tuple[int, ...] = ()
    thin_hours: Hours = ()
    named: tuple[borders.Tag, ...] = ()  # the stations whose latest readings go to all devices
    slots: int = 0  # for them in the summary; with any, the model is the one for roads

    @classmethod
    def of(cls, terms: Terms) -> "TrafficTerms":
        return cls.model_validate(terms.details)

    @property
    def training_days(self) -> range:
        return range(day_number(self.first), day_number(self.held_out_from))

    @property
    def held_out_days(self) -> range:
        return range(day_number(self.held_out_from), day_number(self.first) + len(self.days))

    def open_steps(self, days: range) -> Array:
        """The steps of these days at which some owner may have a reading."""
        steps = self.grid.steps_of(days)
        has_readings = np.array([flag == "1" for flag in self.days])
        on_such_days = has_readings[self.grid.day(steps) - day_number(self.first)]
        return np.asarray(steps[on_such_days & self.in_open_hours(steps)])

    def is_thin(self, steps: Array) -> Array:
        hours = self.thin_hours if self.grid.interval <= HOUR else ()
        at_such_hours = np.isin(self.grid.start(steps) % DAY // HOUR, hours)
        return np.asarray(at_such_hours | np.isin(self.grid.day(steps), self.thin_days))

    def in_open_hours(self, steps: Array) -> Array:
        """A step longer than an hour may start before its readings do, so it counts as open."""
        hours = self.hours if self.grid.interval <= HOUR else range(24)
        return np.isin(self.grid.start(steps) % DAY // HOUR, hours)


def make_offer(records: Records, settings: TrafficSettings) -> Offer:
    grids = station_grids(records)
    if not grids:
        raise Refusal(
            "There are no readings to train on: a station needs a run of them, from one a minute "
            "to one a day. Add some with: nightfleet agent ingest traffic FILE"
        )
    days = records.tallies().keys()
    middle, hours = median_low(grid.interval for grid in grids.values()), set[int]()
    for name, series in records.series.items():
        if not settings.keeps_own_steps or (name in grids and grids[name].interval == middle):
            hours.update(np.unique(series.times % DAY // HOUR).tolist())
    coverage = Coverage(
        channels=records.channels,
        grid=common_grid(grids.values(), middle),
        days=_flags(days, range(min(days), max(days) + 1)),
        hours=tuple(sorted(hours)),
        shared=() if settings.last_hour_only else borders.offered(records.borders()),
    )
    return Offer(
        first=as_date(min(days)),
        last=as_date(max(days)),
        examples=len(grids),
        details=coverage.model_dump(mode="json"),
    )


def agree(offers: Mapping[str, Offer], settings: TrafficSettings) -> Agreement:
    """Each choice follows the majority. An owner is masked where it differs, or else left out."""
    owners = _Owners(offers)
    channels = owners.settle_channels()
    grid = owners.settle_grid(settings)
    window, split = owners.settle_window(grid, settings)
    # A station of another step must not draw the windows into hours at which the rest are closed.
    leading = [
        its
        for its in owners.taking_part.values()
        if its.grid.interval == grid.interval or not settings.keeps_own_steps
    ]
    named = borders.named_by({name: its.shared for name, its in owners.taking_part.items()})
    is_road = not settings.last_hour_only and (named or not are_counts(channels).all())
    terms = TrafficTerms(
        channels=channels,
        grid=grid,
        steps_in=settings.steps_in,
        steps_out=settings.steps_out,
        last_hour_only=settings.last_hour_only,
        hidden=settings.hidden,
        own_steps=settings.keeps_own_steps,
        first=as_date(window.start),
        held_out_from=as_date(split),
        days=_flags(owners.days(), window),
        hours=tuple(sorted({hour for its in leading for hour in its.hours})),
        thin_days=owners.thin(window, owners.days_of),
        thin_hours=owners.thin(range(24), lambda name: owners.taking_part[name].hours),
        named=named,
        slots=borders.slots_for(len(named), len(channels)) if is_road else 0,
    )
    return Agreement(details=terms.model_dump(mode="json"), left_out=owners.left_out)


def carry_over(agreed: TrafficTerms, released: TrafficTerms) -> TrafficTerms:
    """An owner who misses a night takes its names along, which must not change the model."""
    is_alike = agreed.channels == released.channels and not agreed.last_hour_only
    return agreed.with_(slots=max(agreed.slots, released.slots)) if is_alike else agreed


class _Owners:
    """Those who still take part, as each choice is made."""

    def __init__(self, offers: Mapping[str, Offer]) -> None:
        self.taking_part: dict[str, Coverage] = {}
        self.left_out: dict[str, str] = {}
        self._offers = offers
        self._days: dict[str, set[int]] = {}
        for name, offer in sorted(offers.items()):
            try:
                self.taking_part[name] = coverage = Coverage.model_validate(offer.details)
            except ValidationError as error:
                self.left_out[name] = f"its offer cannot be read ({explain(error)})"
                continue
            flags = enumerate(coverage.days, day_number(offer.first))
            self._days[name] = {day for day, flag in flags if flag == "1"}
        self._leave_out({})

    def days(self) -> set[int]:
        return {day for name in self.taking_part for day in self._days[name]}

    def days_of(self, name: str) -> set[int]:
        return self._days[name]

    def thin(self, times: range, read_by: Callable[[str], Collection[int]]) -> tuple[int, ...]:
        """The days or hours at which the owners who read then are too few for a secure sum."""
        owners = [(read_by(name), self._offers[name].crowd) for name in self.taking_part]
        return tuple(
            time for time in times if not is_enough(crowd for its, crowd in owners if time in its)
        )

    def settle_channels(self) -> tuple[str, ...]:
        """Those that half of the owners count, or else the most widely counted."""
        owners = Counter(name for its in self.taking_part.values() for name in set(its.channels))
        enough = min(max(owners.values()), len(self.taking_part) / 2)
        channels = sorted(name for name in owners if owners[name] >= enough)[:MOST_CHANNELS]
        self._leave_out(
            {
                name: f"it counts {', '.join(its.channels)}, and the others count "
                f"{', '.join(channels)}. {how_to_rename(its.channels, channels)}"
                for name, its in self.taking_part.items()
                if not set(its.channels) & set(channels)
            }
        )
        return tuple(channels)

    def settle_grid(self, settings: TrafficSettings) -> Grid:
        grids = [its.grid for its in self.taking_part.values()]
        intervals = [grid.interval for grid in grids]
        if settings.keeps_own_steps:
            middle = median_low(intervals), median_high(intervals)
            return common_grid(grids, max(middle, key=self._stations_with))
        chosen = (settings.interval_minutes or 0) * MINUTE
        grid = common_grid(grids, chosen or summed_interval(intervals))
        self._leave_out(
            {
                name: f"its steps of {its.grid.interval // MINUTE} minutes do not add up to the "
                f"night's {grid.interval // MINUTE}; set interval_minutes to a multiple of both"
                for name, its in self.taking_part.items()
                if not grid.holds(its.grid)
            }
        )
        return grid

    def settle_window(self, grid: Grid, settings: TrafficSettings) -> tuple[range, int]:
        """The night's days, and the first of them that is held out."""
        newest = median_high(max(self._days[name], default=0) for name in self.taking_part)
        window = window_around(newest, window_days(DAY / grid.interval, settings), settings)
        days = sorted(self.days().intersection(window))
        if settings.held_out_from is None:
            most = max(_HELD_OUT_DAYS, math.ceil(_HELD_OUT_STEPS * grid.interval / DAY))
            split = days[-min(max(len(days) // 6, 1), most)] if days else newest
        else:
            split = day_number(settings.held_out_from)
        _check_length(days, split, grid, settings)
        training = range(days[0], split)
        self._leave_out(
            {
                name: f"it has no readings on the training days, {as_date(training.start)} to "
                f"{as_date(split - 1)}; ingest its readings of those days"
                for name in self.taking_part
                if self._days[name].isdisjoint(training)
            }
        )
        return range(days[0], days[-1] + 1), split

    def _stations_with(self, interval: int) -> int:
        owners = (name for name, its in self.taking_part.items() if its.grid.interval == interval)
        return sum(self._offers[name].examples or 1 for name in owners)

    def _leave_out(self, reasons: Mapping[str, str]) -> None:
        self.left_out.update(reasons)
        for name in reasons:
            del self.taking_part[name]
        if not self.taking_part:
            causes = [f"{name}: {reason}." for name, reason in sorted(self.left_out.items())]
            raise Refusal(" ".join(["No device can take part.", *causes[:5]]))


def how_to_rename(own: Sequence[str], wanted: Sequence[str]) -> str:
    """Which channel is which, only their owner knows."""
    old, new = (*own, *wanted) if len(own) == len(wanted) == 1 else ("OLD", "NEW")
    return (
        "If they are the same under other names, run on the device: nightfleet agent rename "
        f"traffic --channel {shlex.quote(old)} --to {shlex.quote(new)} "
        f"(or ingest its files with --channel {shlex.quote(old)}={shlex.quote(new)})"
    )


def _check_length(days: Collection[int], split: int, grid: Grid, settings: TrafficSettings) -> None:
    # Of three days two are of one kind, so the later has a usual day to be compared with.
    least = 3 * math.ceil((settings.steps_in + settings.steps_out) * grid.interval / DAY)
    training = sum(day < split for day in days)
    if training < least or training == len(days):
        raise Refusal(
            f"Too little history: a night needs readings on {least} days to train on, and on 1 "
            f"later day to hold out. Before {as_date(split)} there are {training}, and from then "
            f"on {len(days) - training}. Add more days of readings, or hold out from another day."
        )


def _flags(days: Collection[int], span: range) -> str:
    return "".join("01"[day in days] for day in span)
