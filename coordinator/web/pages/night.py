"""One night, round by round. While it is open, the page follows it."""

from fastapi import Response

from coordinator.records import Night
from coordinator.watching.views import moment
from coordinator.web.pages.frame import page
from coordinator.web.pages.parts import (
    MAX_ROWS,
    Quality,
    badge,
    confirmed,
    device_link,
    first_rows,
    link,
    records,
    when,
)
from coordinator.web.visitors import Visitor
from nightfleet_core.reports.elements import Element, Headlines, Lines, Section, Table, Text
from nightfleet_core.reports.html import draw_sections
from nightfleet_core.reports.markup import tag


def draw(visitor: Visitor, number: int) -> Response:
    store = visitor.home.store()
    night = store.night(number)
    job, done = night.job, len(night.heard_by_round)
    started = f", from {when(moment(night.started_at, job.timezone))}" if night.started_at else ""
    top = [
        tag("p", "A night of ", link(job.name, "/job", name=job.name), started, class_="subtitle"),
        tag("p", badge(night.state), " ", night.in_words(), class_="card sentence", role="status"),
    ]
    figures = {
        "Rounds done": f"{done} of {job.rounds}",
        "Took part": f"{len(night.took_part):,}",
        "Sat out at some point": f"{len(night.absences):,}",
    }
    if night.started_at and night.ended_at:
        seconds = night.ended_at - night.started_at
        figures["Took"] = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
    sections = [Section("Rounds", [Headlines(figures), *_rounds(night)])]
    if not night.is_over:
        top.append(tag("progress", value=done, max=job.rounds, aria_label="Rounds done"))
        top.append(
            confirmed(
                visitor, "/job/cancel", "Cancel it", "Devices keep what they serve.", job=job.name
            )
        )
        if night.state != "waiting" and (awaited := store.awaited()):
            names, more = first_rows(awaited)
            sections.append(Section("Waiting for", [Text(", ".join(names)), more]))
    if night.absences:
        absent, more = first_rows(sorted(night.absences.items()))
        table = records(("Device", "Why"), ((device_link(name), why) for name, why in absent))
        sections.append(Section("Sat out", [table, more]))
    title = f"{job.name}, {night.name}"
    return page(
        visitor,
        "Overview",
        title,
        top,
        draw_sections(sections),
        refresh=None if night.is_over else 1,
    )


def _rounds(night: Night) -> list[Element]:
    if not night.heard_by_round:
        return [Text("No round has ended.")]
    quality, scored = Quality(night.by_round.values()), sorted(night.by_round.items())
    series = {"the night's model": [quality.of(metrics) for _, metrics in scored]}
    if night.baseline_metrics:
        series["simple baseline"] = [quality.of(night.baseline_metrics)] * len(scored)
    chart = Lines(
        "On held-out records",
        [number for number, _ in scored],
        series,
        "rounds done",
        quality.label,
    )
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
    return [chart, Table(header[: len(rows[0])], rows)]
