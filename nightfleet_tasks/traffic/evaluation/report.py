"""The report of a simulation."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from nightfleet_core.reports.elements import (
    Element,
    Headlines,
    Heatmap,
    Lines,
    Marks,
    Section,
    Table,
    Text,
)
from nightfleet_core.study import Report, curve
from nightfleet_core.tables.notes import listed
from nightfleet_core.values import Array, Json
from nightfleet_tasks.traffic.evaluation import scores
from nightfleet_tasks.traffic.evaluation.backtest import TrafficBacktest
from nightfleet_tasks.traffic.evaluation.scores import AVERAGE, USUAL
from nightfleet_tasks.traffic.records.channel_kinds import kind_of
from nightfleet_tasks.traffic.records.clock import MINUTE
from nightfleet_tasks.traffic.records.series import or_zero, ratio
from nightfleet_tasks.traffic.serving.charts import shown_steps, timeline
from nightfleet_tasks.traffic.training.windows import COVERAGE

_METRICS = {"mae": "MAE", "rmse": "RMSE", "mape": "MAPE %"}
_NOTICEABLE_GAIN = 0.01  # seeds move the MAE by nearly as much
_MOST_CELLS = 80  # along each side of a heatmap


def report(
    chosen: TrafficBacktest, rivals: Sequence[TrafficBacktest], omissions: Sequence[str]
) -> Report:
    """`omissions` say what of the file was not read."""
    figures = scores.figures(chosen, rivals)
    figures["exchange_gain"] = _gain(figures["methods"])
    maes = _maes(figures["methods"])
    exchange = _exchange_in_words(figures, chosen.method)
    covered = f"The {COVERAGE:.0%} interval covers {figures['interval']['coverage']:.1%} of them."
    figures["notes"] = notes = [*omissions, *_other_steps(figures), *_regridding(chosen)]
    sections = [
        Section("Accuracy", _accuracy(figures, chosen.method)),
        Section("What was left out or summed", [Text(note) for note in notes]),
        Section("What the exchange gained", [Text(" ".join(exchange))]),
        Section("By step ahead", _by_step(figures)),
        Section("By channel", _by_channel(figures)),
        Section("A whole day ahead", _whole_days(figures)),
        Section("By owner", _by_owner(figures)),
        Section("Forecast against truth", _against_truth(chosen)),
        Section("Dependence between stations", _dependence([chosen, *rivals])),
        Section("By round", _by_round([chosen, *rivals])),
    ]
    return Report(
        figures,
        [f"MAE on {figures['test_values']:,} test values: {maes}.", covered, *exchange, *notes],
        [section for section in sections if section.parts],
    )


def _maes(methods: Json) -> str:
    return ", ".join(f"{name} {_number(its['mae'])}" for name, its in methods.items())


def _other_steps(figures: Json) -> list[str]:
    return [
        f"Steps of {each['interval_minutes']:,} minutes are kept by {listed(each['stations'])}, "
        f"and scored apart. MAE: {_maes(each['methods'])}."
        for each in figures["other_steps"]
    ]


def _regridding(tested: TrafficBacktest) -> list[str]:
    steps = f"steps of {tested.terms.grid.interval // MINUTE:,} minutes"
    notes = []
    if tested.summed:
        notes.append(
            f"{tested.summed:,} shorter readings were summed into {steps}, so each prediction "
            "is the count of a whole step. To choose the step, give --set interval_minutes=N."
        )
    if tested.unfit:
        notes.append(
            f"{tested.unfit:,} readings were taken as missing: their counter kept another "
            f"interval then, which does not add up to {steps}."
        )
    if tested.left_out:
        notes.append(
            f"{len(tested.left_out):,} stations, such as {tested.left_out[0]}, have no forecasts: "
            f"their owner could not take part, or their readings do not add up to {steps}."
        )
    return notes


def _gain(methods: Json) -> float | None:
    """The share of FedAvg's MAE that FedSTGD takes off."""
    if not {"fedstgd", "fedavg"} <= methods.keys() or not methods["fedavg"]["mae"]:
        return None
    return float(1 - methods["fedstgd"]["mae"] / methods["fedavg"]["mae"])


