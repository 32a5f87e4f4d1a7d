"""How a simulation's figures vary from seed to seed."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from nightfleet_core.reports.elements import Element, Marks, Section, Table, Text
from nightfleet_core.study import Report
from nightfleet_core.values import Json

MOST_SEEDS = 100
_MOST_DRAWN = 5  # methods in one picture's key; the table has them all

Scores = dict[str, dict[str, float]]  # by metric, and then by method or baseline


@dataclass(frozen=True)
class Spread:
    """One figure of one method, for each seed."""

    values: list[float]

    @property
    def mean(self) -> float:
        return sum(self.values) / len(self.values)

    @property
    def deviation(self) -> float:
        """That of a sample. A seed that lacks the figure leaves none, and no mean."""
        return statistics.stdev(self.values) if math.isfinite(self.mean) else math.nan

    def in_words(self) -> str:
        if not math.isfinite(self.mean):
            return "-"
        return f"{self.mean:.4g} ± {self.deviation:.2g}"


def scores_in(figures: Json, method: str) -> Scores:
    """The figures of a report that have one number for each method.

    A study gives them as `{metric: {method: number}}` or as `{"methods": {method: {metric: ...}}}`.
    """
    by_metric = dict(figures)
    if isinstance(methods := figures.get("methods"), Mapping):
        its_own = {name: own for name, own in methods.items() if isinstance(own, Mapping)}
        for metric in its_own.get(method, ()):
            by_metric[metric] = {name: own.get(metric) for name, own in its_own.items()}
    return {
        metric: {name: math.nan if each is None else float(each) for name, each in found.items()}
        for metric, found in by_metric.items()
        if isinstance(found, Mapping)
        and method in found
        and all(isinstance(each, float | int | None) for each in found.values())
    }


def report_over(by_seed: Mapping[int, Scores]) -> Report:
    """The mean and the deviation of each score, for report.json, the terminal and the page."""
    seeds, first = list(by_seed), next(iter(by_seed.values()))
    spreads = {
        metric: {
            name: Spread([each.get(metric, {}).get(name, math.nan) for each in by_seed.values()])
            for name in names
        }
        for metric, names in first.items()
    }
    figures = {
        metric: {
            name: {"mean": each.mean, "deviation": each.deviation, "values": each.values}
            for name, each in by_name.items()
        }
        for metric, by_name in spreads.items()
    }
    about = f"Mean ± standard deviation over {len(seeds)} seeds, {seeds[0]} to {seeds[-1]}"
    summary = [f"That was seed {seeds[0]}. {about}:"]
    if not spreads:
        summary.append("  none, since no figure of the study has one number for each method")
    parts: list[Element] = [Text(f"{about}. The rest of this page is of seed {seeds[0]}.")]
    for metric, by_name in spreads.items():
        label, names = metric.replace("_", " "), [name.replace("_", " ") for name in by_name]
        rows = [
            (name, each.in_words(), f"{min(each.values):.4g}", f"{max(each.values):.4g}")
            for name, each in zip(names, by_name.values(), strict=True)
        ]
        summary.append(f"  {label}: {', '.join(f'{row[0]} {row[1]}' for row in rows)}")
        parts.append(Table(("method", label, "lowest", "highest"), rows))
        if metric == next(iter(spreads)):
            drawn = list(zip(names, by_name.values(), strict=True))[:_MOST_DRAWN]
            series = {name: each.values for name, each in drawn}
            parts.append(Marks("By seed", [f"seed {seed}" for seed in seeds], series, label))
    return Report({"seeds": seeds, "over_seeds": figures}, summary, [Section("Over seeds", parts)])
