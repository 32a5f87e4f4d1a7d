"""Errors of several methods, all on the same test values."""

from collections.abc import Sequence

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.values import Array, Arrays, Json
from nightfleet_tasks.traffic.evaluation.backtest import TrafficBacktest
from nightfleet_tasks.traffic.records.clock import MINUTE, as_date

AVERAGE, USUAL, LAST = "historical average", "usual day", "last value"

_DISTANCES, _WHOLE_DAYS = (1, 7), 14


def figures(chosen: TrafficBacktest, rivals: Sequence[TrafficBacktest]) -> Json:
    """The content of report.json."""
    # Pooled records can settle on another grid than their owners do.
    rivals = [rival for rival in rivals if _is_comparable(rival, chosen)]
    forecasts = {each.method: _aligned(each, chosen) for each in (chosen, *rivals)}
    forecasts |= {AVERAGE: chosen.average, USUAL: chosen.usual}
    forecasts |= {} if chosen.last is None else {LAST: chosen.last}
    scored = _scored(chosen, forecasts)
    truth = np.where(scored, chosen.truth, np.nan)
    owners = _owners(chosen, rivals)
    inside = np.abs(chosen.forecast - truth) <= chosen.margins
    terms = chosen.terms
    return {
        "stations": len(chosen.stations),
        "stations_left_out": list(chosen.left_out),
        "channels": list(terms.channels),
        "interval_minutes": terms.grid.interval // MINUTE,
        "training_from": terms.first.isoformat(),
        "held_out_from": terms.held_out_from.isoformat(),
        "test_from": as_date(chosen.days[0]).isoformat(),
        "test_to": as_date(chosen.days[-1]).isoformat(),
        "test_windows": int(scored.any(axis=(1, 2, 3)).sum()),
        "test_values": int(scored.sum()),
        "owners": {owner: int((owners == owner).sum()) for owner in dict.fromkeys(owners.tolist())},
        "methods": {
            name: _breakdown(its, truth, owners, terms.channels) for name, its in forecasts.items()
        },
        "alone": None if chosen.alone is None else errors(chosen.alone, truth),
        "other_steps": [_of_other_step(each) for each in chosen.other_steps],
        "stations_named": len(terms.named),
        "whole_days": chosen.days_ahead.figures(chosen.days[-_WHOLE_DAYS:], _DISTANCES),
        "interval": {
            "coverage": _mean(inside[scored]),
            "coverage_by_step": [
                _mean(inside[:, :, step][scored[:, :, step]]) for step in range(terms.steps_out)
            ],
        },
    }


def errors(forecast: Array, truth: Array) -> dict[str, float | None]:
    """Over the values that have a truth. MAPE is in percent, and skips counts of zero."""
    known = ~np.isnan(truth)
    counts = truth[known].astype(np.float64)
    error = np.abs(forecast[known] - counts)
    squared = _mean(error**2)
    return {
        "mae": _mean(error),
        "rmse": None if squared is None else squared**0.5,
        "mape": _mean(100 * error[counts > 0] / counts[counts > 0]),
    }


def _of_other_step(tested: TrafficBacktest) -> Json:
    """Counts of another step are of another size, so they are scored apart."""
    forecasts = {tested.method: tested.forecast, AVERAGE: tested.average, USUAL: tested.usual}
    truth = np.where(np.isnan(list(forecasts.values())).any(axis=0), np.nan, tested.truth)
    return {
        "interval_minutes": tested.terms.grid.interval // MINUTE,
        "stations": list(tested.stations),
        "methods": {name: errors(its, truth) for name, its in forecasts.items()},
    }


def _scored(chosen: TrafficBacktest, forecasts: Arrays) -> Array:
    """The values that count: those of whole windows that have a truth and every forecast."""
    known = ~np.isnan(chosen.truth)
    for forecast in forecasts.values():
        known &= ~np.isnan(forecast)
    whole = known & chosen.whole[:, None, None, None]
    if not known.any():
        raise Refusal(
            f"No reading from {as_date(chosen.days[0])} on can be scored: none is of a station and "
            "a time of day that the training days have too. Give another --test-from."
        )
    return np.asarray(whole if whole.any() else known)


def _breakdown(forecast: Array, truth: Array, owners: Array, channels: Sequence[str]) -> Json:
    steps = range(truth.shape[2])
    return {
        **errors(forecast, truth),
        "by_step": [errors(forecast[:, :, step], truth[:, :, step]) for step in steps],
        "by_channel": {
            name: errors(forecast[..., at], truth[..., at]) for at, name in enumerate(channels)
        },
        "by_owner": {
            owner: errors(forecast[:, owners == owner], truth[:, owners == owner])
            for owner in dict.fromkeys(owners.tolist())
        },
    }


def _owners(chosen: TrafficBacktest, rivals: Sequence[TrafficBacktest]) -> Array:
    """Each station's owner. A pooled run knows none, so it takes a rival's."""
    divided = max((chosen, *rivals), key=lambda each: len(set(each.owners)))
    owners = dict(zip(chosen.stations, chosen.owners, strict=True))
    owners.update(zip(divided.stations, divided.owners, strict=True))
    return np.array([owners[station] for station in chosen.stations])


def _is_comparable(rival: TrafficBacktest, chosen: TrafficBacktest) -> bool:
    same_grid = rival.terms.grid == chosen.terms.grid and rival.days == chosen.days
    return same_grid and set(chosen.terms.channels) <= set(rival.terms.channels)


def _aligned(rival: TrafficBacktest, chosen: TrafficBacktest) -> Array:
    """The rival's forecasts for the chosen method's stations and channels."""
    places = {station: place for place, station in enumerate(rival.stations)}
    theirs = np.array([places.get(station, -1) for station in chosen.stations])
    channels = [rival.terms.channels.index(channel) for channel in chosen.terms.channels]
    forecast = rival.forecast[:, theirs][..., channels]
    forecast[:, theirs < 0] = np.nan
    return forecast


def _mean(values: Array) -> float | None:
    return float(values.mean()) if values.size else None
