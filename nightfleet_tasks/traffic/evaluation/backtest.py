"""Forecasts a test period with the files that the devices serve, exchanges included."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.models.served import Served
from nightfleet_core.study import TrainedFleet
from nightfleet_core.values import Array, Arrays
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.evaluation import sifting
from nightfleet_tasks.traffic.evaluation.days_ahead import DaysAhead
from nightfleet_tasks.traffic.records.channel_kinds import are_counts
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, as_date, as_time, day_number
from nightfleet_tasks.traffic.records.series import Records
from nightfleet_tasks.traffic.serving.forecaster import Forecaster, Forecasts
from nightfleet_tasks.traffic.training.dataset import Notes
from nightfleet_tasks.traffic.training.grid import Flows, present_intervals
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import (
    Track,
    origins_at,
    side_by_side,
    stations_of,
    tracks_of,
)
from nightfleet_tasks.traffic.training.usual import (
    HistoricalAverage,
    days_back,
    usual_counts,
    workdays,
)
from nightfleet_tasks.traffic.training.windows import by_station, steps_ahead, window_steps

_BLOCK_ORIGINS = 64
_MOST_VALUES = 100_000_000
# Each is a kind of day (whether it is a workday) and its hours.
_MOMENTS = {
    "Workday morning": (True, range(7, 9)),
    "Workday evening": (True, range(17, 19)),
    "Weekend afternoon": (False, range(13, 17)),
}
_DAILY_MOMENTS = {"Workday": (True, range(24)), "Weekend": (False, range(24))}
_MOMENT_ORIGINS = 16


@dataclass(frozen=True)
class TrafficBacktest:
    """One method's forecasts for the test period, beside what was counted.

    The large arrays are (origins, stations, steps ahead, channels), NaN where there is none.
    """

    method: str
    terms: TrafficTerms
    days: range
    origins: Array
    whole: Array  # for each origin: is it in the test period, and no step of its window closed?
    stations: tuple[str, ...]
    owners: tuple[str, ...]  # of each station
    delays: Array
    left_out: tuple[str, ...]  # stations without a model, or off the grid
    summed: int  # as in `Flows`
    unfit: int
    truth: Array
    forecast: Array
    margins: Array
    alone: Array | None  # what the devices forecast without their peers, if they have any
    average: Array
    usual: Array
    last: Array | None  # the last value repeated, if some channel is no count
    days_ahead: DaysAhead
    affinities: Mapping[str, tuple[Array, Array]]  # by moment, the stations' queries and keys
    by_round: Mapping[int, Mapping[str, float]]
    other_steps: Sequence["TrafficBacktest"] = ()  # of the stations that keep a step of their own

    def predictions(self) -> Iterator[tuple[str, str, int, str, float]]:
        for place, station in enumerate(self.stations):
            times = (
                self.terms.grid.start(steps_ahead(self.terms, self.origins)) + self.delays[place]
            )
            in_words = {time: as_time(time).isoformat() for time in np.unique(times).tolist()}
            made = ~np.isnan(self.forecast[:, place])
            origin, step, channel = np.nonzero(made)
            counts = self.forecast[:, place][made].astype(np.float64).round(3)
            columns = times[origin, step], step + 1, channel, counts
            for time, ahead, column, count in zip(
                *(each.tolist() for each in columns), strict=True
            ):
                yield station, in_words[time], ahead, self.terms.channels[column], count
        for other in self.other_steps:
            yield from other.predictions()


class _Owner(NamedTuple):
    name: str
    served: Served
    tracks: list[Track]  # what it knew when it forecast
    believed: Records  # what it believes in the end


def backtest(trained: TrainedFleet[Records], test_from: date) -> TrafficBacktest:
    """Of the stations that have the commonest step, with the rest in `other_steps`."""
    terms = TrafficTerms.of(next(iter(trained.served.values())).terms)
    believed = {device: sifting.believed(its) for device, its in trained.records.items()}
    days = _test_days(believed.values(), test_from)
    read = range(terms.training_days.start - terms.steps_in - days_back(terms)[-1], days.stop)
    owners = []
    for device, served in trained.served.items():
        seen = sifting.as_first_seen(trained.records[device], days.start).during(read)
        before = seen.during(range(read.start, days.start))
        intervals = present_intervals(seen.times() | before.times())
        if tracks := tracks_of(seen, terms, intervals):
            owners.append(_Owner(device, served, tracks, believed[device].during(read)))
    sizes = Counter(
        track.terms for owner in owners for track in owner.tracks for _ in track.flows.stations
    )
    main, *others = (_on_one_grid(trained, owners, its, days) for its, _ in sizes.most_common())
    everyone = {station for records in trained.records.values() for station in records.series}
    left_out = everyone.difference(*(stations_of(owner.tracks) for owner in owners))
    return replace(main, left_out=tuple(sorted(left_out)), other_steps=others)


def _on_one_grid(
    trained: TrainedFleet[Records], owners: Sequence[_Owner], terms: TrafficTerms, days: range
) -> TrafficBacktest:
    calendar = owners[0].served.terms.calendar
    found = [(owner, its.flows) for owner in owners for its in owner.tracks if its.terms == terms]
    flows = [its for _, its in found]
    truths = [Track.of(owner.believed, terms).flows.of(its.stations) for owner, its in found]
    stations = tuple(station for its in flows for station in its.stations)
    is_ours = np.array(
        [its.terms == terms for owner in owners for its in owner.tracks for _ in its.flows.stations]
    )
    open_steps = np.unique(np.concatenate([its.steps for its in truths]))
    tested = terms.grid.steps_of(days)
    _check_size(days, tested.size * len(stations) * terms.steps_out * len(terms.channels))
    # The first origins lie before the test period, so that each of its times has every step ahead.
    origins = np.arange(tested[0] - terms.steps_out + 1, tested[-1] + 1)
    times = terms.grid.start(origins)
    moments = _moments(terms, calendar, open_steps)
    needed = np.concatenate([times, *moments.values()])
    serving = [Forecaster(its.served, its.tracks, origins_at(its.tracks, needed)) for its in owners]
    fleet = [
        Forecaster(released, its.tracks, origins_at(its.tracks, needed)) if released else same
        for its, same in zip(owners, serving, strict=True)
        for released in [its.served.in_place_of]
    ]
    exchanges = trained.exchanges and len(fleet) > 1
    made = _forecast(serving, fleet if exchanges else (), times, is_ours)
    ahead = steps_ahead(terms, origins)
    for counts in made.values():
        counts.swapaxes(1, 2)[~np.isin(ahead, tested)] = np.nan
    known = [_known(its, terms, calendar, ahead) for its in flows]
    noted = (
        Notes.model_validate(owner.served.private.notes).applied_to(Track(terms, its))
        for owner, its in found
    )
    return TrafficBacktest(
        method=trained.method,
        terms=terms,
        days=days,
        origins=origins,
        whole=(origins >= tested[0])
        & np.isin(window_steps(terms, origins), open_steps).all(axis=1),
        stations=stations,
        owners=tuple(owner.name for owner, its in found for _ in its.stations),
        delays=np.concatenate([its.delays for its in flows]),
        left_out=(),
        summed=sum(its.summed for its in flows),
        unfit=sum(its.unfit for its in flows),
        forecast=made["forecast"],
        margins=made["margins"],
        alone=made.get("alone"),
        truth=side_by_side([by_station(its.at(ahead)) for its in truths]),
        average=side_by_side([its["average"] for its in known]),
        usual=side_by_side([its["usual"] for its in known]),
        last=side_by_side([its["last"] for its in known]) if "last" in known[0] else None,
        days_ahead=DaysAhead(list(zip(noted, truths, strict=True)), calendar),
        affinities=_affinities(fleet, moments, is_ours) if exchanges or len(fleet) == 1 else {},
        by_round=trained.by_round,
    )


def _test_days(owners: Iterable[Records], test_from: date) -> range:
    newest = max(day for records in owners for day in records.tallies())
    if newest < day_number(test_from):
        raise Refusal(
            f"There is nothing to test on: the readings end on {as_date(newest)}, before "
            f"{test_from}. Give an earlier --test-from."
        )
    return range(day_number(test_from), newest + 1)


def _check_size(days: range, values: int) -> None:
    if values > _MOST_VALUES:
        raise Refusal(
            f"A test period of {len(days):,} days means {values:,} forecasts, and the limit is "
            f"{_MOST_VALUES:,}. Give a later --test-from."
        )


def _forecast(
    serving: Sequence[Forecaster], exchanging: Sequence[Forecaster], times: Array, kept: Array
) -> Arrays:
    blocks = []
    for start in range(0, times.size, _BLOCK_ORIGINS):
        block = times[start : start + _BLOCK_ORIGINS]
        alone = [device.forecast(origins_at(device.tracks, block)) for device in serving]
        made = _with_peers(serving, exchanging, block, alone) if exchanging else alone
        arrays = {
            "forecast": side_by_side([each.counts for each in made]),
            "margins": side_by_side([each.margins for each in made]),
        }
        if exchanging:
            arrays["alone"] = side_by_side([each.counts for each in alone])
        blocks.append({name: array[:, kept] for name, array in arrays.items()})
    return {name: np.concatenate([arrays[name] for arrays in blocks]) for name in blocks[0]}


def _with_peers(
    serving: Sequence[Forecaster],
    exchanging: Sequence[Forecaster],
    times: Array,
    alone: Sequence[Forecasts],
) -> list[Forecasts]:
    """A device that serves another model gives the release's summary, and forecasts alone."""
    devices = list(zip(serving, exchanging, alone, strict=True))
    total = np.sum(
        [
            (
                own if device is released else released.forecast(origins_at(device.tracks, times))
            ).summary
            for device, released, own in devices
        ],
        axis=0,
        dtype=np.float64,
    )
    return [
        device.forecast(origins_at(device.tracks, times), total - own.summary)
        if device is released
        else own
        for device, released, own in devices
    ]


