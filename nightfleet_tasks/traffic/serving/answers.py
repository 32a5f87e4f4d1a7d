"""Forecasts by day, and this device's part in its peers' forecasts."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.models.served import Served
from nightfleet_core.records.imports import overlap_cautions
from nightfleet_core.records.upkeep import doubts_in_words
from nightfleet_core.task import AskPeers, PeerSum
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records import doubts, store
from nightfleet_tasks.traffic.records.clock import DAY, as_seconds, as_time, day_number
from nightfleet_tasks.traffic.records.series import natural_order
from nightfleet_tasks.traffic.serving.day_answers import answer_day
from nightfleet_tasks.traffic.serving.forecaster import Forecaster, Forecasts
from nightfleet_tasks.traffic.serving.history import History, held_names, under_present_names
from nightfleet_tasks.traffic.serving.influences import influences
from nightfleet_tasks.traffic.serving.questions import (
    YEARS,
    Forecast,
    TrafficAnswer,
    TrafficQuestion,
)
from nightfleet_tasks.traffic.training.borders import tag_of
from nightfleet_tasks.traffic.training.terms import TrafficTerms, how_to_rename
from nightfleet_tasks.traffic.training.tracks import Track
from nightfleet_tasks.traffic.training.windows import COVERAGE, SUMMARY_SHAPE, summary_shape

NO_READINGS = "This device has no readings yet. Add some with: nightfleet agent ingest traffic FILE"

_ALL_SET_ASIDE = (
    "This device believes none of its readings. If they are right, take them in with: "
    "nightfleet agent accept traffic."
)
_DOUBTS_NAMED_FOR = 7 * DAY


def answer(
    db: Database, served: Served, question: TrafficQuestion, ask_peers: AskPeers
) -> TrafficAnswer:
    served, terms = under_present_names(db, served), TrafficTerms.of(served.terms)
    asked = _stations_asked(db, question.station)
    other_channels = _check_channels(db, terms)
    if question.date:
        day = answer_day(db, served, question.date, set(asked))
        midnight = min(day_number(question.date), max(store.tallies(db))) * DAY
        cautions = [
            *_set_aside(db, midnight, question.station),
            *overlap_cautions(db),
            *other_channels,
            *served.terms.calendar.cautions(question.date),
            *_lacking(asked, {row.station for row in day.forecasts}),
        ]
        return day.with_(cautions=[*cautions, *day.cautions])
    history = History(db, terms, as_seconds(question.time) if question.time else None)
    tracks, origins, start = _starting_points(history, served, asked)
    if start is None:
        raise _nothing_to_go_on(terms, history, question.time)
    forecaster = Forecaster(served, tracks, origins)
    peers = _usable(ask_peers(_key(terms, int(terms.grid.step_at(start)))), summary_shape(terms))
    made = forecaster.forecast(origins, peers.total)
    rows = _rows(made, tracks, origins[0].tolist(), asked)
    return TrafficAnswer(
        release=served.release,
        interval_minutes=rows[0].minutes,
        coverage=COVERAGE,
        alone=peers.total is None,
        peers=peers.devices,
        why_alone=peers.why_alone,
        forecasts=rows,
        known_ahead=influences(
            forecaster.tracks, served.terms.calendar, origins.T + np.arange(terms.steps_out), asked
        ),
        cautions=[
            *_set_aside(db, start, question.station),
            *overlap_cautions(db),
            *other_channels,
            *served.terms.calendar.cautions(rows[-1].time.date()),
            *_cautions(served, forecaster, made, asked, {row.station for row in rows}),
        ],
    )


def summary(db: Database, served: Served, key: str) -> Array | None:
    served, terms = under_present_names(db, served), TrafficTerms.of(served.terms)
    history = History(db, terms, int(terms.grid.start(_origin(terms, key))))
    tracks, origins, is_reporting = [], [], False
    for group in history.groups:
        origin = history.next_origin(group)
        if (track := history.track(group, np.array([origin]))).flows.stations:
            tracks.append(track)
            origins.append(origin)
            latest = track.flows.at(np.arange(origin - terms.steps_in, origin))
            is_reporting |= not np.isnan(latest).all()
    if not is_reporting:
        return None
    return Forecaster(served, tracks, np.array([origins])).forecast(np.array([origins])).summary


def _stations_asked(db: Database, station: str | None) -> list[str]:
    known = sorted(store.stations(db), key=natural_order)
    if not store.tallies(db):
        set_aside = doubts_in_words(doubts.find(db))
        raise Refusal(" ".join([_ALL_SET_ASIDE, *set_aside]) if set_aside else NO_READINGS)
    if station is not None and station not in known:
        raise Refusal(f'This device has no station "{station}". It has {_some(known)}.')
    return known if station is None else [station]


def _check_channels(db: Database, terms: TrafficTerms) -> list[str]:
    """Refuse if the device has none of the release's channels, and caution if it may have more."""
    held, wanted = set(store.channels(db)), set(held_names(db, terms.channels))
    unused, lacking = sorted(held - wanted), sorted(wanted - held)
    if not (unused and lacking):
        return []
    cause = (
        f"The release forecasts {', '.join(lacking)}, and this device counts {', '.join(unused)} "
        f"instead. {how_to_rename(unused, lacking)}."
    )
    if held.isdisjoint(wanted):
        raise Refusal(f"There is no forecast. {cause}")
    return [cause]


