"""A device's scorecard and alarms, as its API, its commands and its own page show them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

from edge_agent.home.folder import Home
from edge_agent.records.alarms import listed_alarms
from edge_agent.serving.scorekeeper import Scorekeeper
from nightfleet_core.day.alarms import closed_alarms
from nightfleet_core.day.scores import FLEET, DayScore, Maker, Score, recent_scores, total_of
from nightfleet_core.plugins import find_task
from nightfleet_core.reports.elements import Element, Headlines, Lines, Section, Table, Text
from nightfleet_core.values import Json

ALL_DAYS = 36_500
NO_SCORES = (
    "Nothing is scored yet. A device scores the records that arrive after its first release."
)

_CLOSED_ALARMS, _ROWS_ON_PAGE, _DAYS_ON_PAGE, _TICKS = 200, 14, 92, 5
_SHARE, _SIGNED, _COUNT = "{:.1%}".format, "{:+.1%}".format, "{:,}".format


def _mean(error: float) -> str:
    """An occupancy's errors may all lie below a hundredth."""
    return f"{error:.5f}" if 0 < error < 0.1 else f"{error:,.2f}"


# Each with its header, its format, and the figure without which it does not apply.
_COLUMNS: dict[str, tuple[str, Callable[[float], str], str]] = {
    "values": ("values", _COUNT, "values"),
    "mae": ("error", _mean, "values"),
    "baseline_mae": ("rule's error", _mean, "values"),
    "bias": ("bias", _SIGNED, "values"),
    "coverage": ("in interval", _SHARE, "coverage"),
    "accuracy": ("right", _SHARE, "choices"),
    "baseline_accuracy": ("rule right", _SHARE, "choices"),
    "time_accuracy": ("time right", _SHARE, "time_accuracy"),
    "reminders": ("reminders", _COUNT, "reminders"),
    "right_reminders": ("came true", _COUNT, "reminders"),
}


def daily_scores(home: Home, task: str, days: int = 14) -> list[DayScore]:
    """The newest days' scores, the oldest first, as they were last worked out."""
    if (found := find_task(task)) not in home.tasks(faults={}):
        return []
    with home.records(found) as db:
        return recent_scores(db, days)


def scorecard_of(home: Home, keeper: Scorekeeper, task: str, days: int) -> Json:
    found = find_task(task)
    progress = _progress(keeper, task := found.name)
    scores = daily_scores(home, task, days)
    listed = [
        {"date": str(date), **_summed(list(its))} for date, its in groupby(scores, lambda s: s.date)
    ]
    about = {"task": task, "rule": found.rule_in_words}
    return {**about, "days": listed, "total": _summed(scores), **progress}


def alarms_of(home: Home, keeper: Scorekeeper) -> Json:
    progress = _progress(keeper, None)
    closed = listed_alarms(home, partial(closed_alarms, most=_CLOSED_ALARMS))
    return {"alarms": listed_alarms(home), "closed": closed, **progress}


def _progress(keeper: Scorekeeper, task: str | None) -> Json:
    is_behind = not keeper.keep_up(task)
    faults = [fault for name, fault in keeper.faults.items() if task in (None, name)]
    return {"catching_up": is_behind, "notices": faults}


def _summed(scores: Sequence[DayScore]) -> Json:
    by_maker, by_part = dict[Maker, list[Score]](), dict[str, list[Score]]()
    for each in scores:
        for part, score in each.parts.items():
            by_maker.setdefault(each.maker, []).append(score)
            by_part.setdefault(part, []).append(score)
    return {
        **total_of(each.score for each in scores).figures(),
        "outdated": any(each.is_outdated for each in scores),
        "releases": [maker._asdict() | total_of(its).figures() for maker, its in by_maker.items()],
        "parts": {part: total_of(its).figures() for part, its in by_part.items() if part},
    }


def scorecard_table(card: Json, days: int) -> Table:
    """Of the newest days and of all, with the columns that apply to the task."""
    columns = {name: its for name, its in _COLUMNS.items() if card["total"][its[2]]}

    def row(title: str, makers: str, figures: Json) -> list[str]:
        cells = [
            "-" if figures[name] is None else form(figures[name])
            for name, (_, form, _) in columns.items()
        ]
        return [title, makers, *cells]

    rows = [
        row(day["date"] + "*" * day["outdated"], ", ".join(map(_maker, day["releases"])), day)
        for day in card["days"][-days:]
    ]
    if len(card["days"]) > 1:
        rows.append(row(f"all {len(card['days']):,} days", "", card["total"]))
    if len(parts := card["total"]["parts"]) > 1:
        rows += [row(f"  {part}", "", its) for part, its in parts.items()]
    return Table(["date", "release", *(header for header, *_ in columns.values())], rows)


