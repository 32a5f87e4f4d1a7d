"""Finds tasks and methods through entry points, so that a user's package can add either."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from pydantic import ValidationError

from nightfleet_core.errors import Refusal, explain
from nightfleet_core.methods.method import Method
from nightfleet_core.task import Task
from nightfleet_core.values import Json

AnyTask = Task[Any, Any]


def installed(kind: str) -> list[str]:
    """The names of the installed tasks, or methods."""
    return sorted(entry_points(group=f"nightfleet.{kind}s").names)


def find_task(name: str) -> type[AnyTask]:
    task_type: type[AnyTask] = _load("task", name)
    return task_type


def make_task(name: str, settings: Json) -> AnyTask:
    task_type = find_task(name)
    known = task_type.settings_type.model_fields
    if unknown := sorted(settings.keys() - known.keys()):
        raise Refusal(
            f'The task {name} has no setting "{unknown[0]}". It has: {", ".join(sorted(known))}.'
        )
    try:
        return task_type(task_type.settings_type.model_validate(settings))
    except ValidationError as error:
        raise Refusal(f"A setting of the task {name} is wrong. {explain(error)}") from error


def make_method(name: str) -> Method:
    method: Method = _load("method", name)()
    return method


@cache
def _load(kind: str, name: str) -> Any:
    for entry_point in entry_points(group=f"nightfleet.{kind}s", name=name):
        return entry_point.load()
    raise Refusal(
        f'No {kind} called "{name}" is installed. Choose one of: {", ".join(installed(kind))}.'
    )
