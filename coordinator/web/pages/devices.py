"""The list of devices, the page of one, and their buttons."""

import math
import time
from collections import defaultdict
from typing import Annotated

from fastapi import APIRouter, Query, Response

from coordinator.members import invites
from coordinator.watching.attention import matters
from coordinator.watching.views import devices_of, natural_order
from coordinator.web.device_filter import Filter
from coordinator.web.pages.standing import refresh_seconds
from coordinator.web.pages.tag_lists import read_tags, write_tags
from coordinator.web.rendering import go_to, render
from coordinator.web.visitors import Admin, Fields, Reader

DEVICES_PER_PAGE = 50

router = APIRouter(include_in_schema=False)


@router.get("/devices")
def show_devices(
    visitor: Reader, wanted: Filter, page: Annotated[int, Query(ge=1)] = 1
) -> Response:
    store, now = visitor.home.store(), time.time()
    everyone, notes = devices_of(store), defaultdict(list)
    for matter in matters(visitor.home, store, now):
        if matter.device is not None:
            notes[matter.device.name].append(matter)
    found = wanted.among(everyone, notes.keys())
    pages = max(1, math.ceil(len(found) / DEVICES_PER_PAGE))
    page = min(page, pages)
    return render(
        "devices.html",
        visitor=visitor,
        refresh=refresh_seconds(len(everyone)),
        has_devices=bool(everyone),
        wanted=wanted,
        query=vars(wanted),
        tags=sorted({tag for each in everyone for tag in each.tags}, key=natural_order),
        found=len(found),
        devices=found[(page - 1) * DEVICES_PER_PAGE : page * DEVICES_PER_PAGE],
        notes=notes,
        page=page,
        pages=pages,
        invites=invites.open_invites(store, now),
    )


@router.get("/device")
def show_device(visitor: Reader, name: str) -> Response:
    store = visitor.home.store()
    record, everyone = store.device(name), devices_of(store)
    [device] = (each for each in everyone if each.name == record.name)
    found = matters(visitor.home, store, time.time())
    last = {job.name: night for job in store.jobs() if (night := store.last_night(job.name))}
    rounds = {
        job: (night.rounds_by_device[device.name], len(night.heard_by_round))
        for job, night in last.items()
        if device.name in night.rounds_by_device and (night.ended_at or 0) >= record.joined_at
    }
    return render(
        "device.html",
        visitor=visitor,
        refresh=refresh_seconds(len(everyone)),
        device=device,
        record=record,
        tags=write_tags(device.tags),
        matters=[each for each in found if each.device and each.device.name == device.name],
        is_unconfirmed=device.name in store.unconfirmed(),
        jobs=sorted({*device.serving, *device.sat_out, *rounds}),
        rounds=rounds,
    )


@router.post("/tag")
def tag(visitor: Admin, fields: Fields) -> Response:
    visitor.actions.tag(name := fields.get("name", ""), read_tags(fields.get("tags", "")))
    return go_to("/device", name=name)


@router.post("/revoke")
def revoke(visitor: Admin, fields: Fields) -> Response:
    visitor.actions.revoke(fields.get("name", ""))
    return go_to("/devices")


@router.post("/confirm")
def confirm(visitor: Admin, fields: Fields) -> Response:
    visitor.actions.confirm(fields.get("name", ""))
    return go_to("/devices")
