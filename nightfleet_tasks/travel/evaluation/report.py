"""What a simulation found, as figures, as a few lines, and as the sections of its report."""

import math
from collections.abc import Sequence

import numpy as np

from nightfleet_core.reports.elements import (
    Bars,
    Element,
    Headlines,
    Lines,
    Marks,
    Section,
    Table,
    Text,
    in_percent,
)
from nightfleet_core.study import Report, curve
from nightfleet_core.values import Json
from nightfleet_tasks.travel.evaluation.backtest import TravelBacktest
from nightfleet_tasks.travel.evaluation.scores import (
    HABIT,
    TUNED_HABIT,
    SlotScores,
    departures,
    log_loss,
    slot_scores,
    uses,
)
from nightfleet_tasks.travel.evaluation.uses import MODEL, Use
from nightfleet_tasks.travel.records.communities import day_date
from nightfleet_tasks.travel.serving.charts import (
    CROWD,
    goers,
    pools,
    residents_section,
    when_section,
)
from nightfleet_tasks.travel.serving.leaving import COVERAGE
from nightfleet_tasks.travel.training.diary import Diary

_TITLES = {"fedavg": "federated (FedAvg)", "local": "alone", "central": "central"}
_MOST_DRAWN = 40  # communities in one picture; the table has them all
_FEWEST_SCORED = 5  # residents in a row of accuracies, which tells less of them than a habit does


def report(backtests: Sequence[TravelBacktest]) -> Report:
    """The first backtest is the chosen method's."""
    chosen, slots = backtests[0], slot_scores(backtests)
    scored = uses(chosen)
    time, window = (use.scores[MODEL] for use in scored[:2])
    accuracies = ", ".join(f"{_title(name)} {slots.accuracy(name):.1%}" for name in slots.guesses)
    return Report(
        figures=_figures(backtests, slots, scored),
        summary=[
            f"Slot of the first trip, on {len(slots.truth):,} test days with a trip:",
            f"  {accuracies}",
            f"Its time: {time:.1%} within 30 minutes, {window:.1%} in the {COVERAGE:.0%} window.",
            *_fallbacks(backtests),
        ],
        sections=[
            _overview(backtests, slots),
            _by_community(chosen, slots),
            *_by_round(backtests),
            _uses(chosen, slots, scored),
            *_habits(chosen),
        ],
        individuals=[residents_section(chosen.diaries)],
    )


def _figures(backtests: Sequence[TravelBacktest], slots: SlotScores, scored: list[Use]) -> Json:
    def keyed(scores: dict[str, float]) -> Json:
        return {
            name.replace(" ", "_"): None if math.isnan(score) else score
            for name, score in scores.items()
        }

    communities = {
        diary.community.village: {
            "residents": len(diary.community.households),
            "test_days": int(np.count_nonzero(slots.community == number)),
            "accuracy": keyed({name: slots.accuracy(name, number) for name in slots.guesses}),
        }
        for number, diary in enumerate(backtests[0].diaries)
    }
    return {
        "test_days": len(slots.truth),
        "slot_times": backtests[0].settings.slot_times,
        "accuracy": keyed({name: slots.accuracy(name) for name in slots.guesses}),
        "log_loss": {backtest.method: log_loss(backtest) for backtest in backtests},
        "tuned_habit": vars(slots.tuned),
        "communities": communities,
        "uses": {use.key: keyed(use.scores) for use in scored},
    }


def _fallbacks(backtests: Sequence[TravelBacktest]) -> list[str]:
    return [
        f"Under {backtest.method}, faded counts answered where there was no model: "
        f"{', '.join(map(_label, backtest.untrained))}."
        for backtest in backtests
        if backtest.untrained
    ]


def _overview(backtests: Sequence[TravelBacktest], slots: SlotScores) -> Section:
    chosen, *others = slots.guesses
    leads = []
    for other in others:
        lead, margin = slots.lead(chosen, other)
        leads.append([_title(other), f"{100 * lead:+.1f}", f"±{100 * margin:.1f}"])
    about = (
        f"How often the predicted slot was that of the day's first trip, on {len(slots.truth):,} "
        f"residents' days with a trip from {day_date(backtests[0].test_from)}. Habit is the "
        "resident's commonest slot so far. Tuned habit also weighs recent days, the type of day "
        f"and the weekday; validation chose its half-life of {slots.tuned.half_life} days."
    )
    return Section(
        "Accuracy",
        [
            Headlines({_title(name): in_percent(slots.accuracy(name)) for name in slots.guesses}),
            Text(about),
            *map(Text, _fallbacks(backtests)),
            Table([f"{_title(chosen)} against", "lead in points", "95% margin"], leads),
        ],
    )


