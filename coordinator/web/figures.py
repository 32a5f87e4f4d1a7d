"""The figures and charts by which the dashboard tells what a night achieved."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from coordinator.records import Metrics, Night
from nightfleet_core.reports.elements import Bars, Lines, Table

MAX_ROWS = 100  # of a table

_LABELS = {"accuracy": "accuracy, %", "mae": "mean absolute error", "loss": "loss"}


class Quality:
    """The one metric by which the pages tell how good a model is."""

    def __init__(self, metrics: Iterable[Metrics]) -> None:
        names = {name for each in metrics for name in each}
        self.name = next((name for name in _LABELS if name in names), "loss")
        self.label = _LABELS[self.name]

    def of(self, metrics: Metrics) -> float:
        return metrics.get(self.name, math.nan) * (100 if self.name == "accuracy" else 1)

    def shown(self, metrics: Metrics) -> str:
        if math.isnan(value := self.of(metrics)):
            return ""
        return f"{value:.1f}%" if self.name == "accuracy" else f"{value:.4g}"

    def gain(self, ours: Metrics, theirs: Metrics) -> float:
        """How much better ours is, in points of accuracy or in percent of an error."""
        a, b = self.of(ours), self.of(theirs)
        return a - b if self.name == "accuracy" else 100 * (b - a) / abs(b) if b else math.nan

    def gain_shown(self, gain: float) -> str:
        unit = " points" if self.name == "accuracy" else "%"
        return "" if math.isnan(gain) else f"{gain:+.1f}{unit}"


def gains_of(night: Night) -> list[tuple[str, float]]:
    """Each device's gain over the baseline, smallest first. A secure job has no single scores."""
    quality = Quality(night.by_device.values())
    gains = (
        (name, quality.gain(ours, night.baseline_by_device.get(name, {})))
        for name, ours in night.by_device.items()
    )
    return sorted(gains, key=lambda each: math.inf if math.isnan(each[1]) else each[1])


def quality_by_night(job: str, newest_first: Sequence[Night]) -> Lines | None:
    """A chart of a job's nights, unless the coordinator was told the scores of none."""
    if not (nights := [night for night in reversed(newest_first) if night.baseline_metrics]):
        return None
    quality, last = Quality(night.metrics for night in nights), len(nights) - 1
    return Lines(
        f"{job}, on each night's held-out records",
        range(len(nights)),
        {
            "the night's model": [quality.of(night.metrics) for night in nights],
            "simple baseline": [quality.of(night.baseline_metrics) for night in nights],
        },
        "night",
        quality.label,
        {at: nights[at].name for at in range(last, -1, -max(1, math.ceil(last / 3)))},
    )


def quality_by_round(night: Night) -> list[Lines | Table]:
    """A chart and a table of a night's rounds, once the first has ended."""
    if not night.heard_by_round or night.is_apart:
        return []
    quality, scored = Quality(night.by_round.values()), sorted(night.by_round.items())
    series = {"the night's model": [quality.of(metrics) for _, metrics in scored]}
    if night.baseline_metrics:
        series["simple baseline"] = [quality.of(night.baseline_metrics)] * len(scored)
    numbers = [number for number, _ in scored]
    chart = Lines("On held-out records", numbers, series, "rounds done", quality.label)
    rows = [
        (
            str(number),
            f"{heard:,}",
            quality.shown(night.by_round.get(number, {})),
            *([str(night.groups_by_round.get(number, ""))] if night.groups_by_round else []),
        )
        for number, heard in sorted(night.heard_by_round.items(), reverse=True)[:MAX_ROWS]
    ]
    header = ("Round", "Updates", f"{quality.name.capitalize()} after it", "Groups")
    return [*[chart] * bool(scored), Table(header[: len(rows[0])], rows)]


def group_sizes(night: Night) -> Bars | None:
    """A chart of how many devices each group has, under a method that groups."""
    if not (sizes := dict(sorted(Counter(night.lineup.groups.values()).items()))):
        return None
    series = {"devices": list(sizes.values())}
    return Bars(f"After {night.name}", list(map(str, sizes)), series, "group", "devices")
