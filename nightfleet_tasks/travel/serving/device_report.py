"""The page of `agent report`. It stays on the device, so it may show individuals."""

from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.models.served import Served
from nightfleet_core.reports.elements import Bars, Headlines, Lines, Section, Table, Text
from nightfleet_core.workdays import look_up_calendar
from nightfleet_tasks.travel.records import loading, store
from nightfleet_tasks.travel.serving.answers import answer
from nightfleet_tasks.travel.serving.charts import HOURS, residents_section, when_section
from nightfleet_tasks.travel.serving.leaving import COVERAGE
from nightfleet_tasks.travel.serving.peak import QUARTER, QUARTERS
from nightfleet_tasks.travel.serving.questions import CommunityAnswer, TravelQuestion
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.diary import LOOKBACK, Diary

_REMINDERS = 12


def device_report(db: Database, served: Served | None, settings: TravelSettings) -> list[Section]:
    held = loading.holdings(db)
    if held.newest is None:
        advice = "There are no door records. Add some with `nightfleet agent ingest travel FILE`."
        return [Section("Door records", [Text(advice)])]
    figures = {name.capitalize(): f"{count:,}" for name, count in held.counts.items()}
    figures |= {"Newest record": str(held.newest)}
    figures |= {"Release": str(served.release) if served else "none yet"}
    scope = Text(f"The pictures show the last {LOOKBACK} recorded days, or all if there are fewer.")
    calendar = served.terms.calendar if served else look_up_calendar(None, held.newest, held.newest)

    villages, end = loading.timelines(db), store.FOREVER[1]
    forecasts = [_next_day(db, served, settings, village) for village in villages if served]
    starts = {name: line.start_of_last(LOOKBACK, end) for name, line in villages.items()}
    diaries = [
        Diary(loading.community(db, village, (start, end)), settings, calendar)
        for village, start in starts.items()
    ]
    return [
        Section("Door records", [Headlines(figures), scope]),
        *forecasts,
        when_section(diaries),
        residents_section(diaries),
    ]


def _quarters(told: CommunityAnswer) -> Lines:
    title = f"Departures by quarter hour (busiest: {told.peak_time or 'none'})"
    hours = [(quarter + 0.5) * QUARTER / 60 for quarter in range(QUARTERS)]
    series = {"a recent day of this type": told.usual_by_quarter}
    return Lines(title, hours, series, "time of day", "trips", HOURS)


def _next_day(db: Database, served: Served, settings: TravelSettings, village: str) -> Section:
    title = f"Forecast for village {village}" if village else "Forecast"
    try:
        told = answer(db, served, settings, TravelQuestion(village=village))
    except Refusal as refusal:
        return Section(title, [Text(str(refusal))])
    assert isinstance(told, CommunityAnswer)
    likeliest = sorted(told.reminders, key=lambda one: -one.chance)[:_REMINDERS]
    rows = [
        [
            one.household,
            one.time,
            one.window,
            one.slot_time,
            f"{one.chance:.0%}",
            one.destination or "",
        ]
        for one in likeliest
    ]
    series = {"expected": told.departures}
    return Section(
        f"{title}, {told.date:%A} {told.date}",
        [
            *map(Text, told.cautions),
            Bars("Expected departures", told.slot_times, series, "slot", "trips"),
            _quarters(told),
            Text(f"The likeliest {len(rows)} of {len(told.reminders):,} reminders:"),
            Table(
                [
                    "household",
                    "first trip",
                    f"{COVERAGE:.0%} window",
                    "slot",
                    "its chance",
                    "likely destination",
                ],
                rows,
            ),
        ],
    )
