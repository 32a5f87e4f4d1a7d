"""The JSON API. Names go in the query, since one may hold any letter."""

import io
import time
from typing import Annotated

from fastapi import APIRouter, Query, Response

from coordinator.home import audit
from coordinator.members import invites
from coordinator.watching.attention import matters
from coordinator.watching.concerns import Concern, concerns
from coordinator.watching.views import (
    DeviceView,
    JobView,
    NightView,
    ReleaseView,
    StatusView,
    devices_of,
    releases_of,
)
from coordinator.web.device_filter import NEEDS_ATTENTION, Filter
from coordinator.web.pages.tag_lists import write_tags
from coordinator.web.visitors import Admin, Reader
from nightfleet_core.tables.writing import write_csv

router = APIRouter(prefix="/api", tags=["for operators"])

Number = Annotated[int, Query(ge=0, lt=2**53)]


@router.get("/status")
def status(visitor: Reader) -> StatusView:
    """As `coordinator status --json`."""
    return StatusView.of(visitor.home.store(), True, time.time())


@router.get("/concerns")
def list_concerns(visitor: Reader) -> list[Concern]:
    """Failed and held nights, silent and unconfirmed devices, and stale records."""
    return concerns(visitor.home.store(), visitor.home.watching(), time.time())


@router.get("/devices")
def list_devices(visitor: Reader, wanted: Filter) -> list[DeviceView]:
    """Every device, or those that the query asks for."""
    store = visitor.home.store()
    found = matters(visitor.home, store, time.time()) if wanted.state == NEEDS_ATTENTION else []
    return wanted.among(devices_of(store), {each.device.name for each in found if each.device})


@router.get("/devices.csv")
def download_devices(visitor: Reader, wanted: Filter) -> Response:
    """The same, for a spreadsheet."""
    columns = ("name", "state", "since", "version", "profile", "bytes_up", "bytes_down")
    text = io.StringIO()
    text.write("\ufeff")  # or Excel takes it for its own code page
    rows = (
        [*(getattr(each, name) for name in columns), write_tags(each.tags)]
        for each in list_devices(visitor, wanted)
    )
    write_csv(text, (*columns, "tags"), rows)
    headers = {"Content-Disposition": "attachment; filename=devices.csv"}
    return Response(text.getvalue(), media_type="text/csv", headers=headers)


@router.get("/jobs")
def list_jobs(visitor: Reader) -> list[JobView]:
    """Every job, with its last night."""
    store = visitor.home.store()
    return [JobView.of(job, store, time.time()) for job in store.jobs()]


@router.get("/nights")
def list_nights(visitor: Reader, job: str) -> list[NightView]:
    """A job's nights that have ended, newest first."""
    store = visitor.home.store()
    return [NightView.of(night) for night in store.nights(store.job(job).name)]


@router.get("/night")
def show_night(visitor: Reader, number: Number) -> NightView:
    """One night, open or ended."""
    return NightView.of(visitor.home.store().night(number))


@router.get("/releases")
def list_releases(visitor: Reader, job: str) -> list[ReleaseView]:
    """A job's releases, oldest first."""
    return releases_of(visitor.home.store(), job)


@router.get("/audit")
def list_audit(visitor: Reader, before: Number = 0, find: str = "") -> list[audit.Entry]:
    """The newest 200 entries that hold a text, or those before a number."""
    return audit.entries(visitor.home.folder, 200, before, find)


@router.get("/invites")
def list_invites(visitor: Reader) -> list[invites.OpenInvite]:
    """The invites that can still be used, without their secrets."""
    return invites.open_invites(visitor.home.store(), time.time())


@router.post("/invite")
def invite(
    visitor: Admin,
    name: str,
    count: Annotated[int | None, Query(ge=1, le=invites.MAX_COUNT)] = None,
    replace: bool = False,
) -> dict[str, str]:
    """Make an invite. With `replace`, its newcomer ousts the device of that name."""
    return {"name": name, "invite": visitor.actions.invite(name, count, replace=replace)}


@router.post("/withdraw")
def withdraw(visitor: Admin, name: str) -> dict[str, str]:
    """Void an open invite. A device of that name stays."""
    visitor.actions.withdraw(name)
    return {"withdrawn": name}


@router.post("/revoke")
def revoke(visitor: Admin, name: str, keep_invite: bool = False) -> dict[str, str | list[str]]:
    """Shut a device out, and withdraw the batch invite that it joined with."""
    withdrawn = visitor.actions.revoke(name, keep_invite=keep_invite)
    return {"revoked": name, "withdrawn_invites": withdrawn}


@router.post("/confirm")
def confirm(visitor: Admin, name: str) -> dict[str, str]:
    """Let in a device that is off since a restore."""
    visitor.actions.confirm(name)
    return {"confirmed": name}


@router.post("/run")
def run(visitor: Admin, job: str) -> NightView:
    """Start an extra night."""
    return NightView.of(visitor.actions.run(job))


@router.post("/rollback")
def roll_back(visitor: Admin, job: str) -> dict[str, int | str | list[str]]:
    """Go back to the release before the current one."""
    done = visitor.actions.roll_back(job)
    return vars(done) | {"text": done.in_words()}
