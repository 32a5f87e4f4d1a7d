"""Answers for one trip, from a network and whatever forecasts there are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import groupby
from typing import NamedTuple

from nightfleet_core.day.outputs import Language
from nightfleet_core.errors import Refusal
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_tasks.routes.conditions import Conditions, Outlooks
from nightfleet_tasks.routes.network import Link, Network, Ride
from nightfleet_tasks.routes.planning import Merit, Plan
from nightfleet_tasks.routes.questions import Leg, Route, RouteAnswer
from nightfleet_tasks.routes.search import Journey, Step
from nightfleet_tasks.routes.wording import advice

_MINUTE = timedelta(minutes=1)


class End(NamedTuple):
    """Where a trip starts or ends."""

    name: str
    station: str
    walk: float  # minutes between the place and its station


@dataclass(frozen=True)
class Trip:
    """A wish to go somewhere, and what the site trades against time."""

    network: Network
    origin: End
    destination: End
    wished: datetime
    now: datetime
    shift_minutes: int
    crowding_weight: float

    def answer(
        self, outlooks: Outlooks, renamed: Mapping[str, str], language: Language
    ) -> RouteAnswer:
        """`renamed` gives the network's name for a station that the forecasts call otherwise."""
        plan = self._plan(outlooks, renamed)
        if plan.plain is None:
            raise Refusal(
                f"The network has no way from {quoted(self.origin.name)} to "
                f"{quoted(self.destination.name)} from {self.wished:%Y-%m-%d %H:%M} on. "
                "Ask for another time, or add the links that are missing."
            )
        best, uses_forecasts = self._route(plan, "best", plan.best), bool(plan.conditions.stations)
        return RouteAnswer(
            release=0,
            household=None,
            origin=self.origin.name,
            destination=self.destination.name,
            wished=self.wished,
            uses_forecasts=uses_forecasts,
            advice=advice(best, self.wished, uses_forecasts, language, self._closed(plan.plain)),
            best=best,
            alternatives=[self._route(plan, *each) for each in plan.alternatives()],
            cautions=[*self.network.notes, *self._cautions(plan, outlooks, renamed)],
        )

    def _plan(self, outlooks: Outlooks, renamed: Mapping[str, str]) -> Plan:
        ends, day = (self.origin.station, self.destination.station), self.wished.date()
        if ends[0] == ends[1]:
            raise Refusal(
                f"{quoted(self.origin.name)} and {quoted(self.destination.name)} are both at the "
                "same station, so there is no route to give. Name another --destination."
            )
        wish, now = (self._clock(each) + self.origin.walk for each in (self.wished, self.now))
        find = self.network.find
        conditions = Conditions(outlooks, lambda name: find(renamed.get(name, name)), day, wish)
        # A question about the past is answered as it would have been beforehand.
        not_before = now if now <= wish else -math.inf
        weights = self.shift_minutes, self.crowding_weight
        return Plan(self.network.graph(day), ends, wish, conditions, *weights, not_before)

    def _route(self, plan: Plan, merit: Merit, journey: Journey) -> Route:
        assert plan.plain is not None
        crowded, usual = journey.crowded_minutes, plan.plain.crowded_minutes
        is_known = plan.conditions.has_crowding
        return Route(
            merit=merit,
            leave=self._time(journey.leave - self.origin.walk),
            arrive=self._time(round(journey.leave + journey.minutes + self.destination.walk)),
            minutes=round(self.origin.walk + journey.minutes + self.destination.walk, 1),
            crowding=round(crowded / journey.minutes, 3) if is_known and journey.minutes else None,
            minutes_saved=round(plan.plain.minutes - journey.minutes, 1),
            crowding_saved=round(1 - crowded / usual, 3) if usual else None,
            legs=self._legs(journey),
            closed=self._closed(journey),
        )

    def _closed(self, journey: Journey) -> list[str]:
        return [self.network.names.get(point, point) for point in journey.closed]

    def _legs(self, journey: Journey) -> list[Leg]:
        def line_of(step: Step) -> str | None:
            return step.way.line if isinstance(step.way, Link | Ride) else None

        legs, names = [], self.network.names
        for line, run in groupby(journey.steps, line_of):
            if steps := [step for step in run if step.way.start != step.way.end]:
                stations = [steps[0].way.start, *(step.way.end for step in steps)]
                leave, arrive = self._time(steps[0].start), self._time(round(steps[-1].end))
                ends = {"start": names[stations[0]], "end": names[stations[-1]]}
                legs.append(Leg(line=line, stations=stations, leave=leave, arrive=arrive, **ends))
        return legs

    def _cautions(self, plan: Plan, outlooks: Outlooks, renamed: Mapping[str, str]) -> list[str]:
        known, names = plan.conditions.stations, dict.fromkeys(name for name, _ in outlooks)
        if names and not any(self.network.find(renamed.get(name, name)) for name in names):
            return [
                f"The network has none of the forecasts' stations, such as {listed([*names][:3])}. "
                "Give its names for them under [routes.stations] in settings.toml."
            ]
        if not known:
            return []
        moves = [way for way in plan.best.ways if way.start != way.end]
        cautions = []
        if unseen := sum(known.isdisjoint(way.points) for way in moves):
            cautions.append(f"{unseen:,} of the route's {len(moves):,} links have no forecast.")
        if plan.conditions.is_brief and any(isinstance(it, Link) and not it.speed for it in moves):
            cautions.append(
                "The forecasts span less than half a day, so a jam that lasts through them is "
                "missed. Give the links a column named speed, or add forecasts of the whole day."
            )
        return cautions

    def _clock(self, moment: datetime) -> float:
        return (moment - datetime.combine(self.wished, time())) / _MINUTE

    def _time(self, clock: float) -> datetime:
        return datetime.combine(self.wished, time()) + timedelta(seconds=round(60 * clock))
