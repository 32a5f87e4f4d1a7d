"""Answers a question from a device's database, reading only the days that feed the answer."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.outputs import Language
from nightfleet_core.errors import Refusal
from nightfleet_core.models.served import Served
from nightfleet_core.records.imports import overlap_cautions
from nightfleet_core.records.upkeep import doubts_in_words
from nightfleet_core.values import Array
from nightfleet_tasks.travel.records import forgetting, loading, store
from nightfleet_tasks.travel.records.communities import Community, day_date, day_number
from nightfleet_tasks.travel.serving.forecast import forecast
from nightfleet_tasks.travel.serving.leaving import leaving
from nightfleet_tasks.travel.serving.peak import Quarters
from nightfleet_tasks.travel.serving.questions import (
    CommunityAnswer,
    Reminder,
    ResidentAnswer,
    TravelAnswer,
    TravelQuestion,
)
from nightfleet_tasks.travel.serving.wording import advice
from nightfleet_tasks.travel.settings import TravelSettings, clock, span
from nightfleet_tasks.travel.training.diary import (
    COMMUNITY_LOOKBACK,
    LOOKBACK,
    MOST_UNFINISHED,
    Diary,
    Past,
    whole_days,
)
from nightfleet_tasks.travel.training.features import features
from nightfleet_tasks.travel.training.habit import Ways

_FRESH_DAYS = 2  # asking about tomorrow, with yesterday's records, is the usual case


def answer(
    db: Database, served: Served, settings: TravelSettings, question: TravelQuestion
) -> TravelAnswer:
    village = _village(db, question)
    judged = loading.judged_days(db, village)
    timeline, set_aside = judged.timeline(), doubts_in_words(loading.doubts_of(judged, village))
    if not timeline.days.size:
        raise Refusal(f"All of that village's records are set aside. {set_aside[0]}")
    if question.date:
        day = day_number(question.date)
    else:
        day = min(timeline.newest() + 1, day_number(date.max))
    own_from = timeline.start_of_last(LOOKBACK + MOST_UNFINISHED, day)
    if question.household is None:
        community = loading.community(db, village, (own_from, day))
    else:
        days = (timeline.start_of_last(COMMUNITY_LOOKBACK + MOST_UNFINISHED, day), day)
        community = loading.community_around(
            db, village, timeline, question.household, days, own_from
        )
    community, left_out = _whole_days(community, day, settings)
    cautions = [*set_aside, *overlap_cautions(db), *left_out]
    past = Diary(community, settings, served.terms.calendar).past(day)
    asked = _Asked(served, past, cautions, question.language)
    return asked.community() if question.household is None else asked.resident(question.household)


def _whole_days(
    community: Community, day: int, settings: TravelSettings
) -> tuple[Community, list[str]]:
    """Without the unfinished days before the one that is asked for, and a caution if there are."""
    known = community.before(day)
    whole = whole_days(known, settings)
    if whole is known:
        return community, []
    return whole, [
        f"The records of {day_date(known.timeline.newest())} stop early, so that day counts as "
        "unknown, and not as one on which few went out."
    ]


def _village(db: Database, question: TravelQuestion) -> str:
    held = store.villages(db)
    if not held:
        raise Refusal(
            "This device has no door records to predict from. "
            "Add some with `nightfleet agent ingest travel FILE`."
        )
    if question.village is not None and question.village not in held:
        raise Refusal(
            f'This device has no records of the village "{question.village}". '
            f"It holds {_listed(held)}."
        )
    fitting = held if question.village is None else [question.village]
    if question.household is not None:
        homes = store.homes(db, question.household)
        known_in = [village for village in fitting if village in homes]
        if not known_in and not question.newcomer:
            if forgetting.is_kept_out(db, question.household, fitting):
                raise Refusal(
                    f'Unknown household "{question.household}": it was forgotten, so imports leave '
                    "it out. For a new tenant, see `nightfleet agent readmit`, or add --newcomer "
                    "for a rough answer."
                )
            where = "" if question.village is None else f' of the village "{question.village}"'
            raise Refusal(
                f'Unknown household "{question.household}": it is in neither the door records nor '
                f"the register{where}. Ids are text, so 57 is not 0057. Check the id, ingest a "
                "register that lists it, or add --newcomer for a rough answer."
            )
        fitting = known_in or fitting
    if len(fitting) > 1:
        fitting = [each for each in fitting if loading.timeline(db, each).days.size] or fitting
    if len(fitting) > 1:
        raise Refusal(
            f"The question fits the villages {_listed(fitting)}. Name one with --village."
        )
    return fitting[0]


def _listed(villages: list[str]) -> str:
    more = f" and {len(villages) - 10} more" if len(villages) > 10 else ""
    return ", ".join(f'"{village}"' for village in villages[:10]) + more


@dataclass(frozen=True)
class _Asked:
    served: Served
    past: Past
    about_records: list[str]
    language: Language

    def resident(self, household: str) -> ResidentAnswer:
        community, settings = self.past.community, self.past.settings
        resident = community.households.index(household)
        made = features(self.past, np.array([resident]))
        told = forecast(self.served.run, made)
        slot, destination = int(told.slot[0]), community.names[told.place[0]] or None
        shared = self._shared(made.ways)
        [when] = self._when(np.array([resident]), told.probabilities)
        if resident not in self.past.trips.resident:
            shared["cautions"].append(
                "This household has no trip in the half year before that day, "
                "so the answer is a rough one, from the community and from other newcomers."
            )
        return ResidentAnswer(
            **shared,
            **when,
            household=household,
            slot=slot,
            slot_time=settings.slot_times[slot],
            probabilities=told.probabilities[0].tolist(),
            chance_of_trip=float(told.chance[0]),
            destination=destination,
            destination_probability=float(told.place_probability[0]) if destination else None,
        )

    def community(self) -> CommunityAnswer:
        community, settings = self.past.community, self.past.settings
        residents = self.past.residents()
        if not residents.size:
            raise Refusal(
                f"There is no trip before {day_date(self.past.day)} to predict that day from. "
                "Ask about a later day, or ingest earlier records."
            )
        made = features(self.past, residents)
        told = forecast(self.served.run, made)
        slots, chances, times = told.slot, told.chance_in_slot, settings.slot_times
        rows = np.lexsort((-chances, slots))
        rows = rows[chances[rows] >= settings.reminder_chance]
        whens = self._when(residents[rows], told.probabilities[rows])
        reminders = [
            Reminder(
                **when,
                household=community.households[residents[row]],
                slot=int(slots[row]),
                slot_time=times[slots[row]],
                chance=float(chances[row]),
                destination=community.names[told.place[row]] or None,
            )
            for row, when in zip(rows, whens, strict=True)
        ]
        return CommunityAnswer(
            **self._shared(made.ways),
            residents=len(residents),
            departures=told.trips.sum(0).tolist(),
            usual_by_quarter=self._quarters.daily.round(2).tolist(),
            reminders=reminders,
        )

    @cached_property
    def _quarters(self) -> Quarters:
        return Quarters.of(self.past)

    def _when(self, residents: Array, probabilities: Array) -> list[dict[str, Any]]:
        """The fields that tell each resident's time, and the advice for it."""
        left = leaving(self.past, residents, probabilities)
        advised = {time: self._advice(time) for time in set(left.time.tolist())}
        return [
            {"time": clock(time), "window": span(start, end), **advised[time]}
            for time, start, end in np.column_stack([left.time, left.start, left.end]).tolist()
        ]

    def _advice(self, time: int) -> dict[str, str | None]:
        if (given := self._quarters.advice(time)) is None:
            return {"advice": None, "advised_time": None}
        instead = None if given.instead is None else clock(given.instead)
        return {"advice": advice(given, self.language), "advised_time": instead}

    def _shared(self, ways: Ways) -> dict[str, Any]:
        busiest = self._quarters.busiest
        return {
            "release": self.served.release,
            "village": self.past.community.village,
            "date": day_date(self.past.day),
            "workday": self.past.is_workday,
            "slot_times": self.past.settings.slot_times,
            "peak_slot": ways.peak,
            "peak_time": span(*busiest) if busiest else None,
            "cautions": self._cautions(),
        }

    def _cautions(self) -> list[str]:
        day, calendar = self.past.day, self.served.terms.calendar
        earlier = self.past.community.timeline.before(day).days
        cautions = list(self.about_records)
        if not earlier.size:
            cautions.append("This device has no records from before that day.")
        elif day - earlier[-1] > _FRESH_DAYS:
            cautions.append(
                f"The newest record before that day is {day - earlier[-1]:,} days older, from "
                f"{day_date(earlier[-1])}. The days between count as unknown, not as days at home."
            )
        if not calendar.covers(day_date(day)):
            cautions.append(
                f"The release's calendar runs from {calendar.first} to {calendar.last}, "
                "so a holiday on that day would be missed."
            )
        return [*cautions, *calendar.cautions(day_date(day))]
