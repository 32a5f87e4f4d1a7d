"""The form by which a job is added or changed. What it does not show stays as it is."""

import hashlib
import math
import re
import time
from collections.abc import Mapping
from datetime import time as clock
from typing import get_args

import holidays
from babel import Locale
from fastapi import APIRouter, Response

from coordinator.jobs import jobs
from coordinator.records import Aggregation, Job
from coordinator.web.language.catalogues import _
from coordinator.web.language.preferences import preferences, zones
from coordinator.web.pages.tag_lists import read_tags, write_tags
from coordinator.web.rendering import go_to, render
from coordinator.web.visitors import Admin, Editor, Fields, Visitor
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_method, find_task, installed
from nightfleet_core.task import FILE_OR_CODE
from nightfleet_core.values import Json

router = APIRouter(include_in_schema=False)

_NUMBERS = ("rounds", "window_minutes", "quorum", "deadline_seconds", "sample")
_OWN_FIELDS = ("country", "timezone")  # settings that are not in the box of settings
# A login must not be enough to make the coordinator open a file or import a module. Our tasks
# mark such settings, and in a user's they are known by their looks.
_LIKE_FILE_OR_CODE = re.compile(r"[/\\]|:(?![-+.0-9])|^~|^\.+$|^[^\W\d][\w.]*:\w+$")


@router.get("/job/new")
def ask_for_job(visitor: Editor) -> Response:
    zone = preferences().zone or jobs.local_timezone()
    blank = Job(name="", task="travel", settings={}, method="", rounds=1, timezone=zone)
    return _form(visitor, None, _fields_of(blank) | {"rounds": ""})


@router.post("/job/new")
def add_job(visitor: Admin, fields: Fields) -> Response:
    try:
        name, task = fields.get("name", "").strip(), fields.get("task", "")
        given = _values_of(fields, task, {})
        job = jobs.make_job(name, task, **given, compress=True, scheduled_since=time.time())
        visitor.actions.save_job(job)
    except Refusal as refusal:
        return _form(visitor, None, fields, str(refusal))
    return go_to("/job", name=job.name, saved="yes")


@router.get("/job/edit")
def ask_for_changes(visitor: Editor, name: str) -> Response:
    job = visitor.home.store().job(name)
    return _form(visitor, job, _fields_of(job))


@router.post("/job/edit")
def edit_job(visitor: Admin, fields: Fields) -> Response:
    store = visitor.home.store()
    old = store.job(fields.get("name", ""))
    if fields.get("version") != _fields_of(old)["version"]:
        why = _("The job was changed meanwhile, so nothing was saved. This is how it stands now.")
        return _form(visitor, old, _fields_of(old), why)
    try:
        job = _edited(old, fields)
        if not job.learns_as(old) and store.current_release(old.name) and "afresh" not in fields:
            return _form(visitor, old, fields, starts_afresh=True)
        visitor.actions.save_job(job, is_edit=True)
    except Refusal as refusal:
        return _form(visitor, old, fields, str(refusal))
    return go_to("/job", name=job.name, saved="yes")


def _edited(old: Job, fields: Mapping[str, str]) -> Job:
    shown, given = _fields_of(old), _values_of(fields, old.task, old.settings)
    if given["timezone"] == old.timezone and "timezone" not in old.settings:
        del given["settings"]["timezone"]  # which would make the job start afresh
    elif given["timezone"] == old.timezone:
        given["settings"]["timezone"] = old.settings["timezone"]
    changes = {key: each for key, each in given.items() if fields.get(key, "") != shown[key]}
    return jobs.edited(old, changes | {"settings": given["settings"]}, reset=["settings"])


def _fields_of(job: Job) -> dict[str, str]:
    """The job as the form shows it."""
    numbers = {key: getattr(job, key) for key in _NUMBERS} | {"quorum": 100 * job.quorum}
    settings = {key: each for key, each in job.settings.items() if key not in _OWN_FIELDS}
    fields = {key: "" if each is None else f"{each:.12g}" for key, each in numbers.items()} | {
        "name": job.name,
        "task": job.task,
        "method": job.method,
        "at": f"{job.at:%H:%M}",
        "timezone": job.timezone,
        "country": str(job.settings.get("country") or "").upper(),
        "tags": write_tags(job.tags),
        "aggregation": job.aggregation,
        "settings": "\n".join(f"{key}={_text_of(each)}" for key, each in settings.items()),
    }
    return fields | {"version": hashlib.sha256(repr(fields).encode()).hexdigest()[:16]}


def _values_of(fields: Mapping[str, str], task: str, old_settings: Json) -> Json:
    """The arguments of `make_job`. None stands for a default."""
    if not re.fullmatch(r"([01][0-9]|2[0-3]):[0-5][0-9]", at := fields.get("at", "")):
        raise Refusal(_("Give the hour as HH:MM, such as 02:00."))
    values: Json = {key: _number(fields.get(key, "")) for key in _NUMBERS}
    zone, settings = fields.get("timezone", "").strip(), _settings(fields, task, old_settings)
    return values | {
        "quorum": values["quorum"] and values["quorum"] / 100,
        "method": fields.get("method"),
        "at": clock.fromisoformat(at),
        "timezone": zone,
        "tags": read_tags(fields.get("tags", "")),
        "aggregation": fields.get("aggregation"),
        "settings": settings | {"timezone": zone},
    }


def _settings(fields: Mapping[str, str], task: str, old: Json) -> Json:
    settings: Json = {}
    known = find_task(task).settings_type.model_fields
    if country := fields.get("country"):
        settings["country"] = (
            old["country"] if str(old.get("country")).upper() == country else country
        )
    for line in filter(str.strip, fields.get("settings", "").splitlines()):
        key, equals, text = (each.strip() for each in line.partition("="))
        key = key.replace("-", "_")
        if not equals:
            raise Refusal(_("A setting is NAME=VALUE, and this has no =: %(line)s", line=line))
        is_kept = key in old and text == _text_of(old[key])
        is_marked = key in known and FILE_OR_CODE in known[key].metadata
        if not is_kept and (is_marked or _LIKE_FILE_OR_CODE.search(text)):
            why = _("%(name)s may name a file or code, so it is set on the coordinator", name=key)
            raise Refusal(f"{why}: nightfleet job edit NAME --set NAME=VALUE")
        settings[key] = old[key] if is_kept else text
    return settings


def _text_of(value: object) -> str:
    return (",".join(map(str, value)) if isinstance(value, list) else str(value)).strip()


def _number(text: str) -> float | None:
    try:
        if not text or math.isfinite(float(text)):
            return float(text) if text else None
    except ValueError:
        pass
    raise Refusal(_("This is not a number: %(text)s", text=text[:40]))


def _form(
    visitor: Visitor,
    job: Job | None,
    fields: Mapping[str, str],
    problem: str = "",
    *,
    starts_afresh: bool = False,
) -> Response:
    names = Locale(preferences().language).territories
    codes = holidays.list_supported_countries(include_aliases=False).keys()
    countries = {
        code: names.get(code, code) for code in {*codes, fields.get("country", "")} if code
    }
    return render(
        "job_form.html",
        400 if problem else 200,
        visitor=visitor,
        job=job,
        fields=fields,
        problem=problem,
        starts_afresh=starts_afresh,
        tasks=installed("task"),
        methods=[name for name in installed("method") if _can_run(name)],
        aggregations=get_args(Aggregation),
        zones=sorted(zones()),
        countries=sorted(countries.items()),
    )


def _can_run(method: str) -> bool:
    try:
        return not find_method(method).pools_records
    except Refusal:  # a user's package that does not load
        return False