def _set_aside(db: Database, time: int, station: str | None) -> list[str]:
    stations = None if station is None else [station]
    return doubts_in_words(doubts.find(db, time - _DOUBTS_NAMED_FOR, stations))


def _starting_points(
    history: History, served: Served, asked: Sequence[str]
) -> tuple[list[Track], Array, int | None]:
    """The tracks, their origins, and when the first forecast starts, if there is any."""
    tracks, origins, start = [], [], None
    for group in history.groups:
        for origin in history.origins(group):
            track, at = history.track(group, np.array([origin])), np.array([[origin]])
            if set(group.stations).isdisjoint(asked):
                break
            is_asked = np.isin(track.flows.stations, asked)
            if is_asked.any() and Forecaster(served, [track], at).can_forecast(at)[is_asked].any():
                start = int(group.terms.grid.start(origin)) if start is None else start
                break
        if track.flows.stations:
            tracks.append(track)
            origins.append(origin)
    return tracks, np.array([origins]), start


def _key(terms: TrafficTerms, origin: int) -> str:
    return as_time(int(terms.grid.start(origin))).isoformat()


def _origin(terms: TrafficTerms, key: str) -> int:
    """The step that a peer's key names."""
    try:
        time = datetime.fromisoformat(key).replace(tzinfo=None)
    except ValueError:
        time = datetime.min
    origin = int(terms.grid.step_at(as_seconds(time)))
    if time.year not in YEARS or _key(terms, origin) != key:
        raise Refusal(f"A summary was asked for {key[:40]!r}, which is not the start of a step.")
    return origin


def _usable(peers: PeerSum, shape: tuple[int, int]) -> PeerSum:
    total = peers.total
    if total is None:
        return PeerSum(None, 0, peers.why_alone or "no peer answered")
    is_sound = total.size == np.prod(shape) and np.isfinite(total).all()
    total = total.reshape(1, *shape) if is_sound else total
    # The last column adds up keys, which are never negative.
    if not is_sound or (total[:, : SUMMARY_SHAPE[0], -1] < 0).any():
        return PeerSum(None, 0, "the peers' summaries do not fit this release")
    return PeerSum(total, peers.devices)


def _rows(
    made: Forecasts, tracks: Sequence[Track], origins: Sequence[int], asked: Sequence[str]
) -> list[Forecast]:
    wanted, rows = set(asked), []
    stations = [
        (name, track.terms, origin, delay)
        for track, origin in zip(tracks, origins, strict=True)
        for name, delay in zip(track.flows.stations, track.flows.delays, strict=True)
    ]
    for place, step, channel in np.argwhere(np.isfinite(made.counts[0])).tolist():
        name, terms, origin, delay = stations[place]
        if name in wanted:
            cell = 0, place, step, channel
            count, margin = float(made.counts[cell]), float(made.margins[cell])
            start, seconds = int(terms.grid.start(origin + step) + delay), terms.grid.interval
            about = name, start, seconds, step + 1, terms.channels[channel]
            rows.append(Forecast.of(*about, count, margin, made.is_open[0, place, step, 0]))
    return rows


def _cautions(
    served: Served, forecaster: Forecaster, made: Forecasts, asked: Sequence[str], given: set[str]
) -> list[str]:
    reporting = dict(zip(forecaster.stations, made.reporting[0].tolist(), strict=True))
    trained, named = set(served.private.rows), set(TrafficTerms.of(served.terms).named)
    borders = (link for track in forecaster.tracks for link in track.flows.borders)
    unanswered = {link[0] for link in borders if not named.issuperset(map(tag_of, link))}
    troubles = {
        "The latest steps have no readings, so the forecast rests on earlier days, for {}.": [
            name for name in asked if name in given and not reporting[name]
        ],
        "A shared link of {} does not cross: its other owner had not shared it, under the same "
        "two names, by this release's night.": [name for name in asked if name in unanswered],
        "This release was not trained on {}.": [
            name for name in asked if name in given and name not in trained
        ],
    }
    cautions = _lacking(asked, given)
    cautions += [text.format(_some(names)) for text, names in troubles.items() if names]
    if forecaster.margin_factor is None:
        cautions.append(
            "The interval is not calibrated: this device had too few held-out readings."
        )
    return cautions


def _lacking(asked: Sequence[str], given: set[str]) -> list[str]:
    names = [name for name in asked if name not in given]
    text = f"No forecast, for lack of readings that fit these steps, for {_some(names)}."
    return [text] if names else []


def _nothing_to_go_on(terms: TrafficTerms, history: History, time: datetime | None) -> Refusal:
    if time is None:
        start = _key(history.groups[0].terms, history.next_origin(history.groups[0]))
    else:
        start = _key(terms, int(terms.grid.step_at(as_seconds(time))))
    needed = (
        f"in the {terms.steps_in} steps before it"
        if terms.last_hour_only
        else "at that time of day in the eight weeks before it"
    )
    return Refusal(
        f"There is no forecast from {start}: there are no readings of "
        f"{', '.join(terms.channels)} {needed}. The stations may be closed then. "
        "Ask for another --time, or ingest newer readings."
    )


def _some(names: Sequence[str]) -> str:
    listed = ", ".join(f'"{name}"' for name in names[:5])
    return listed if len(names) <= 5 else f"{listed} and {len(names) - 5:,} more"