def _known(flows: Flows, terms: TrafficTerms, calendar: Calendar, ahead: Array) -> Arrays:
    """What the rules without a model say."""
    steps, rows = np.unique(ahead, return_inverse=True)
    known = {
        "average": by_station(HistoricalAverage(flows, terms, calendar).at(ahead)),
        "usual": by_station(usual_counts(flows, terms, calendar, steps).counts[rows]),
    }
    if not are_counts(terms.channels).all():
        known["last"] = known["usual"]
        for back in range(terms.steps_in, 0, -1):
            read = by_station(flows.at(ahead[:, :1] - back))
            known["last"] = np.where(np.isnan(read), known["last"], read)
    return known


def _moments(terms: TrafficTerms, calendar: Calendar, steps: Array) -> Arrays:
    """The latest times of each moment, from before the test period if it has none."""
    is_workday = workdays(calendar, terms.grid.day(steps))
    hour = terms.grid.start(steps) % DAY // HOUR
    moments = _MOMENTS if terms.grid.interval <= 2 * HOUR else _DAILY_MOMENTS
    found = {
        name: steps[(is_workday == kind) & np.isin(hour, hours)][-_MOMENT_ORIGINS:]
        for name, (kind, hours) in moments.items()
    }
    return {name: terms.grid.start(origins) for name, origins in found.items() if origins.size}


def _affinities(
    fleet: Sequence[Forecaster], moments: Arrays, kept: Array
) -> dict[str, tuple[Array, Array]]:
    affinities = {}
    for name, times in moments.items():
        made = [device.forecast(origins_at(device.tracks, times)) for device in fleet]
        queries, keys = [each.query for each in made], [each.key for each in made]
        affinities[name] = side_by_side(queries)[:, kept], side_by_side(keys)[:, kept]
    return affinities
