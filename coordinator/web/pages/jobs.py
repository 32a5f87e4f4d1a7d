"""The pages of a job and of a night, and their buttons."""

import time
from collections import defaultdict

from fastapi import APIRouter, Response

from coordinator.jobs.cautions import budget_in_words, cautions_for
from coordinator.records import Release
from coordinator.watching import attention
from coordinator.watching.days import RECENT_NIGHTS, DaysView
from coordinator.watching.views import devices_now, natural_order, releases_of
from coordinator.web import figures
from coordinator.web.api import Number
from coordinator.web.pages.standing import (
    Standing,
    outcome_of,
    refresh_seconds,
    withdrawn_releases,
)
from coordinator.web.rendering import go_to, render
from coordinator.web.visitors import Admin, Fields, Reader, number_in

router = APIRouter(include_in_schema=False)


@router.get("/job")
def show_job(visitor: Reader, name: str, saved: bool = False) -> Response:
    store, now = visitor.home.store(), time.time()
    job, devices = store.job(name), devices_now(store)
    standing, ended = Standing.of(job, store, devices, now), store.nights(job.name)
    running = [night for night in store.open_nights() if night.job.name == job.name]
    days = DaysView.of(ended[:RECENT_NIGHTS])
    # `nights` leaves out what a night says of each device, so this one is read again in full.
    scored = next((store.night(each.number) for each in ended if each.state != "failed"), None)
    found = attention.matters(visitor.home, store, now)
    found = [each for each in found if each.job == job.name and each.kind != "sat out"]
    if standing.last is not None:  # with those that the overview names for another cause
        found += attention.of_absences(visitor.home, standing.last, {it.name: it for it in devices})
    return render(
        "job.html",
        visitor=visitor,
        refresh=refresh_seconds(len(devices), is_busy=bool(running)),
        job=job,
        standing=standing,
        saved=saved,
        cautions=cautions_for(job, devices) if saved else budget_in_words(job, devices, now),
        running=running,
        ended=ended,
        scored=scored,
        matters=found,
        chart=figures.loss_by_night(job.name, ended),
        scorecard=figures.scorecard(days, ended),
        choices=figures.choices(days),
        releases=releases_of(store, job.name)[::-1],
        groups=_members(standing.release, {each.name for each in devices}),
        gains=scored and figures.gains_of(scored),
    )


@router.get("/night")
def show_night(visitor: Reader, number: Number) -> Response:
    home, store = visitor.home, visitor.home.store()
    night, devices = store.night(number), {each.name: each for each in devices_now(store)}
    wait = attention.wait_of(store, night)
    gone = attention.of_wait(home, night, wait, devices) if wait else []
    others = {name: each for name, each in devices.items() if not wait or name not in wait.gone}
    names = sorted({*night.took_part, *night.absences}, key=natural_order)
    return render(
        "night.html",
        visitor=visitor,
        refresh=None if night.is_over else refresh_seconds(len(devices), is_busy=True) // 2,
        night=night,
        outcome=outcome_of(night, withdrawn_releases(store, night.job.name)),
        served=store.current_release(night.job.name),
        wait=wait,
        failure=attention.of_night(home, night, devices),
        matters=[*gone, *attention.of_absences(home, night, others)],
        rounds=figures.loss_by_round(night),
        names=sorted(names, key=lambda name: night.rounds_by_device.get(name, 0)),
    )


@router.post("/run")
def run(visitor: Admin, fields: Fields) -> Response:
    night = visitor.actions.run_once(fields.get("job", ""), number_in(fields, "after"))
    return go_to("/night", number=night.number)


@router.post("/job/cancel")
def cancel(visitor: Admin, fields: Fields) -> Response:
    [night] = visitor.actions.cancel(fields.get("job", ""), number_in(fields, "night"))
    return go_to("/night", number=night.number)


@router.post("/job/pause")
def pause(visitor: Admin, fields: Fields) -> Response:
    return go_to("/job", name=visitor.actions.set_paused(fields.get("job", ""), True).name)


@router.post("/job/resume")
def resume(visitor: Admin, fields: Fields) -> Response:
    return go_to("/job", name=visitor.actions.set_paused(fields.get("job", ""), False).name)


@router.post("/job/rollback")
def roll_back(visitor: Admin, fields: Fields) -> Response:
    name = fields.get("job", "")
    if (done := visitor.actions.roll_back(name, number_in(fields, "current"))).without_model:
        return render("rolled_back.html", visitor=visitor, name=name, words=done.in_words())
    return go_to("/job", name=name)


@router.post("/job/remove")
def remove(visitor: Admin, fields: Fields) -> Response:
    visitor.actions.remove_job(fields.get("job", ""))
    return go_to("/")


def _members(release: Release | None, enrolled: set[str]) -> dict[int, list[str]]:
    """By group, under a method that groups."""
    groups, members = release.lineup.groups if release else {}, defaultdict(list)
    for name in sorted(groups.keys() & enrolled, key=natural_order):
        members[groups[name]].append(name)
    return dict(sorted(members.items()))
