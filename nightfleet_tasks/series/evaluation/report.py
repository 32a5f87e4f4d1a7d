"""The write-up of a simulation of the series task."""

import math
from collections.abc import Sequence

import numpy as np

from nightfleet_core.records.wording import counted
from nightfleet_core.reports.elements import (
    Element,
    Headlines,
    Lines,
    Section,
    Table,
    Text,
    in_percent,
)
from nightfleet_core.study import BASELINE, Report, curve
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_core.values import Json
from nightfleet_tasks.series.evaluation import backtest
from nightfleet_tasks.series.evaluation.backtest import RULE_LIMIT, SeriesBacktest, Tested
from nightfleet_tasks.series.serving.charts import score_chart, value_chart
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.training.terms import SeriesTerms

ALWAYS = "always on"
_MOST_LISTED, _MOST_DRAWN = 200, 6
_TITLES = {"f1": "F1", "mae": "MAE", "rmse": "RMSE", "alarms": "rows with an alarm"}

Figures = dict[str, float]


def report(runs: Sequence[SeriesBacktest], settings: SeriesSettings, labels: str | None) -> Report:
    """The first run is the chosen method's."""
    chosen, method = runs[0], runs[0].trained.method

    def judged(machines: Sequence[Tested], who: str = "") -> Figures:
        said = np.concatenate([each.rule if who == BASELINE else each.said for each in machines])
        truth = np.concatenate([each.truth for each in machines])
        if settings.target:
            return (backtest.classification if chosen.classes else backtest.regression)(said, truth)
        limit = {BASELINE: RULE_LIMIT, ALWAYS: -1}.get(who, settings.threshold)
        found = backtest.detection(said > limit, truth)
        return found if labels else {"alarms": found["alarms"]}

    by_method = {run.trained.method: judged(run.machines) for run in runs}
    for who in (BASELINE, ALWAYS) if labels else (BASELINE,):
        by_method[who] = judged(chosen.machines, who)
    by_machine = {each.name or each.device: judged([each]) for each in chosen.machines}
    sensors = SeriesTerms.of(next(iter(chosen.trained.served.values())).terms).sensors
    count = sum(len(each.rows) for each in chosen.machines)

    figures: Json = {"test_rows": count, "sensors": list(sensors), "labels": labels}
    figures |= {key: {who: its[key] for who, its in by_method.items()} for key in by_method[method]}
    figures |= {"classes": list(chosen.classes), "by_machine": by_machine}
    about = [
        f"The test has {counted(count, 'rows')} of {counted(len(by_machine), 'machines')}. "
        f"The sensors are {listed(sensors)}.",
        _rules(settings, labels, chosen.classes),
        *chosen.untested[:5],
    ]
    summary = [
        f"{who}: {', '.join(f'{_title(key)} {_shown(key, value)}' for key, value in its.items())}."
        for who, its in by_method.items()
    ]
    headlines = Headlines({_title(key): _shown(key, x) for key, x in by_method[method].items()})
    rounds = sorted(chosen.trained.by_round)
    losses = {run.trained.method: curve(run.trained.by_round, rounds, "loss") for run in runs}
    losses = {who: its for who, its in losses.items() if not all(map(math.isnan, its))}
    sections = [
        Section("The test", [headlines, *map(Text, about), _table("method", by_method)]),
        Section("By machine", [*_drawn(chosen, settings), _table("machine", by_machine)]),
    ]
    if losses:
        chart = Lines("On held-out rows", rounds, losses, "rounds", "loss")
        sections.append(Section("Training", [chart]))
    return Report(figures, [*about, *summary], sections)


def _rules(settings: SeriesSettings, labels: str | None, classes: Sequence[str]) -> str:
    if settings.target:
        usual = "commonest class" if classes else "mean"
        kind = counted(len(classes), "classes") if classes else "numbers"
        return (
            f"The target {quoted(settings.target)} holds {kind} (--set kind). The {BASELINE} is "
            f"each machine's {'last known target' if settings.ahead else usual}."
        )
    rule = (
        f"The {BASELINE} raises an alarm when a sensor's mean over {settings.smoothing} rows is "
        f"more than {RULE_LIMIT} deviations from its normal mean."
    )
    if labels is None:
        return f"{rule} For an F1, name a column of 0 and 1 with --set ignore=NAME."
    return (
        f"{rule} The column {quoted(labels)} serves only to count hits, row by row. False alarms "
        "are the share of normal rows that have an alarm."
    )


def _drawn(chosen: SeriesBacktest, settings: SeriesSettings) -> list[Element]:
    """Machines at even steps through the list, so that none is picked for its result."""
    if chosen.classes:
        return []
    charts: list[Element] = []
    for each in chosen.machines[:: math.ceil(len(chosen.machines) / _MOST_DRAWN)]:
        title, rows = each.name or each.device, np.sort(each.rows)
        if settings.target:
            series = {"predicted": each.said, "measured": each.truth}
            charts.append(value_chart(title, rows, series, settings.target))
        else:
            charts.append(score_chart(title, rows, each.said, settings.threshold, each.truth == 1))
    return charts


def _table(subject: str, figures: dict[str, Figures]) -> Table:
    lines = [
        (name, *(_shown(key, value) for key, value in its.items()))
        for name, its in list(figures.items())[:_MOST_LISTED]
    ]
    return Table((subject, *map(_title, next(iter(figures.values())))), lines)


def _title(key: str) -> str:
    return _TITLES.get(key, key.replace("_", " "))


def _shown(key: str, value: float) -> str:
    if math.isnan(value) or key not in ("f1", "mae", "rmse"):
        return in_percent(value)
    return f"{value:.3f}" if key == "f1" else f"{value:.4g}"
