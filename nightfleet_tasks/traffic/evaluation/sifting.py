"""Sets aside in a simulation's records what a device sets aside in its store."""

from dataclasses import replace

import numpy as np

from nightfleet_core.records.stray_days import BELIEVED
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.clock import DAY
from nightfleet_tasks.traffic.records.screening import SPELL, Verdict, judge, screen
from nightfleet_tasks.traffic.records.series import Records, Series


def set_aside(records: Records) -> dict[str, Array]:
    """For each station, which counts a device that held all these would not use."""
    verdicts = {name: screen(series) for name, series in records.series.items()}
    timely = without(records, {name: its == Verdict.LONE for name, its in verdicts.items()})
    strays = [day for day, verdict in judge(timely.tallies()).items() if verdict != BELIEVED]
    return {
        name: ((verdicts[name] > 0) | np.isin(series.times // DAY, strays)[:, None])
        & ~np.isnan(series.counts)
        for name, series in records.series.items()
    }


def believed(records: Records) -> Records:
    return without(records, set_aside(records))


def known_before(records: Records, day: int) -> Records:
    """What a device believed at the start of that day."""
    return believed(_before(records, day))


def as_first_seen(records: Records, day: int) -> Records:
    """`known_before` that day, and then each count that was believed when it was the newest."""
    earlier, masks = set_aside(_before(records, day)), {}
    for name, series in records.series.items():
        spells = np.unique(series.times[series.times >= day * DAY] // SPELL).tolist()
        masks[name] = screen(series, spells, hindsight=False) > 0
        masks[name][: len(earlier[name])] = earlier[name]
    return without(records, masks)


def _before(records: Records, day: int) -> Records:
    """Unlike `Records.during`, this keeps every station and channel."""
    cut = {}
    for name, series in records.series.items():
        stop = np.searchsorted(series.times, day * DAY)
        cut[name] = Series(series.times[:stop], series.counts[:stop])
    return replace(records, series=cut)


def without(records: Records, masks: dict[str, Array]) -> Records:
    series = dict(records.series)
    for name, mask in masks.items():
        if mask.any():
            counts = np.where(mask, np.float32("nan"), series[name].counts)
            is_kept = ~np.isnan(counts).all(axis=1)
            series[name] = Series(series[name].times[is_kept], counts[is_kept])
    return replace(records, series=series).of(series)