def _by_community(backtest: TravelBacktest, slots: SlotScores) -> Section:
    diaries, firsts = backtest.diaries, np.unique(slots.resident, return_index=True)[1]
    tested = np.bincount(slots.community[firsts], minlength=len(diaries))
    if not (shown := pools(tested.tolist(), _FEWEST_SCORED)):
        words = f"Left out: fewer than {_FEWEST_SCORED} residents went out in the test period."
        return Section("Each community", [Text(words)])
    names = [_pool_label(diaries, pool) for pool in shown]
    days = np.bincount(slots.community, minlength=len(diaries))
    accuracy = {}
    for name, guesses in slots.guesses.items():
        right = np.bincount(slots.community, guesses == slots.truth, len(diaries))
        accuracy[_title(name)] = [float(right[pool].sum() / days[pool].sum()) for pool in shown]
    households = np.array([len(diary.community.households) for diary in diaries])
    rows = [
        [name, f"{households[pool].sum():,}", f"{days[pool].sum():,}"]
        + [in_percent(scores[number]) for scores in accuracy.values()]
        for number, (name, pool) in enumerate(zip(names, shown, strict=True))
    ]
    series = {
        name: [100 * one for one in scores[:_MOST_DRAWN]] for name, scores in accuracy.items()
    }
    return Section(
        "Each community",
        [
            Marks("Accuracy for each community", names[:_MOST_DRAWN], series, "accuracy (%)"),
            Table(["community", "residents", "test days", *accuracy], rows),
        ],
    )


def _by_round(backtests: Sequence[TravelBacktest]) -> list[Section]:
    rounds = sorted({number for backtest in backtests for number in backtest.by_round})

    series = {
        _title(each.method): curve(each.by_round, rounds, "accuracy", 100) for each in backtests
    }
    chosen = backtests[0].by_round
    series[f"{TUNED_HABIT}, fixed settings"] = curve(chosen, rounds, "faded_habit_accuracy", 100)
    series[f"{HABIT}, over half a year"] = curve(chosen, rounds, "habit_accuracy", 100)
    chart = Lines("Accuracy by round", rounds, series, "round", "accuracy (%)")
    about = Text("Measured on the held-out days, which come before the test period.")
    return [Section("Training", [about, chart])] if rounds else []


def _uses(backtest: TravelBacktest, slots: SlotScores, scored: list[Use]) -> Section:
    contenders = list(dict.fromkeys(name for use in scored for name in use.scores))
    rows = [[use.title, use.measure, *(_score(use, name) for name in contenders)] for use in scored]
    actual, expected = departures(backtest)
    days = len({day.day for day in backtest.days})
    means = {"happened": actual.sum(0) / days, "expected": expected["model"].sum(0) / days}
    parts: list[Element] = [
        Text(
            "Faded counts are the rules that the model starts from. A reminder is right when the "
            "first trip falls in its slot, and advice when it falls in the peak that the advice "
            "names. The usual time is the median of the last ten days out of that type."
        ),
        Table(["use", "measure", *contenders], rows),
    ]
    if len(np.unique(slots.resident)) >= CROWD:
        title = "Departures on a mean test day, over all communities"
        series = {name: mean.tolist() for name, mean in means.items()}
        parts.append(Bars(title, backtest.settings.slot_times, series, "slot", "trips"))
    return Section("What the prediction is for", parts)


def _habits(backtest: TravelBacktest) -> list[Section]:
    if not (shown := pools([goers(diary) for diary in backtest.diaries], CROWD)):
        words = (
            f"Left out: with fewer than {CROWD} residents, pictures of when they go out would show "
            "individuals. On a device, `nightfleet agent report` draws them."
        )
        return [Section("When and how residents go out", [Text(words)])]
    return [_spread(backtest, shown[:_MOST_DRAWN]), when_section(backtest.diaries, CROWD)]


def _spread(backtest: TravelBacktest, shown: list[list[int]]) -> Section:
    diaries, times = backtest.diaries, backtest.settings.slot_times
    names = [_pool_label(diaries, pool) for pool in shown]
    each = np.array([np.bincount(one.trips.firsts().slot, None, len(times)) for one in diaries])
    counts = np.array([each[pool].sum(0) for pool in shown])
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
    by_slot = dict(zip(times, shares.T.tolist(), strict=True))
    days = {"days with a trip": counts.sum(1).tolist()}
    return Section(
        "How the data is spread",
        [
            Text(f"A community of fewer than {CROWD} residents is drawn together with others."),
            Bars("Data of each community", names, days, "community", "days with a trip"),
            Bars("Slots of first trips", names, by_slot, "community", "% of days", stacked=True),
        ],
    )


def _pool_label(diaries: list[Diary], pool: list[int]) -> str:
    names = [_label(diaries[index].community.village) for index in pool]
    return " + ".join(names) if len(names) <= 2 else f"{len(names)} smallest together"


def _label(village: str) -> str:
    return village or "the community"


def _title(name: str) -> str:
    return _TITLES.get(name, name)


def _score(use: Use, name: str) -> str:
    score = use.scores.get(name, math.nan)
    return in_percent(score) if use.is_share or math.isnan(score) else f"{score:.3f}"