def _exchange_in_words(figures: Json, method: str) -> list[str]:
    gain, methods = figures["exchange_gain"], figures["methods"]
    if len(figures["owners"]) == 1:
        return ["One device holds every station, so there was nothing to exchange."]
    if gain is None:
        sentences = ["The exchange's gain is unknown: that takes a run of fedstgd and of fedavg."]
    elif abs(gain) < _NOTICEABLE_GAIN:
        sentences = [
            f"The exchange gained nothing to speak of: the MAE is {abs(gain):.1%} "
            f"{'lower' if gain > 0 else 'higher'} than FedAvg's, and another seed moves it as much."
        ]
    elif gain > 0:
        sentences = [f"The exchange lowered the MAE by {gain:.1%}, against FedAvg."]
    else:
        sentences = [f"The exchange gained nothing: the MAE is {-gain:.1%} higher than FedAvg's."]
    if named := figures["stations_named"]:
        sentences.append(
            f"Links cross owners as if all had shared them, which names {named:,} stations."
        )
    if figures["alone"]:
        sentences.append(
            f"Devices that forecast without their peers have an MAE of "
            f"{_number(figures['alone']['mae'])}, against {_number(methods[method]['mae'])}."
        )
    return sentences


def _accuracy(figures: Json, method: str) -> list[Element]:
    methods = figures["methods"]
    headlines = {
        f"MAE of {method}": _number(methods[method]["mae"]),
        f"MAE of the {AVERAGE}": _number(methods[AVERAGE]["mae"]),
        f"Inside the {COVERAGE:.0%} interval": f"{figures['interval']['coverage']:.1%}",
    }
    text = (
        f"{figures['stations']:,} stations, counting {', '.join(figures['channels'])} in steps of "
        f"{figures['interval_minutes']:,} minutes. Trained from {figures['training_from']}, held "
        f"out from {figures['held_out_from']}, and tested from {figures['test_from']} to "
        f"{figures['test_to']}: {figures['test_values']:,} values in {figures['test_windows']:,} "
        f"windows. Every model had the same rounds and batches. The {AVERAGE} is the training "
        f"days' mean by kind of day and time. The {USUAL} weighs recent days more, and moves on "
        "through the test period. MAPE skips counts of zero."
    )
    rows = [[name, *(_number(its[metric]) for metric in _METRICS)] for name, its in methods.items()]
    return [Headlines(headlines), Table(["Method", *_METRICS.values()], rows), Text(text)]


def _by_step(figures: Json) -> list[Element]:
    by_step = {name: its["by_step"] for name, its in figures["methods"].items()}
    steps = range(1, len(by_step[AVERAGE]) + 1)
    ahead = [f"{step * figures['interval_minutes']:,} min" for step in steps]
    return _compared("Ahead", ahead, by_step)


def _by_channel(figures: Json) -> list[Element]:
    """Only among several kinds, whose units make one mean over all of them say little."""
    if len({*map(kind_of, figures["channels"])}) == 1:
        return []
    rows = [
        [name, *(f"{each['mae'] or math.nan:.4g}" for each in its["by_channel"].values())]
        for name, its in figures["methods"].items()
    ]
    return [Table(["MAE of", *figures["channels"]], rows)]


def _whole_days(figures: Json) -> list[Element]:
    rows = [
        [
            str(its["days_ahead"]),
            _number(its["mae"]),
            _number(its["usual_mae"]),
            f"{its['coverage']:.1%}",
        ]
        for its in figures["whole_days"]
    ]
    header = ["Days ahead", "MAE", f"MAE of the {USUAL}", f"Inside the {COVERAGE:.0%} interval"]
    text = "Each owner forecasts the last test days from its own readings, whatever the method."
    return [Table(header, rows), Text(text)] if rows else []


