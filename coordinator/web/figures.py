"""The figures and charts by which the dashboard tells what a night achieved."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from coordinator.records import Metrics, Night
from coordinator.watching.days import DaysView, ScorecardView
from nightfleet_core.day.choice import catching_up
from nightfleet_core.reports.elements import Bars, Element, Headlines, Lines, Table, Text
from nightfleet_core.reports.markup import tag

MAX_ROWS = 100  # of a table

_LABELS = {"accuracy": "accuracy, %", "mae": "mean absolute error", "loss": "loss"}
_MOST_NIGHTS = 92  # in a chart of the scorecard
_LEAST_SPAN = 0.1
_SCORECARD = {
    "mae": ("Mean error", "{:,.4g}"),
    "baseline_mae": ("The simple rule's", "{:,.4g}"),
    "bias": ("Bias", "{:+.1%}"),
    "coverage": ("In the interval", "{:.1%}"),
    "accuracy": ("Right choices", "{:.1%}"),
    "baseline_accuracy": ("Right by the rule", "{:.1%}"),
}
_SERVING = {"fleet": "Serve the fleet's model", "own": "Their own", "rule": "The simple rule"}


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
        least_span=_LEAST_SPAN,
    )


def scorecard(days: DaysView, newest_first: Sequence[Night]) -> list[Element]:
    """The newest sum of the devices' scorecards, and charts of the earlier ones."""
    if days.scorecard is None:
        why = (
            "No recent night has brought a scorecard. The first comes with the night after devices "
            "have served for a day, if they are enough for a secure sum and the job is not "
            "private. "
        )
        command = tag("code", "nightfleet agent scorecard")
        return [tag("p", why, command, " on a device shows its own.", class_="prose")]
    newest = days.scorecard.figures
    shown = {
        k: form.format(newest[name]) for name, (k, form) in _SCORECARD.items() if name in newest
    }
    if "reminders" in newest:
        shown["Reminders right"] = f"{newest['right_reminders'] / newest['reminders']:.1%}"
    about = (
        f"What {days.scorecard.devices:,} devices answered, against what then happened, on the "
        f"days that they told of in {days.scorecard.night}. A bias below zero means that the "
        "forecasts ran low."
    )
    cards = [*filter(None, map(ScorecardView.of, newest_first[:_MOST_NIGHTS]))][::-1]
    last = len(cards) - 1
    ticks = {float(at): cards[at].night for at in range(last, -1, -max(1, math.ceil(last / 3)))}

    def chart(title: str, name: str, unit: str, scale: int) -> Lines:
        series = {
            label: [scale * each.figures.get(key, math.nan) for each in cards]
            for label, key in (("served", name), ("simple rule", f"baseline_{name}"))
        }
        return Lines(title, range(len(cards)), series, "night", unit, ticks, least_span=_LEAST_SPAN)

    charts = ("Mean error", "mae", "error", 1), ("Bias", "bias", "%", 100)
    return [
        Text(about),
        Headlines(shown),
        *(chart(*its) for its in charts if last and its[1] in newest),
    ]


def choices(days: DaysView) -> list[Element]:
    """How many devices serve which model, and what the fleet's gains over training alone."""
    shown = {_SERVING[model]: f"{count:,}" for model, count in days.serving.items()}
    about = (
        "Each device compares the fleet's model, one that it trains alone and the simple rule on "
        "its held-out records. It serves the fleet's unless another is better beyond noise. "
    )
    if days.gain_over_alone is not None:
        shown["Gain over training alone"] = f"{days.gain_over_alone:+.1%}"
        about += f"The gain is in held-out loss. {catching_up(days.own_training or 0)}"
    return [Text(about), Headlines(shown)] if shown else []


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