def scorecard_remarks(card: Json) -> list[str]:
    remarks = [f"The rule is {card['rule']}.", *_verdicts(card)]
    if bias := card["total"]["bias"]:
        remarks.append(
            f"In all, the forecasts ran {abs(bias):.1%} {'high' if bias > 0 else 'low'}."
        )
    if card["total"]["outdated"]:
        remarks.append("* Its records changed after its forecasts were dropped.")
    return remarks


def _verdicts(card: Json) -> Iterator[str]:
    """Who won in all, and on how many days, which shows whether that may be chance."""
    for name, sign, form, words in (
        ("mae", -1, _mean, "with an error of"),
        ("accuracy", 1, _SHARE, "being right in"),
    ):
        if not (days := [day for day in card["days"] if day[name] is not None]):
            continue
        *leads, lead = (
            sign * (each[name] - each[f"baseline_{name}"]) for each in (*days, card["total"])
        )
        ours, theirs = (form(card["total"][key]) for key in (name, f"baseline_{name}"))
        outcome = "tied with" if ours == theirs else "beat" if lead > 0 else "lost to"
        how_often = f"They won on {sum(each > 0 for each in leads):,} of {len(days):,} days."
        yield (
            f"The forecasts {outcome} it, {words} {ours} against {theirs}. "
            + (how_often if len(days) > 1 else "On one day, that may be chance.")
        )


def _maker(made_by: Json) -> str:
    release, model = made_by["release"], made_by["model"]
    return str(release) if model == FLEET else f"{release} ({model})"


def alarms_table(alarms: Sequence[Json]) -> Table:
    rows = [
        [each["task"], each["subject"], _time(each["since"]), _time(each["until"]), each["text"]]
        for each in alarms
    ]
    return Table(["task", "subject", "since", "until", "what"], rows)


def _time(time: str | None) -> str:
    return "open" if time is None else time[:16].replace("T", " ")


def day_sections(home: Home, keeper: Scorekeeper, tasks: Sequence[str]) -> list[Section]:
    """For `agent report`."""
    sections, found = [], alarms_of(home, keeper)
    if alarms := [*found["alarms"], *found["closed"][:_ROWS_ON_PAGE]]:
        state = Text(f"Open now: {len(found['alarms']) or 'none'}.")
        sections.append(Section("Alarms", [state, alarms_table(alarms)]))
    for task in tasks:
        card = scorecard_of(home, keeper, task, _DAYS_ON_PAGE)
        if card["days"] or card["notices"]:
            parts = [*map(Text, card["notices"]), *(_on_page(card) if card["days"] else ())]
            sections.append(Section(f"Scorecard for {task}", parts))
    return sections


def _on_page(card: Json) -> list[Element]:
    total, days = card["total"], card["days"]
    figures = {
        header.capitalize(): form(total[name])
        for name, (header, form, needs) in _COLUMNS.items()
        if total[needs] and total[name] is not None
    }
    ticks: dict[float, str] = {
        place: days[place]["date"][5:] for place in range(0, len(days), len(days) // _TICKS + 1)
    }

    def chart(title: str, name: str, unit: str, scale: int) -> Lines:
        series = {
            label: [math.nan if day[key] is None else scale * day[key] for day in days]
            for label, key in (("served", name), ("simple rule", f"baseline_{name}"))
        }
        return Lines(title, range(len(days)), series, "day", unit, ticks)

    charts = [
        chart(*its)
        for its in (
            ("Mean error", "mae", "error", 1),
            ("Bias: below zero, the forecasts ran low", "bias", "%", 100),
            ("Right choices", "accuracy", "%", 100),
            ("Times right to within half an hour", "time_accuracy", "%", 100),
        )
        if total[its[1]] is not None and len(days) > 1
    ]
    remarks = Text(" ".join(scorecard_remarks(card)))
    return [Headlines(figures), remarks, *charts, scorecard_table(card, _ROWS_ON_PAGE)]
