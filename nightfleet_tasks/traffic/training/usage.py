"""How a night of the traffic task uses its model. Each window has one example for each station.

The factors are fitted to measurements, and benchmarks/pruning.py holds them against real agents.
"""

from nightfleet_core.footprint import Usage, offered
from nightfleet_core.terms import UNDATED
from nightfleet_core.values import Json
from nightfleet_tasks.traffic.records.channel_kinds import are_counts
from nightfleet_tasks.traffic.records.clock import DAY, MINUTE
from nightfleet_tasks.traffic.settings import TrafficSettings
from nightfleet_tasks.traffic.training.dataset import BATCH_WINDOWS
from nightfleet_tasks.traffic.training.grid import Grid
from nightfleet_tasks.traffic.training.terms import Coverage, TrafficTerms

_TYPICAL_STATIONS = 20
_FOR_ROADS = 3  # their windows take so many times as long to make
_SCORED_BATCHES = 24  # the held-out windows, counted in training batches


def typical_terms(settings: TrafficSettings) -> TrafficTerms:
    of_model = {"steps_in", "steps_out", "last_hour_only"}
    return TrafficTerms(
        **dict(_typical_coverage()),
        **settings.model_dump(include=of_model),
        hidden=settings.hidden,
        first=UNDATED,
        held_out_from=UNDATED,
    )


def usage(settings: TrafficSettings, stations: int | None, details: Json) -> Usage:
    stations = stations or _TYPICAL_STATIONS
    coverage = offered(Coverage, details, _typical_coverage())
    channels = len(coverage.channels)
    counts = stations * channels * coverage.days.count("1") * DAY / coverage.grid.interval
    window = channels * (settings.steps_in + settings.steps_out)
    is_road = coverage.shared or not are_counts(coverage.channels).all()
    making = 5e3 * (_FOR_ROADS if is_road and not settings.last_hour_only else 1)
    return Usage(
        basis=f"{stations:,} stations",
        examples=settings.round_steps * BATCH_WINDOWS,
        steps=settings.round_steps,
        batch=BATCH_WINDOWS,
        lengths={"stations": stations},
        held_out=_SCORED_BATCHES * BATCH_WINDOWS,
        record_bytes=50 * counts,
        preparing_work=1e10 + 1e5 * counts,
        batch_work=2e7 + making * BATCH_WINDOWS * stations * window,
        exchange_work=2.3e8,
    )


def _typical_coverage() -> Coverage:
    return Coverage(
        channels=("entries", "exits"),
        grid=Grid(interval=15 * MINUTE, offset=0),
        days="1" * 63,
        hours=tuple(range(24)),
    )


def count_weights(settings: TrafficSettings, channels: int, hidden: int) -> int:
    """The shared ones, for a link's budget, which is needed before any model is compiled."""
    past, future = channels * settings.steps_in, channels * settings.steps_out
    context, clock = (
        (2 * past + future, 12) if settings.last_hour_only else (3 * past + 2 * future, 13)
    )
    for_unit = 2 * hidden + past + context + clock + 2 * future + 67
    return hidden * for_unit + 8 * past + (past + context + 10) * future + 552
