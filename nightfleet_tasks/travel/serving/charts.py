"""Pictures of the records themselves, for the report of `simulate` and a device's own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nightfleet_core.reports.elements import Bars, Dots, Element, Lines, Section, Text
from nightfleet_core.values import Array
from nightfleet_tasks.travel.records.communities import Community, day_date
from nightfleet_tasks.travel.training.diary import Diary

CROWD = 20  # the fewest residents whose habits are drawn on a page that is passed around

_SENIOR = 60
_DOT_DAYS = 56
_MOST_DOTS = 1000
HOURS: Mapping[float, str] = {hour: f"{hour:02}:00" for hour in range(0, 25, 4)}


def pools(sizes: Sequence[int], least: int) -> list[list[int]]:
    """The indices of groups, joined so that each pool has `least` residents; none if too few.

    No group is left out, since a total less the pools would show it.
    """
    large = [[index] for index, size in enumerate(sizes) if size >= least]
    small = [index for index, size in enumerate(sizes) if 0 < size < least]
    if sum(sizes[index] for index in small) >= least:
        return [*large, small]
    if large:
        min(large, key=lambda pool: sizes[pool[0]]).extend(small)
    return [sorted(pool) for pool in large]


def goers(diary: Diary) -> int:
    """How many residents have a trip. One who is only in the register hides nobody."""
    return len(np.unique(diary.trips.resident))


def when_section(diaries: list[Diary], least: int = 1) -> Section:
    """No line or bar stands for fewer than `least` residents."""
    parts: list[Element] = [_hours_by_age(diaries, least)]
    if access := _access(diaries, least):
        parts.append(access)
    return Section("When and how residents go out", parts)


def _hours_by_age(diaries: list[Diary], least: int) -> Lines:
    groups = (f"under {_SENIOR}", f"{_SENIOR} and over", "age unknown")
    counts, sizes = np.zeros((len(groups), 24)), np.zeros(len(groups), int)
    for diary in diaries:
        ages = diary.community.ages(int(diary.days[-1]))
        group = np.where(np.isnan(ages), 2, ages >= _SENIOR)
        np.add.at(counts, (group[diary.trips.resident], diary.trips.minute // 60), 1)
        np.add.at(sizes, group[np.unique(diary.trips.resident)], 1)
    series = {}
    for pool in pools(sizes.tolist(), least):
        name, hours = " or ".join(groups[index] for index in pool), counts[pool].sum(0)
        series[f"{name} ({hours.sum():,.0f} trips)"] = (100 * hours / hours.sum()).tolist()
    middles = [hour + 0.5 for hour in range(24)]
    return Lines("Departures by hour", middles, series, "hour", "% of the group's trips", HOURS)


def _access(diaries: list[Diary], least: int) -> Bars | None:
    totals, users = Counter[str](), Counter[str]()
    for community in (diary.community for diary in diaries):
        counts = np.bincount(community.events["access"])
        pairs = (
            community.events["resident"].astype(np.int64) * len(counts) + community.events["access"]
        )
        residents = np.bincount(np.unique(pairs) % max(len(counts), 1))
        for index in np.flatnonzero(counts[1:]) + 1:
            totals[community.names[index]] += int(counts[index])
            users[community.names[index]] += int(residents[index])
    ways = [name for name, _ in totals.most_common() if users[name] >= least][:8]
    series = {"events": [totals[name] for name in ways]}
    return Bars("Ways of access", ways, series, "way of access", "events") if ways else None


@dataclass(frozen=True)
class _Shown:
    diary: Diary
    resident: int
    days_out: int


def residents_section(diaries: list[Diary]) -> Section:
    """Four from the more active half, since a picture of two trips shows nothing."""
    everyone = [
        _Shown(diary, resident, count)
        for diary in diaries
        for resident, count in enumerate(_days_out(diary).tolist())
        if count
    ]
    everyone.sort(key=lambda one: -one.days_out)
    chosen = everyone[:: max(1, len(everyone) // 10)][:4]
    text = Text(f"Each dot is a trip in the last {_DOT_DAYS} recorded days.")
    return Section("Four residents, day by day", [text, *map(_dots, chosen)])


def _days_out(diary: Diary) -> Array:
    end = len(diary.days)
    return np.bincount(diary.trips.between(end - _DOT_DAYS, end).firsts().resident)


def _dots(shown: _Shown) -> Dots:
    diary, end = shown.diary, len(shown.diary.days)
    trips = diary.trips.between(end - _DOT_DAYS, end)
    trips = trips[np.flatnonzero(trips.resident == shown.resident)[-_MOST_DOTS:]]
    points, on_workday = np.column_stack([trips.day, trips.minute / 60]), diary.workdays[trips.day]
    return Dots(
        _describe(diary.community, shown.resident, int(diary.days[-1])),
        {
            "workday": [(x, y) for x, y in points[on_workday].tolist()],
            "rest day": [(x, y) for x, y in points[~on_workday].tolist()],
        },
        "day",
        "time of day",
        x_ticks={
            index: f"{day_date(diary.days[index]):%d %b}"
            for index in range(max(0, end - _DOT_DAYS), end, 14)
        },
        y_ticks=HOURS,
    )


def _describe(community: Community, resident: int, day: int) -> str:
    age = community.ages(day)[resident]
    aged = "" if np.isnan(age) else f", aged {age:.0f}"
    return f"Household {community.households[resident]}{aged}"
