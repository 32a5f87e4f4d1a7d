"""Finds tasks and methods through entry points, so that a user's package can add either."""

import traceback
from functools import cache
from importlib.metadata import entry_points
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from nightfleet_core.errors import Refusal, explain
from nightfleet_core.methods.method import Method
from nightfleet_core.task import Task
from nightfleet_core.values import Json, Value

AnyTask = Task[Any, Any]
Settings = TypeVar("Settings", bound=Value)


def installed(kind: str) -> list[str]:
    """The names of the installed tasks, or methods."""
    return sorted(entry_points(group=f"nightfleet.{kind}s").names)


def find_task(name: str) -> type[AnyTask]:
    return cast(type[AnyTask], _load("task", name))


def make_task(name: str, settings: Json) -> AnyTask:
    task_type = find_task(name)
    return task_type(_checked(task_type.settings_type, settings, f"the task {name}"))


def find_method(name: str) -> type[Method]:
    return cast(type[Method], _load("method", name))


def make_method(name: str, settings: Json) -> Method:
    method_type = find_method(name)
    return method_type(_checked(method_type.settings_type, settings, f"the method {name}"))


def _checked(settings_type: type[Settings], settings: Json, owner: str) -> Settings:
    known = sorted(settings_type.model_fields)
    if unknown := sorted(settings.keys() - set(known)):
        raise Refusal(
            f'"{unknown[0]}" is not a setting of {owner}, which has: {", ".join(known) or "none"}.'
        )
    try:
        return settings_type.model_validate(settings)
    except ValidationError as error:
        raise Refusal(f"A setting of {owner} is wrong. {explain(error)}") from error


@cache
def _load(kind: str, name: str) -> Any:
    for entry_point in entry_points(group=f"nightfleet.{kind}s", name=name):
        try:
            return entry_point.load()
        except Refusal:
            raise
        except Exception as error:  # it is a user's code
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f" ({frame.filename}, line {frame.lineno})"
            where = "" if isinstance(error, SyntaxError) else place  # which names its own
            raise Refusal(
                f"The {kind} {name} does not load: {error}{where}. Mend {entry_point.module}."
            ) from error
    raise Refusal(
        f'No {kind} called "{name}" is installed. Choose one of: {", ".join(installed(kind))}.'
    )