def _by_owner(figures: Json) -> list[Element]:
    methods = figures["methods"]
    by_owner = {name: list(its["by_owner"].values()) for name, its in methods.items()}
    owners = [f"{name} ({size})" for name, size in figures["owners"].items()]
    return _compared("Owner (stations)", owners, by_owner)


def _compared(
    heading: str, categories: Sequence[str], errors: dict[str, list[Json]]
) -> list[Element]:
    maes = {
        name: [math.nan if each["mae"] is None else each["mae"] for each in its]
        for name, its in errors.items()
    }
    rows = [
        [category, title, *(_number(its[place][metric]) for its in errors.values())]
        for metric, title in _METRICS.items()
        for place, category in enumerate(categories)
    ]
    return [
        Marks("Mean absolute error", categories, maes, "MAE"),
        Table([heading, "Error", *errors], rows),
    ]


def _against_truth(tested: TrafficBacktest) -> list[Element]:
    """The busiest station and a middling one, for the nearest and the farthest step."""
    terms = tested.terms
    totals = or_zero(tested.truth[:, :, 0]).sum(axis=0)
    ranked = np.argsort(-totals.sum(axis=1), kind="stable").tolist()
    parts: list[Element] = []
    for place in dict.fromkeys([ranked[0], ranked[len(ranked) // 2]]):
        channel = int(totals[place].argmax())
        for step in sorted({0, terms.steps_out - 1}):
            first = terms.steps_out - 1 - step
            shown = slice(first, first + shown_steps(terms.grid.interval))
            cells = shown, place, step, channel
            parts.append(
                timeline(
                    f"Station {tested.stations[place]}, {terms.channels[channel]}, step {step + 1}",
                    terms.channels[channel],
                    terms.grid.start(tested.origins[shown] + step) + tested.delays[place],
                    tested.truth[cells],
                    tested.method,
                    tested.forecast[cells],
                    tested.margins[cells],
                )
            )
    return parts


def _dependence(runs: Sequence[TrafficBacktest]) -> list[Element]:
    # Pooling or exchanging learns a dependence between all stations; the exchange shows the owners.
    tested = max(runs, key=lambda run: (bool(run.affinities), len(set(run.owners))))
    stations = len(tested.stations)
    if not tested.affinities or stations < 2:
        return []
    firsts = np.arange(0, stations, math.ceil(stations / _MOST_CELLS))
    shares = {name: _shares(*pair, firsts) for name, pair in tested.affinities.items()}
    darkest = max(2.0, math.ceil(np.quantile(list(shares.values()), 0.99)))
    owners = [tested.owners[first] for first in firsts]
    names = [tested.stations[first] for first in firsts]
    dividers = [place for place, (a, b) in enumerate(pairwise(owners), 1) if a != b]
    text = (
        f"How much each station (a row) draws on each other (a column), as {tested.method} learned "
        "it; 1 is an even share, and lines divide the owners. Only a simulation can show this: in "
        "a fleet nobody builds the table. It leaves out the model's linear path, which is the "
        "same at every hour, and it proves no cause."
    )
    return [
        Text(text),
        *(
            Heatmap(
                name, its.tolist(), "drawn on", "forecast", (0, darkest), "share", dividers, names
            )
            for name, its in shares.items()
        ),
    ]


def _shares(query: Array, key: Array, firsts: Array) -> Array:
    """The mean dependence between the groups of stations that start at `firsts`."""
    stations = query.shape[1]
    query = or_zero(ratio(query, query @ key.sum(axis=1)[..., None]))
    sizes = np.diff(firsts, append=stations)[:, None]
    query, key = (np.add.reduceat(each, firsts, axis=1) / sizes for each in (query, key))
    return np.asarray(stations * (query @ key.swapaxes(1, 2)).mean(axis=0))


def _by_round(runs: Sequence[TrafficBacktest]) -> list[Element]:
    rounds = sorted(runs[0].by_round)
    if len(rounds) < 2:
        return []
    series = {run.method: curve(run.by_round, rounds, "mae") for run in runs}
    return [Lines("MAE on the held-out days", rounds, series, "rounds", "MAE")]


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:,.2f}"
