"""The page that a device makes of its own stations."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
from sqlite_utils import Database

from nightfleet_core.models.served import Served
from nightfleet_core.records.upkeep import doubts_in_words
from nightfleet_core.reports.elements import Element, Headlines, Section, Table, Text
from nightfleet_tasks.traffic.records import doubts, store
from nightfleet_tasks.traffic.records.channel_kinds import are_counts, in_figures, kind_of
from nightfleet_tasks.traffic.records.clock import DAY, MINUTE, as_date, as_time
from nightfleet_tasks.traffic.records.series import Records, Series, natural_order, or_zero
from nightfleet_tasks.traffic.serving.answers import NO_READINGS
from nightfleet_tasks.traffic.serving.charts import shown_steps, timeline
from nightfleet_tasks.traffic.serving.forecaster import Forecaster
from nightfleet_tasks.traffic.serving.history import History, under_present_names
from nightfleet_tasks.traffic.training.grid import station_grids
from nightfleet_tasks.traffic.training.terms import TrafficTerms

_RECENT_DAYS = 7
_MOST_ROWS, _MOST_CHARTS = 200, 4


def device_sections(db: Database, served: Served | None) -> list[Section]:
    tallies = store.tallies(db)
    if not tallies:
        return [Section("Readings", [Text(NO_READINGS)])]
    newest = max(tallies)
    stations = sorted(store.stations(db), key=natural_order)
    figures = {
        "Stations": f"{len(stations):,}",
        "Readings": f"{store.count_readings(db):,}",
        "Days with readings": f"{len(tallies):,}",
        "Newest day": as_date(newest).isoformat(),
    }
    served = served and under_present_names(db, served)
    no_release = Text("This device serves no release yet, so it makes no forecasts.")
    recent = store.read(db, [((newest + 1 - _RECENT_DAYS) * DAY, (newest + 1) * DAY)])
    return [
        Section("Readings", [Headlines(figures), *map(Text, doubts_in_words(doubts.find(db)))]),
        Section("Forecasts", _forecasts(db, served) if served else [no_release]),
        Section(f"Each station's last {_RECENT_DAYS} days", _stations(stations, recent, served)),
    ]


def _forecasts(db: Database, served: Served) -> list[Element]:
    """Of the stations that have the night's step, or else the shortest."""
    history = History(db, TrafficTerms.of(served.terms))
    terms = (group := history.groups[0]).terms
    origins = history.next_origin(group) + np.arange(-shown_steps(terms.grid.interval), 1)
    track, origins = history.track(group, origins), origins[:-1]
    if not (flows := track.flows).stations:
        return [Text(f"No recent readings fit the steps of release {served.release}.")]
    forecaster = Forecaster(served, [track], origins[:, None])
    made = [forecaster.forecast(np.array([[origin]])) for origin in origins.tolist()]
    counts = np.concatenate([each.counts[:, :, 0] for each in made])
    margins = np.concatenate([each.margins[:, :, 0] for each in made])
    truth = flows.at(origins)
    totals = or_zero(truth).sum(axis=0)
    parts: list[Element] = [
        Text(
            f"What release {served.release} forecasts one step ahead for the busiest stations, "
            "without peers. It may have been calibrated on these days, so they are no test."
        )
    ]
    kinds = np.array([*map(kind_of, terms.channels)])
    shown = [
        (place, int(np.where(kinds == kind, totals[place], -1).argmax()))
        for place in np.argsort(-totals.sum(axis=1), kind="stable")[:_MOST_CHARTS]
        for kind in np.unique(kinds)
    ]
    for place, channel in shown[:_MOST_CHARTS]:
        cells = np.s_[:, place, channel]
        parts.append(
            timeline(
                f"Station {flows.stations[place]}, {terms.channels[channel]}",
                terms.channels[channel],
                terms.grid.start(origins) + flows.delays[place],
                truth[cells],
                "forecast",
                counts[cells],
                margins[cells],
            )
        )
    return parts


def _stations(stations: list[str], recent: Records, served: Served | None) -> list[Element]:
    grids = station_grids(recent)
    trained = set(served.private.rows if served else ())
    adds_up = are_counts(recent.channels)
    figures = ["Total"] * int(adds_up.any())
    figures += [f"Mean {name}" for name in compress(recent.channels, ~adds_up)]
    rows = []
    for name in stations[:_MOST_ROWS]:
        series = recent.series.get(name)
        rows.append(
            [
                name,
                f"{series.times.size:,}" if series else "0",
                f"{grids[name].interval // MINUTE:,}" if name in grids else "",
                *(_figures(series, recent.channels) if series else [""] * len(figures)),
                f"{as_time(series.times[-1]):%Y-%m-%d %H:%M}" if series else "",
                "yes" if name in trained else "no",
            ]
        )
    header = ["Station", "Readings", "Minutes apart", *figures, "Newest reading", "In the release"]
    parts: list[Element] = [Table(header, rows)]
    if more := len(stations) - len(rows):
        parts.append(Text(f"{more:,} more stations are not listed."))
    return parts


def _figures(series: Series, channels: Sequence[str]) -> Iterator[str]:
    """The total of the counts, and the mean of each other channel."""
    if (adds_up := are_counts(channels)).any():
        yield f"{np.nansum(series.counts[:, adds_up], dtype=np.float64):,.0f}"
    for channel, values in compress(zip(channels, series.counts.T, strict=True), ~adds_up):
        read = values[~np.isnan(values)]
        yield in_figures(channel, float(read.mean()))[0] if read.size else ""
