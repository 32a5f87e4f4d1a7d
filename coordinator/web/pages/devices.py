"""The fleet's devices, and one of them."""

import math
import time

from fastapi import Response

from coordinator.members import invites
from coordinator.watching.concerns import concerns
from coordinator.watching.views import DeviceView, devices_of, newest_in_words
from coordinator.web.pages import parts
from coordinator.web.pages.frame import page
from coordinator.web.pages.parts import (
    badge,
    device_link,
    lines,
    link,
    next_step,
    records,
    size,
    when,
)
from coordinator.web.visitors import Visitor
from nightfleet_core.reports.elements import Headlines, Section, Text
from nightfleet_core.reports.html import draw_sections
from nightfleet_core.reports.markup import tag

PAGE_SIZE = 50

_COLUMNS = ("Device", "State", "Profile", "Serves", "Version", "Sent", "Received", "Notes")


def draw_all(visitor: Visitor, find: str, number: int) -> Response:
    everyone, notes = devices_of(visitor.home.store()), _notes_by_device(visitor)

    def notes_of(device: DeviceView) -> list[str]:
        absences = (f"Sat out of {job}: {why}" for job, why in device.sat_out.items())
        return [*notes.get(device.name, []), *device.notices, *absences]

    def is_found(device: DeviceView) -> bool:
        words = (device.name, device.state, device.profile, device.version, *device.tags)
        return find.strip().casefold() in " ".join(filter(None, words)).casefold()

    found = sorted(
        filter(is_found, everyone), key=lambda each: (each.connected, not notes_of(each))
    )
    pages = max(1, math.ceil(len(found) / PAGE_SIZE))
    number = min(number, pages)
    rows = [
        (
            device_link(each.name),
            badge(each.state),
            each.profile or "",
            lines(map(each.serving_in_words, each.serving)),
            each.version or "",
            size(each.bytes_up),
            size(each.bytes_down),
            lines(notes_of(each)),
        )
        for each in found[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
    ]
    name = tag(
        "input",
        name="name",
        required="",
        maxlength=64,
        placeholder="A new device's name",
        aria_label="A new device's name",
    )
    inviting = parts.button(visitor, "/invite", "Invite", name)
    if not everyone:
        hint = next_step(
            "No device has joined yet. Invite one here, or with:",
            "nightfleet coordinator invite NAME",
        )
        return page(visitor, "Devices", "Devices", tag("div", inviting, class_="actions"), hint)
    words = "Name, tag or state"
    search = tag(
        "form",
        tag("input", name="find", type="search", value=find, placeholder=words, aria_label=words),
        tag("button", "Find"),
        role="search",
    )
    turns = [
        link(label, "/devices", find=find, page=to)
        for label, to in (("Previous", number - 1), ("Next", number + 1))
        if 1 <= to <= pages
    ]
    count = f"{parts.counted(len(found), 'device')}, page {number} of {pages}"
    foot = tag(
        "p",
        tag("span", count),
        turns,
        link("Download as CSV", "/api/devices.csv"),
        class_="actions subtitle",
    )
    table = records(_COLUMNS, rows) if rows else tag("p", "No device matches that.", class_="card")
    return page(
        visitor, "Devices", "Devices", tag("div", search, inviting, class_="actions"), table, foot
    )


def draw_one(visitor: Visitor, name: str) -> Response:
    store = visitor.home.store()
    name = store.device(name).name
    [device] = (each for each in devices_of(store) if each.name == name)
    since = f" since {when(device.since)}" if device.since and not device.connected else ""
    tags = f" Tags: {', '.join(device.tags)}." if device.tags else ""
    top = [tag("p", badge(device.state), since, tags, class_="subtitle")]
    top += [
        tag("p", note, class_="notice")
        for note in (*_notes_by_device(visitor).get(name, []), *device.notices)
    ]
    if name in store.unconfirmed():
        doubt = "Do this only if it has not been revoked or replaced since the backup was made."
        top.append(parts.confirmed(visitor, "/confirm", "Confirm", doubt, name=name))
    figures = {
        "Profile": device.profile or "unknown",
        "Version": device.version or "unknown",
        "Sent": size(device.bytes_up),
        "Received": size(device.bytes_down),
    }
    held = [
        (
            task,
            ", ".join(f"{count:,} {kind}" for kind, count in each.counts.items()) or "Not told",
            newest_in_words(each),
        )
        for task, each in device.records.items()
    ]
    jobs = [
        (
            link(job, "/job", name=job),
            str(device.serving.get(job, "")),
            f"{device.ratios.get(job, 0):g}",
            device.limits.get(job, ""),
            "" if (group := device.groups.get(job)) is None else str(group),
            device.sat_out.get(job, ""),
        )
        for job in sorted({*device.serving, *device.sat_out})
    ]
    no_records = next_step(
        "It holds no records. On the device, run:", "nightfleet agent ingest TASK FILE"
    )
    sections = [
        Section("The device", [Headlines(figures)]),
        Section(
            "Records", [records(("Task", "Holds, roughly", "Newest"), held) if held else no_records]
        ),
        Section(
            "Jobs",
            [
                records(("Job", "Release", "Ratio", "Limit that binds", "Group", "Sat out"), jobs)
                if jobs
                else Text("It serves nothing yet.")
            ],
        ),
    ]
    warning = (
        "It is shut out at once, and needs a new invite to come back. "
        "A batch invite that it joined with is withdrawn."
    )
    heir = "You get an invite. Whoever joins with it takes this name, and this device is revoked."
    return page(
        visitor,
        "Devices",
        name,
        top,
        draw_sections(sections),
        parts.confirmed(visitor, "/invite", "Replace", heir, name=name, replace="yes"),
        parts.confirmed(visitor, "/revoke", "Revoke", warning, name=name),
    )


def draw_invite(visitor: Visitor, name: str, invite: str) -> Response:
    days = invites.VALID_DAYS
    words = f"Run this on the device. It works once, within {days} days, and is shown only now."
    steps = next_step(words, f"nightfleet agent join {invite}")
    return page(
        visitor,
        "Devices",
        f"An invite for {name}",
        steps,
        tag("p", link("Back to the devices", "/devices")),
    )


def _notes_by_device(visitor: Visitor) -> dict[str, list[str]]:
    notes: dict[str, list[str]] = {}
    for each in concerns(visitor.home.store(), visitor.home.watching(), time.time()):
        if each.kind in ("silent", "stale", "unconfirmed"):
            notes.setdefault(each.subject, []).append(each.text)
    return notes
