"""A job: its quality by night, its releases, and what each device gains."""

import math
import shlex
import time
from collections import Counter
from collections.abc import Sequence

from fastapi import Response

from coordinator.home.database import Store
from coordinator.jobs.cautions import budget_in_words
from coordinator.records import Job, Night
from coordinator.watching.views import JobView, releases_of
from coordinator.web.pages import parts
from coordinator.web.pages.frame import page
from coordinator.web.pages.parts import (
    Quality,
    badge,
    button,
    device_link,
    first_rows,
    link,
    records,
    when,
)
from coordinator.web.visitors import Visitor
from nightfleet_core.reports.elements import Bars, Element, Lines, Section, Text
from nightfleet_core.reports.html import draw_sections
from nightfleet_core.reports.markup import tag

MAX_NIGHTS_LISTED = 30

_KNOWN_AT_HOME = (
    "Each device scores its own model, and tells only whether it passed. `nightfleet agent report` "
    "on a device shows its predictions."
)


def draw(visitor: Visitor, name: str) -> Response:
    store, now = visitor.home.store(), time.time()
    job = JobView.of(store.job(name), store, now)
    nights, running = (
        store.nights(job.name),
        [n for n in store.open_nights() if n.job.name == job.name],
    )
    about = f"{job.task} by {job.method}, {parts.counted(job.rounds, 'round')}"
    about += f", {job.aggregation} aggregation. "
    about += "Paused." if job.paused else f"Next night: {when(job.next_night)} ({job.timezone})."
    top = [
        tag(
            "p",
            " ".join([about, *budget_in_words(job, store.devices() if job.privacy else [], now)]),
            class_="subtitle",
        ),
        tag(
            "div",
            button(visitor, "/run", "Run a night now", job=job.name),
            button(
                visitor,
                f"/job/{'resume' if job.paused else 'pause'}",
                "Resume" if job.paused else "Pause",
                job=job.name,
            ),
            class_="actions",
        ),
    ]
    sections = []
    if ended := next((night for night in nights if night.state != "failed"), None):
        night, chart = store.night(ended.number), quality_by_night(job.name, nights)
        sections.append(Section("Quality", [chart or Text(_KNOWN_AT_HOME)]))
        sections.append(_releases(visitor, store, job))
        sections += _groups(night, nights)
        sections += [_gains(night)] if night.by_device else []
    if running or nights:
        sections.append(_nights([*running, *nights]))
    else:
        top.append(
            parts.next_step(
                "It has had no night yet. Start one here, or with:",
                f"nightfleet job run {shlex.quote(job.name)} --wait",
            )
        )
    return page(
        visitor, "Overview", job.name, top, draw_sections(sections), refresh=3 if running else None
    )


def quality_by_night(job: str, newest_first: Sequence[Night]) -> Lines | None:
    if not (nights := [night for night in reversed(newest_first) if night.baseline_metrics]):
        return None
    quality, last = Quality(night.metrics for night in nights), len(nights) - 1
    return Lines(
        f"{job}, on the devices' newest records",
        range(len(nights)),
        {
            "the night's model": [quality.of(night.metrics) for night in nights],
            "simple baseline": [quality.of(night.baseline_metrics) for night in nights],
        },
        "night",
        quality.label,
        {at: nights[at].name for at in range(last, -1, -max(1, math.ceil(last / 3)))},
    )


def _releases(visitor: Visitor, store: Store, job: Job) -> Section:
    releases = releases_of(store, job.name)[::-1]
    if not releases:
        return Section("Releases", [Text("None yet: every candidate so far was held.")])
    quality = Quality(each.metrics for each in releases)
    rows = [
        (
            str(each.release),
            badge(each.state),
            each.night,
            when(each.made_at),
            f"{each.devices:,}",
            quality.shown(each.metrics),
        )
        for each in releases
    ]
    shown: list[Element] = [
        records(("Release", "State", "Night", "Made", "Devices", quality.name.capitalize()), rows)
    ]
    if len(standing := [each.release for each in releases if each.state != "withdrawn"]) > 1:
        warning = f"Devices go back to release {standing[1]}, and {standing[0]} is gone for good."
        shown.append(
            parts.confirmed(
                visitor, "/job/rollback", "Roll back", warning, job=job.name, current=standing[0]
            )
        )
    return Section("Releases", shown)


def _groups(night: Night, nights: Sequence[Night]) -> list[Section]:
    if not (sizes := sorted(Counter(night.lineup.groups.values()).items())):
        return []
    bars = Bars(
        f"After {night.name}",
        [str(group) for group, _ in sizes],
        {"devices": [size for _, size in sizes]},
        "group",
        "devices",
    )
    rows = [
        (
            link(each.name, "/night", number=each.number),
            str([*each.groups_by_round.values()][-1]),
            ", ".join(each.drifted[:8]) + " and more" * (len(each.drifted) > 8),
        )
        for each in nights[:MAX_NIGHTS_LISTED]
        if each.drifted
    ]
    drift = (
        records(("Night", "Groups after it", "Drifted"), rows)
        if rows
        else Text("No device has drifted.")
    )
    one = Text("The devices are alike, and form one group.")
    return [Section("Groups and drift", [bars if len(sizes) > 1 else one, drift])]


def _gains(night: Night) -> Section:
    """Only a job that shows single updates has single scores."""
    quality = Quality(night.by_device.values())

    def gain(name: str) -> float:
        found = quality.gain(night.by_device[name], night.baseline_by_device.get(name, {}))
        return math.inf if math.isnan(found) else found

    names, more = first_rows(sorted(night.by_device, key=gain))
    rows = [
        (
            device_link(name),
            quality.shown(ours := night.by_device[name]),
            quality.gain_shown(ours, night.baseline_by_device.get(name, {})),
        )
        for name in names
    ]
    shown: list[Element] = [
        Text(f"In {night.name}, on its own newest records. The smallest gain comes first."),
        records(("Device", quality.name.capitalize(), "Over the baseline"), rows),
        more,
    ]
    return Section("What each device gained", shown)


def _nights(nights: Sequence[Night]) -> Section:
    rows = [
        (
            link(night.name, "/night", number=night.number),
            badge(night.state),
            f"{len(night.took_part):,}",
            night.reason or night.in_words(),
        )
        for night in nights[:MAX_NIGHTS_LISTED]
    ]
    return Section("Nights", [records(("Night", "State", "Devices", "Why"), rows)])
