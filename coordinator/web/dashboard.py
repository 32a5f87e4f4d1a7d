"""The dashboard's routes. `pages` draws what they show."""

from importlib import resources
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import RedirectResponse

from coordinator.web.api import Number
from coordinator.web.pages import audit, devices, job, night, overview
from coordinator.web.pages.parts import address
from coordinator.web.visitors import Admin, Fields, Reader
from nightfleet_core.errors import Refusal
from nightfleet_core.reports.html import base_style

router = APIRouter(include_in_schema=False)

_FILES = resources.files("coordinator.web.pages")


@router.get("/dashboard.css")
def style() -> Response:
    return Response(base_style() + (_FILES / "dashboard.css").read_text(), media_type="text/css")


@router.get("/live.js")
def script() -> Response:
    return Response((_FILES / "live.js").read_text(), media_type="text/javascript")


@router.get("/")
def show_overview(visitor: Reader) -> Response:
    return overview.draw(visitor)


@router.get("/devices")
def show_devices(
    visitor: Reader, find: str = "", page: Annotated[int, Query(ge=1)] = 1
) -> Response:
    return devices.draw_all(visitor, find, page)


@router.get("/device")
def show_device(visitor: Reader, name: str) -> Response:
    return devices.draw_one(visitor, name)


@router.get("/job")
def show_job(visitor: Reader, name: str) -> Response:
    return job.draw(visitor, name)


@router.get("/night")
def show_night(visitor: Reader, number: Number) -> Response:
    return night.draw(visitor, number)


@router.get("/audit")
def show_audit(visitor: Reader, before: Number = 0) -> Response:
    return audit.draw(visitor, before)


@router.post("/invite")
def invite(visitor: Admin, fields: Fields) -> Response:
    name = fields.get("name", "").strip()
    made = visitor.actions.invite(name, replace="replace" in fields)
    return devices.draw_invite(visitor, name, made)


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
        visitor.actions.roll_back(name, int(current))
    elif action == "cancel":
        visitor.actions.cancel(name)
    elif action in ("pause", "resume"):
        visitor.actions.set_paused(name, action == "pause")
    else:
        raise Refusal("That is nothing that can be done to a job.")
    return RedirectResponse(address("/job", name=name), 303)
