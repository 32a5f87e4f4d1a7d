"""What a night of the traffic task costs. Each window has one example for each station.

The factors are fitted to measurements, and benchmarks/pruning.py holds them against real agents.
"""

from nightfleet_core.footprint import Footprint, offered
from nightfleet_core.models.pruning import kept_units
from nightfleet_core.values import Json
from nightfleet_tasks.traffic.records.clock import DAY, MINUTE
from nightfleet_tasks.traffic.settings import TrafficSettings
from nightfleet_tasks.traffic.training.dataset import BATCH_WINDOWS
from nightfleet_tasks.traffic.training.grid import Grid
from nightfleet_tasks.traffic.training.terms import Coverage

_TYPICAL_STATIONS = 20
_SCORED_BATCHES = 24  # the held-out windows, counted in training batches


def footprint(
    settings: TrafficSettings, ratio: float, stations: int | None, details: Json
) -> Footprint:
    stations = stations or _TYPICAL_STATIONS
    typical = Coverage(
        channels=("entries", "exits"),
        grid=Grid(interval=15 * MINUTE, offset=0),
        days="1" * 63,
        hours=tuple(range(24)),
    )
    coverage = offered(Coverage, details, typical)
    channels, hidden = len(coverage.channels), kept_units(settings.hidden, ratio)
    counts = stations * channels * coverage.days.count("1") * DAY / coverage.grid.interval
    weights = count_weights(settings, channels, hidden)

    window = channels * (settings.steps_in + settings.steps_out)
    for_station = 6 * weights + 900 * hidden + 8e3 * window
    step_work = 5e7 + BATCH_WINDOWS * stations * for_station
    return Footprint(
        basis=f"{stations:,} stations",
        weights=weights,
        record_bytes=50 * counts,
        step_bytes=1.5e7 + BATCH_WINDOWS * stations * (110 * hidden + 400 * window),
        steps=settings.round_steps,
        step_work=step_work,
        preparing_work=1e10 + 1e5 * counts,
        scoring_work=0.4 * _SCORED_BATCHES * step_work,
        answer_work=2e7 + 0.5 * stations * for_station,
        signature_steps=settings.round_steps,
        exchange_work=2.3e8 + 0.6 * step_work,
    )


def count_weights(settings: TrafficSettings, channels: int, hidden: int) -> int:
    """The shared ones."""
    past, future = channels * settings.steps_in, channels * settings.steps_out
    context, clock = (
        (2 * past + future, 12) if settings.last_hour_only else (3 * past + 2 * future, 13)
    )
    for_unit = 2 * hidden + past + context + clock + 2 * future + 67
    return hidden * for_unit + 8 * past + (past + context + 10) * future + 552
