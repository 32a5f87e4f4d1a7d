"""What the simulation's report and a device's page both draw."""

import math

import numpy as np

from nightfleet_core.reports.elements import Band, Lines
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.channel_kinds import kind_of
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, as_time

_MOST_TICKS = 6


def shown_steps(interval: int) -> int:
    """Two days, within what the eye can follow."""
    return min(max(2 * DAY // interval, 42), 288)


def timeline(
    title: str, channel: str, times: Array, truth: Array, name: str, forecast: Array, margins: Array
) -> Lines:
    """A channel over time, with a named forecast and its interval."""
    is_count = kind_of(channel) == "count"
    hours = (times - times[0]) / HOUR
    return Lines(
        title,
        x=hours.tolist(),
        series={"counted" if is_count else "measured": truth.tolist(), name: forecast.tolist()},
        x_label=f"from {as_time(times[0]):%Y-%m-%d}",
        y_label="count" if is_count else channel,
        x_ticks=_ticks(int(times[0]), int(times[-1])),
        band=Band(
            "80% interval",
            np.maximum(forecast - margins, 0).tolist(),
            (forecast + margins).tolist(),
        ),
    )


def _ticks(first: int, last: int) -> dict[float, str]:
    least = (last - first) / _MOST_TICKS
    choices = (hours * HOUR for hours in (1, 3, 6, 12) if hours * HOUR >= least)
    gap = next(choices, math.ceil(least / DAY) * DAY)
    midnight = "%d %b" if gap >= DAY else "%a"
    times = range(math.ceil(first / gap) * gap, last + 1, gap)
    return {
        (time - first) / HOUR: as_time(time).strftime("%H:%M" if time % DAY else midnight)
        for time in times
    }
