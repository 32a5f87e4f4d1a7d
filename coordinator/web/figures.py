"""The figures and charts by which the dashboard tells what a night achieved.

A night is judged by its loss alone, so that is the one measure of every chart and table of nights.
"""

import math
from collections.abc import Sequence

from coordinator.records import Metrics, Night
from coordinator.watching.days import DaysView, ScorecardView
from coordinator.web.language.catalogues import _
from coordinator.web.language.sentences import said
from nightfleet_core.day.choice import catching_up
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.reports.elements import Element, Headlines, Lines, Table, Text

MAX_ROWS = 100  # of a table

_MOST_NIGHTS = 92  # in a chart of the scorecard
_LEAST_SPAN = 0.1


def loss_in(metrics: Metrics) -> str:
    """As a verdict spells it."""
    return f"{metrics[LOSS]:.4g}" if LOSS in metrics else ""


def gains_of(night: Night) -> list[tuple[str, float | None]]:
    """By which share each device's loss is below the baseline's, smallest first.

    A secure job has no single scores.
    """

    def gain(name: str) -> float | None:
        ours = night.by_device[name].get(LOSS)
        theirs = night.baseline_by_device.get(name, {}).get(LOSS)
        return (theirs - ours) / abs(theirs) if theirs and ours is not None else None

    gains = ((name, gain(name)) for name in night.by_device)
    return sorted(gains, key=lambda each: math.inf if each[1] is None else each[1])


def loss_by_night(job: str, newest_first: Sequence[Night]) -> Lines | None:
    """A chart of a job's nights, unless the coordinator was told the scores of none."""
    if not (nights := [each for each in reversed(newest_first) if LOSS in each.baseline_metrics]):
        return None
    series = {
        _("the night's candidate"): [_loss(night.metrics) for night in nights],
        _("simple baseline"): [_loss(night.baseline_metrics) for night in nights],
    }
    served = [_served_loss(night) for night in nights]
    if not all(map(math.isnan, served)):
        series[_("the release before it")] = served
    return Lines(
        _("%(job)s, night by night", job=job),
        range(len(nights)),
        series,
        _("night"),
        _("error (loss): lower is better"),
        _ticks([night.name for night in nights]),
        least_span=_LEAST_SPAN,
    )


def loss_by_round(night: Night) -> list[Lines | Table]:
    """A chart and a table of a night's rounds, once the first has ended."""
    if not night.heard_by_round or night.is_apart:
        return []
    scored = sorted(each for each in night.by_round.items() if LOSS in each[1])
    series = {_("the night's candidate"): [_loss(metrics) for _number, metrics in scored]}
    if night.baseline_metrics:
        series[_("simple baseline")] = [_loss(night.baseline_metrics)] * len(scored)
    if not math.isnan(served := _served_loss(night)):
        series[_("the release before it")] = [served] * len(scored)
    chart = Lines(
        _("On held-out records"),
        [number for number, _metrics in scored],
        series,
        _("rounds done"),
        _("error (loss): lower is better"),
        least_span=_LEAST_SPAN,
    )
    rows = [
        (
            str(number),
            f"{heard:,}",
            loss_in(night.by_round.get(number, {})),
            *([str(night.groups_by_round.get(number, ""))] if night.groups_by_round else []),
        )
        for number, heard in sorted(night.heard_by_round.items(), reverse=True)[:MAX_ROWS]
    ]
    header = (_("Round"), _("Devices"), _("Error after it"), _("Groups"))
    return [*[chart] * bool(scored), Table(header[: len(rows[0])], rows)]


def scorecard(days: DaysView, newest_first: Sequence[Night]) -> list[Element]:
    """The newest sum of the devices' scorecards, and charts of the earlier ones."""
    if days.scorecard is None:
        return []
    newest = days.scorecard.figures
    forms = {
        "mae": (_("Mean error"), "{:,.4g}"),
        "baseline_mae": (_("The simple rule's"), "{:,.4g}"),
        "bias": (_("Bias"), "{:+.1%}"),
        "coverage": (_("In the interval"), "{:.1%}"),
        "accuracy": (_("Right choices"), "{:.1%}"),
        "baseline_accuracy": (_("Right by the rule"), "{:.1%}"),
    }
    shown = {k: form.format(newest[name]) for name, (k, form) in forms.items() if name in newest}
    if "reminders" in newest:
        shown[_("Reminders right")] = f"{newest['right_reminders'] / newest['reminders']:.1%}"
    about = _(
        "What %(count)s devices answered, against what then happened, on the days that they told "
        "of in %(night)s. A bias below zero means that the forecasts ran low.",
        count=days.scorecard.devices,
        night=said(days.scorecard.night),
    )
    cards = [*filter(None, map(ScorecardView.of, newest_first[:_MOST_NIGHTS]))][::-1]
    ticks = _ticks([each.night for each in cards])

    def chart(title: str, name: str, unit: str, scale: int) -> Lines:
        series = {
            label: [scale * each.figures.get(key, math.nan) for each in cards]
            for label, key in ((_("served"), name), (_("simple rule"), f"baseline_{name}"))
        }
        nights = range(len(cards))
        return Lines(title, nights, series, _("night"), unit, ticks, least_span=_LEAST_SPAN)

    charts = (_("Mean error"), "mae", _("error"), 1), (_("Bias"), "bias", "%", 100)
    return [
        Text(about),
        Headlines(shown),
        *(chart(*its) for its in charts if len(cards) > 1 and its[1] in newest),
    ]


def choices(days: DaysView) -> list[Element]:
    """How many devices serve which model, and what the fleet's gains over training alone."""
    names = {
        "fleet": _("Serve the fleet's model"),
        "own": _("Their own"),
        "rule": _("The simple rule"),
    }
    shown = {names[model]: f"{count:,}" for model, count in days.serving.items()}
    about = _(
        "Each device compares the fleet's model, one that it trains alone and the simple rule on "
        "its held-out records. It serves the fleet's unless another is better beyond noise."
    )
    if days.gain_over_alone is not None:
        shown[_("Error saved over training alone")] = f"{days.gain_over_alone:+.1%}"
        about += f" {said(catching_up(days.own_training or 0))}"
    return [Text(about), Headlines(shown)] if shown else []


def _loss(metrics: Metrics) -> float:
    return metrics.get(LOSS, math.nan)


def _served_loss(night: Night) -> float:
    """A first candidate's rival is the baseline, which has its own line."""
    is_first = night.rival_metrics == night.baseline_metrics
    return math.nan if is_first else _loss(night.rival_metrics)


def _ticks(nights: Sequence[str]) -> dict[float, str]:
    """The newest night, and about three before it."""
    last = len(nights) - 1
    return {at: said(nights[at]) for at in range(last, -1, -max(1, math.ceil(last / 3)))}
