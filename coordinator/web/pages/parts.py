"""The small pieces that several pages have."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TypeVar
from urllib.parse import urlencode

from coordinator.records import Metrics
from coordinator.web.visitors import Visitor
from nightfleet_core.reports.markup import Markup, join, tag

MAX_ROWS = 100

_TONES = {"released": "good", "connected": "good", "current": "good", "failed": "bad"}
_TONES |= dict.fromkeys(("held", "away", "silent", "stale", "unconfirmed", "withdrawn"), "wary")
_TONES |= dict.fromkeys(("old", "never ran", "paused", "waiting"), "quiet")

Item = TypeVar("Item")


def address(path: str, **query: object) -> str:
    return f"{path}?{urlencode(query)}"


def link(words: str, path: str, **query: object) -> Markup:
    return tag("a", words, href=address(path, **query) if query else path)


def device_link(name: str) -> Markup:
    return link(name, "/device", name=name)


def badge(state: str) -> Markup:
    return tag("span", state, class_=f"badge {_TONES.get(state, 'busy')}")


def next_step(words: str, command: str) -> Markup:
    return tag("div", tag("p", words), tag("pre", tag("code", command)), class_="card next")


def form(visitor: Visitor, action: str, label: str, *content: Markup, **hidden: object) -> Markup:
    fields = (
        tag("input", type="hidden", name=name, value=value)
        for name, value in {"form": visitor.form_token, **hidden}.items()
    )
    return tag("form", fields, *content, tag("button", label), method="post", action=action)


def button(visitor: Visitor, action: str, label: str, *content: Markup, **hidden: object) -> Markup:
    """Nothing, for one who may only read."""
    return form(visitor, action, label, *content, **hidden) if visitor.account.is_admin else join()


def confirmed(visitor: Visitor, action: str, label: str, warning: str, **hidden: object) -> Markup:
    if not visitor.account.is_admin:
        return join()
    sure = form(visitor, action, f"Yes, {label.lower()}", **hidden)
    return tag("details", tag("summary", label), tag("p", warning), sure, class_="confirm")


def records(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    """A table that a phone shows as one card for each row."""
    body = (
        tag(
            "tr",
            (
                tag("td", tag("span", cell), data_label=label, class_=None if cell else "none")
                for label, cell in zip(header, row, strict=True)
            ),
        )
        for row in rows
    )
    head = tag("thead", tag("tr", (tag("th", label, scope="col") for label in header)))
    return tag("div", tag("table", head, tag("tbody", body)), class_="table records", tabindex=0)


def lines(texts: Iterable[str]) -> Markup:
    return join(tag("span", text, class_="line") for text in texts)


def first_rows(items: Sequence[Item]) -> tuple[Sequence[Item], Markup]:
    """And a line that says how many more there are."""
    more = len(items) - MAX_ROWS
    return items[:MAX_ROWS], tag(
        "p", f"And {more:,} more.", class_="subtitle"
    ) if more > 0 else join()


def when(iso: str | None) -> str:
    return f"{datetime.fromisoformat(iso):%-d %b %Y, %H:%M}" if iso else ""


def size(count: int) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 3)
    return f"{count / 1000**power:,.{1 if power else 0}f}\u00a0{('B', 'kB', 'MB', 'GB')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Quality:
    """The one metric by which the pages tell how good a model is."""

    def __init__(self, metrics: Iterable[Metrics]) -> None:
        names = {name for each in metrics for name in each}
        self.name = next((name for name in ("accuracy", "mae") if name in names), "loss")
        self.label = {"accuracy": "accuracy, %", "mae": "mean absolute error"}.get(
            self.name, "loss"
        )

    def of(self, metrics: Metrics) -> float:
        return metrics.get(self.name, math.nan) * (100 if self.name == "accuracy" else 1)

    def shown(self, metrics: Metrics) -> str:
        value = self.of(metrics)
        return (
            ""
            if math.isnan(value)
            else f"{value:.1f}%"
            if self.name == "accuracy"
            else f"{value:.4g}"
        )

    def gain(self, ours: Metrics, theirs: Metrics) -> float:
        """In points of accuracy, or in percent of an error."""
        a, b = self.of(ours), self.of(theirs)
        return a - b if self.name == "accuracy" else 100 * (b - a) / abs(b) if b else math.nan

    def gain_shown(self, ours: Metrics, theirs: Metrics) -> str:
        gain = self.gain(ours, theirs)
        return (
            ""
            if math.isnan(gain)
            else f"{gain:+.1f}{' points' if self.name == 'accuracy' else '%'}"
        )
