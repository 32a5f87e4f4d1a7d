"""What a device's outputs get of the travel task: each day's reminders, and sensors."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time

from sqlite_utils import Database

from nightfleet_core.day.outputs import Departure, Sensor
from nightfleet_core.errors import Refusal
from nightfleet_core.models.served import Served
from nightfleet_core.task import Answer
from nightfleet_core.values import Json
from nightfleet_tasks.travel.records import loading, store
from nightfleet_tasks.travel.records.communities import day_number
from nightfleet_tasks.travel.serving import wording
from nightfleet_tasks.travel.serving.answers import answer
from nightfleet_tasks.travel.serving.questions import CommunityAnswer, TravelQuestion
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.diary import trips_of


def departures(
    db: Database, served: Served, settings: TravelSettings, question: TravelQuestion, day: date
) -> Iterator[Departure]:
    """Of the question's village or household, or of all, without those who have already left."""
    villages = [question.village] if question.village is not None else store.villages(db)
    if question.household is not None:
        villages = [answer(db, served, settings, question.with_(date=day)).village]
    for village in villages:
        asked = question.with_(village=village, household=None, date=day)
        try:
            told = answer(db, served, settings, asked)
        except Refusal:
            if len(villages) == 1:
                raise
            continue  # a village that is new today must not cost the others their reminders
        assert isinstance(told, CommunityAnswer)
        gone = _gone_out(db, village, settings, day_number(day))
        about = told.model_dump(mode="json", include={"release", "village", "date"})
        for each in told.reminders:
            if each.household not in gone and question.household in (None, each.household):
                text = wording.reminder(each.time, each.destination, each.advice, asked.language)
                message = about | each.model_dump(mode="json") | {"text": text}
                likely, advised = (
                    datetime.combine(day, time.fromisoformat(clock))
                    for clock in (each.time, each.advised_time or each.time)
                )
                yield Departure(village, each.household, likely, message, advised)


def _gone_out(db: Database, village: str, settings: TravelSettings, day: int) -> set[str]:
    today = loading.community(db, village, (day, day + 1))
    return {today.households[index] for index in trips_of(today, settings).resident.tolist()}


def sensors(db: Database, ask: Callable[[Json], Answer]) -> Iterator[Sensor]:
    """Each village's day, in figures."""
    villages = store.villages(db)
    for village in villages:
        trips, peak, reminders, about, of_peak = None, None, None, Json(), Json()
        with suppress(Refusal):
            told = ask({"village": village, "date": "today"})
            assert isinstance(told, CommunityAnswer)
            trips, reminders = round(sum(told.departures), 1), len(told.reminders)
            if (peak := told.peak_time) and told.peak_slot is not None:
                of_peak = {"slot_time": told.slot_times[told.peak_slot]}
            by_slot = zip(told.slot_times, told.departures, strict=True)
            about = {"date": str(told.date), "by_slot": {at: round(its, 1) for at, its in by_slot}}
        of = f" {village}" if village and villages[1:] else ""
        yield Sensor((village, "departures"), f"Departures today{of}", trips, True, about)
        yield Sensor((village, "peak"), f"Peak today{of}", peak, False, of_peak)
        yield Sensor((village, "reminders"), f"Reminders today{of}", reminders, True)
