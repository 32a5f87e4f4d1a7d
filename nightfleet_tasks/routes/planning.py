"""Weighs the ways and times to leave against the plain quickest route at the wished time."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from nightfleet_tasks.routes.conditions import NO_FORECASTS, Conditions
from nightfleet_tasks.routes.network import Node
from nightfleet_tasks.routes.search import CLOSED_MINUTES, Journey, Section, follow, search

if TYPE_CHECKING:
    from networkx import DiGraph

Merit = Literal["best", "plain", "same time", "quickest", "quietest", "other way"]

MOST_ALTERNATIVES = 4

_TRIED_EVERY = 5  # minutes
_SHIFT_WEIGHT = 0.1  # leaving half an hour off the wish must save as much as three minutes
_WORTH_A_CHANGE = 0.5  # minutes
_DETOURS = 2
_LONGEST_DETOUR, _DETOUR_GRACE = 1.5, 5  # times the plain route's minutes, and minutes more


@dataclass(frozen=True)
class Plan:
    """The choices for one trip. Times are minutes since midnight, at the first station."""

    graph: "DiGraph[Node]"
    ends: tuple[str, str]
    wish: float
    conditions: Conditions
    shift_minutes: int  # how far from the wish the advice may lie
    crowding_weight: float  # the minutes that one crowded minute costs besides itself
    not_before: float = -math.inf

    @cached_property
    def plain(self) -> Journey | None:
        """The quickest route without forecasts, as it will turn out. None if there is no way."""
        ways = search(self.graph, self.ends, self.wish, NO_FORECASTS)
        return follow(ways, self.wish, self.conditions) if ways else None

    @cached_property
    def best(self) -> Journey:
        assert self.plain is not None
        best = min([self.plain, *self._by_time.values()], key=self._cost)
        return best if self._cost(best) <= self._cost(self.plain) - _WORTH_A_CHANGE else self.plain

    def alternatives(self) -> list[tuple[Merit, Journey]]:
        """Each differs from the best and from the others, and is named for its first merit."""
        assert self.plain is not None
        found: list[tuple[Merit, Journey | None]] = [("plain", self.plain)]
        if self._by_time:
            found.append(("same time", self._by_time.get(0)))
            quickest = self._journey(self.wish, 0)
            tried = [self.best, *filter(None, [quickest]), *self._by_time.values()]
            fastest = min(tried, key=lambda each: round(each.minutes))
            found.append(("quickest", fastest))
            found.append(("quietest", min(tried, key=lambda each: each.crowded_minutes)))
        found += [("other way", each) for each in self._detours()]
        distinct = dict[object, tuple[Merit, Journey]]()
        for merit, journey in [("best", self.best), *found]:
            if journey is not None and len(journey.closed) <= len(self.best.closed):
                distinct.setdefault((journey.leave, journey.sections), (merit, journey))
        return list(distinct.values())[1 : 1 + MOST_ALTERNATIVES]

    @cached_property
    def _by_time(self) -> dict[int, Journey]:
        """The cheapest journey for each shift. Without forecasts no time is better than another."""
        if not self.conditions.stations:
            return {}
        most = self.shift_minutes // _TRIED_EVERY
        shifts = (_TRIED_EVERY * each for each in sorted(range(-most, most + 1), key=abs))
        return {
            shift: journey
            for shift in shifts
            if self.wish + shift >= self.not_before
            if (journey := self._journey(self.wish + shift, self.crowding_weight))
            if journey.leave <= self.wish + self.shift_minutes
        }

    def _detours(self) -> list[Journey]:
        assert self.plain is not None
        longest = _LONGEST_DETOUR * self.plain.minutes + _DETOUR_GRACE
        latest = self.best.leave + self.shift_minutes + _DETOUR_GRACE
        avoid, detours = {*self.best.sections}, []
        for _ in range(_DETOURS):
            journey = self._journey(self.best.leave, self.crowding_weight, avoid)
            if journey is None or avoid.issuperset(journey.sections):
                break
            avoid.update(journey.sections)
            if journey.minutes <= longest and journey.leave <= latest:
                detours.append(journey)
        return detours

    def _journey(
        self, leave: float, weight: float, avoid: Collection[Section] = ()
    ) -> Journey | None:
        ways = search(self.graph, self.ends, leave, self.conditions, weight, avoid)
        return follow(ways, leave, self.conditions) if ways else None

    def _cost(self, journey: Journey) -> float:
        crowding = self.crowding_weight * journey.crowded_minutes
        shift = _SHIFT_WEIGHT * abs(journey.leave - self.wish)
        return journey.minutes + crowding + shift + CLOSED_MINUTES * len(journey.closed)
