"""The dashboard's routes. Each page gathers its values here, and has its markup in `templates/`."""

import math
import time
from datetime import datetime
from importlib import resources
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import RedirectResponse

from coordinator.home import audit
from coordinator.home.database import Store
from coordinator.jobs.cautions import budget_in_words
from coordinator.members import invites
from coordinator.watching.concerns import Concern, concerns
from coordinator.watching.views import DeviceView, JobView, devices_of, releases_of
from coordinator.web import figures
from coordinator.web.api import Number
from coordinator.web.rendering import address, render
from coordinator.web.visitors import Admin, Fields, Reader, Visitor
from nightfleet_core.errors import Refusal
from nightfleet_core.reports.html import base_style

DEVICES_PER_PAGE = 50

router = APIRouter(include_in_schema=False)

_STATIC = resources.files("coordinator.web") / "static"


@router.get("/dashboard.css")
def style() -> Response:
    return Response(base_style() + (_STATIC / "dashboard.css").read_text(), media_type="text/css")


@router.get("/live.js")
def script() -> Response:
    return Response((_STATIC / "live.js").read_text(), media_type="text/javascript")


@router.get("/")
def show_overview(visitor: Reader) -> Response:
    store, now = visitor.home.store(), time.time()
    devices, jobs = store.devices(), store.jobs()
    attention: list[tuple[str, str, str]] = [
        (each.kind, each.subject, each.text) for each in _device_concerns(visitor, store)
    ]
    attention += [("notice", each.name, text) for each in devices for text in each.all_notices()]
    starts = [view.next_night for job in jobs if (view := JobView.of(job, store, now)).next_night]
    charts = (figures.quality_by_night(job.name, store.nights(job.name)) for job in jobs)
    return render(
        "overview.html",
        visitor=visitor,
        devices=devices,
        running=next(iter(store.open_nights()), None),
        last_nights=[(job, store.last_night(job.name)) for job in jobs],
        next_night=min(starts, key=datetime.fromisoformat, default=None),
        charts=[chart for chart in charts if chart],
        left=_left(visitor, store),
        attention=attention,
        troubled={name for _, name, _ in attention},
    )


@router.get("/devices")
def show_devices(
    visitor: Reader, find: str = "", page: Annotated[int, Query(ge=1)] = 1
) -> Response:
    def is_found(device: DeviceView) -> bool:
        words = (device.name, device.state, device.profile, device.version, *device.tags)
        return find.strip().casefold() in " ".join(filter(None, words)).casefold()

    store = visitor.home.store()
    everyone = devices_of(store)
    notes = _notes_by_device(visitor, store, everyone)
    for each in everyone:
        notes[each.name] += [f"Sat out of {job}: {why}" for job, why in each.sat_out.items()]
    found = sorted(
        filter(is_found, everyone), key=lambda each: (each.connected, not notes[each.name])
    )
    pages = max(1, math.ceil(len(found) / DEVICES_PER_PAGE))
    page = min(page, pages)
    return render(
        "devices.html",
        visitor=visitor,
        has_devices=bool(everyone),
        find=find,
        found=len(found),
        devices=found[(page - 1) * DEVICES_PER_PAGE : page * DEVICES_PER_PAGE],
        notes=notes,
        page=page,
        pages=pages,
    )


@router.get("/device")
def show_device(visitor: Reader, name: str) -> Response:
    store = visitor.home.store()
    name = store.device(name).name
    [device] = (each for each in devices_of(store) if each.name == name)
    return render(
        "device.html",
        visitor=visitor,
        device=device,
        notes=_notes_by_device(visitor, store, [device])[name],
        is_unconfirmed=name in store.unconfirmed(),
        jobs=sorted({*device.serving, *device.sat_out}),
    )


@router.get("/job")
def show_job(visitor: Reader, name: str) -> Response:
    store, now = visitor.home.store(), time.time()
    job = JobView.of(store.job(name), store, now)
    ended = store.nights(job.name)
    # `nights` leaves out what a night says of each device, so this one is read again in full.
    scored = next((store.night(each.number) for each in ended if each.state != "failed"), None)
    return render(
        "job.html",
        visitor=visitor,
        job=job,
        budget=budget_in_words(job, store.devices() if job.privacy else [], now),
        running=[night for night in store.open_nights() if night.job.name == job.name],
        ended=ended,
        scored=scored,
        chart=figures.quality_by_night(job.name, ended),
        left=[each.text for each in _left(visitor, store) if each.subject == job.name],
        scorecard=figures.scorecard(job.by_day, ended),
        choices=figures.choices(job.by_day),
        releases=releases_of(store, job.name)[::-1],
        groups=scored and figures.group_sizes(scored),
        gains=scored and figures.gains_of(scored),
    )


@router.get("/night")
def show_night(visitor: Reader, number: Number) -> Response:
    store = visitor.home.store()
    night = store.night(number)
    return render(
        "night.html",
        visitor=visitor,
        night=night,
        rounds=figures.quality_by_round(night),
        awaited=[] if night.is_over or night.state == "waiting" else store.awaited(),
    )


@router.get("/audit")
def show_audit(visitor: Reader, before: Number = 0) -> Response:
    entries = audit.entries(visitor.home.folder, figures.MAX_ROWS, before)
    return render("audit.html", visitor=visitor, entries=entries)


@router.post("/invite")
def invite(visitor: Admin, fields: Fields) -> Response:
    name = fields.get("name", "").strip()
    made = visitor.actions.invite(name, replace="replace" in fields)
    return render("invite.html", visitor=visitor, name=name, invite=made, days=invites.VALID_DAYS)


@router.post("/revoke")
def revoke(visitor: Admin, fields: Fields) -> Response:
    visitor.actions.revoke(fields.get("name", ""))
    return RedirectResponse("/devices", 303)


@router.post("/confirm")
def confirm(visitor: Admin, fields: Fields) -> Response:
    visitor.actions.confirm(fields.get("name", ""))
    return RedirectResponse("/devices", 303)


@router.post("/run")
def run(visitor: Admin, fields: Fields) -> Response:
    return RedirectResponse(
        address("/night", number=visitor.actions.run(fields.get("job", "")).number), 303
    )


@router.post("/job/{action}")
def change_job(visitor: Admin, fields: Fields, action: str) -> Response:
    name, current = fields.get("job", ""), fields.get("current", "")[:15]
    if action == "rollback" and current.isdecimal():
        if (done := visitor.actions.roll_back(name, int(current))).without_model:
            return render("rolled_back.html", visitor=visitor, name=name, words=done.in_words())
    elif action == "cancel":
        visitor.actions.cancel(name)
    elif action in ("pause", "resume"):
        visitor.actions.set_paused(name, action == "pause")
    else:
        raise Refusal("That is nothing that can be done to a job.")
    return RedirectResponse(address("/job", name=name), 303)


def _device_concerns(visitor: Visitor, store: Store) -> list[Concern]:
    found = concerns(store, visitor.home.watching(), time.time())
    return [each for each in found if each.kind in ("silent", "stale", "unconfirmed")]


def _left(visitor: Visitor, store: Store) -> list[Concern]:
    found = concerns(store, visitor.home.watching(), time.time())
    return [each for each in found if each.kind == "left"]


def _notes_by_device(
    visitor: Visitor, store: Store, devices: list[DeviceView]
) -> dict[str, list[str]]:
    notes: dict[str, list[str]] = {}
    for concern in _device_concerns(visitor, store):
        notes.setdefault(concern.subject, []).append(concern.text)
    return {each.name: [*notes.get(each.name, []), *each.notices] for each in devices}
