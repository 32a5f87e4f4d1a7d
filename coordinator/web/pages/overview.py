"""The morning's page: how last night went, and what needs attention."""

import time
from datetime import datetime

from fastapi import Response

from coordinator.home.database import Store
from coordinator.records import Job, Night
from coordinator.watching.concerns import concerns
from coordinator.watching.views import JobView
from coordinator.web.pages.frame import page
from coordinator.web.pages.job import quality_by_night
from coordinator.web.pages.parts import (
    Quality,
    badge,
    counted,
    device_link,
    first_rows,
    link,
    next_step,
    records,
    when,
)
from coordinator.web.visitors import Visitor
from nightfleet_core.reports.elements import Element, Headlines, Section
from nightfleet_core.reports.html import draw_sections
from nightfleet_core.reports.markup import Markup, join, tag


def draw(visitor: Visitor) -> Response:
    store, now = visitor.home.store(), time.time()
    devices, jobs, running = store.devices(), store.jobs(), store.open_nights()
    found = concerns(store, visitor.home.watching(), now)
    attention = [
        (badge(c.kind), device_link(c.subject), c.text)
        for c in found
        if c.kind in ("silent", "stale", "unconfirmed")
    ]
    attention += [
        (badge("notice"), device_link(each.name), notice)
        for each in devices
        for notice in each.all_notices()
    ]

    top = [_tonight(night) for night in running[:1]] + [_last_night(store, job) for job in jobs]
    if not devices:
        top.append(
            next_step(
                "No device has joined yet. Invite one on the page of devices, or with:",
                "nightfleet coordinator invite NAME",
            )
        )
    if not jobs:
        top.append(
            next_step(
                "There is no job yet. Add one, and it runs every night:",
                "nightfleet job add mornings --task travel --at 02:00",
            )
        )
    starts = [view.next_night for job in jobs if (view := JobView.of(job, store, now)).next_night]
    figures = {
        "Devices connected": f"{sum(each.connected for each in devices):,} of {len(devices):,}",
        "Need attention": f"{len({row[1] for row in attention}):,}",
        "Next night": when(min(starts, key=datetime.fromisoformat)) if starts else "none",
    }
    charts: list[Element] = [
        chart for job in jobs if (chart := quality_by_night(job.name, store.nights(job.name)))
    ]
    sections = [Section("The fleet", [Headlines(figures), *charts])]
    if attention:
        shown, more = first_rows(attention)
        sections.append(
            Section("Needs attention", [records(("What", "Device", "Why"), shown), more])
        )
    return page(
        visitor,
        "Overview",
        "Last night",
        top,
        draw_sections(sections),
        refresh=3 if running else 30,
    )


def _tonight(night: Night) -> Markup:
    name = link(f"{night.job.name}, {night.name}", "/night", number=night.number)
    return tag("p", badge("now"), " ", name, f": {night.in_words()}", class_="card sentence")


def _last_night(store: Store, job: Job) -> Markup:
    name, night = link(job.name, "/job", name=job.name), store.last_night(job.name)
    if night is None:
        return tag(
            "p",
            badge("paused" if job.paused else "waiting"),
            " ",
            name,
            " has had no night yet.",
            class_="card sentence",
        )
    words = f" kept its model. {night.reason}"
    if night.state == "released":
        quality = Quality([night.metrics])
        words = (
            f" made release {night.release} with {len(night.took_part)} of "
            f"{counted(len({*night.took_part, *night.absences}), 'device')}"
        )
        scores = (
            f": {quality.label.removesuffix(', %')} {quality.shown(night.metrics)}, against "
            f"{quality.shown(night.baseline_metrics)} for the simple baseline."
        )
        words += scores if night.baseline_metrics else f". {night.reason}"
    more = join(" ", link("See the night", "/night", number=night.number))
    return tag("p", badge(night.state), " ", name, words, more, class_="card sentence")
