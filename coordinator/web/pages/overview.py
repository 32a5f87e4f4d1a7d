"""The first page: what needs attention, and how each job stands."""

import time

from fastapi import APIRouter, Response

from coordinator.watching.attention import matters, wait_of
from coordinator.watching.views import devices_now
from coordinator.web import figures
from coordinator.web.pages.standing import Standing, refresh_seconds
from coordinator.web.rendering import render
from coordinator.web.visitors import Reader

router = APIRouter(include_in_schema=False)


@router.get("/")
def show_overview(visitor: Reader) -> Response:
    store, now = visitor.home.store(), time.time()
    devices, jobs = devices_now(store), store.jobs()
    standings = [Standing.of(job, store, devices, now) for job in jobs]
    found = matters(visitor.home, store, now)
    running = next(iter(store.open_nights()), None)
    charts = (figures.loss_by_night(job.name, store.nights(job.name)) for job in jobs)
    return render(
        "overview.html",
        visitor=visitor,
        refresh=refresh_seconds(len(devices), is_busy=running is not None),
        devices=devices,
        has_records=any(each.hello and each.hello.holdings for each in devices),
        running=running,
        wait=running and wait_of(store, running),
        standings=standings,
        next_night=min(filter(None, (each.next_start for each in standings)), default=None),
        charts=[chart for chart in charts if chart],
        matters=found,
        troubled=len({(each.device.name, "") if each.device else ("", each.job) for each in found}),
    )
