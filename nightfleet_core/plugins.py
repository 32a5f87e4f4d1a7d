"""Finds tasks and methods through entry points, so that a user's package can add either."""

import difflib
import hashlib
import importlib.util
import linecache
import re
import sys
import traceback
from collections.abc import Collection
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import ValidationError

from nightfleet_core.errors import Refusal, explain
from nightfleet_core.methods.method import Method
from nightfleet_core.methods.tuning import Tuning
from nightfleet_core.task import Task, TaskSettings
from nightfleet_core.values import Json, Value

AnyTask = Task[Any, Any]
Settings = TypeVar("Settings", bound=Value)

_OUR_PACKAGES = ("nightfleet_core.", "nightfleet_tasks.")


def installed(kind: str) -> list[str]:
    """The names of the installed tasks, or methods."""
    return sorted(entry_points(group=f"nightfleet.{kind}s").names)


@cache
def replacing_package(kind: str, name: str) -> str | None:
    """The user's package whose task or method takes the place of nightfleet's of that name."""
    found = _entry_points(kind, name)
    if found and _is_ours(found[-1]) and not _is_ours(found[0]):
        return found[0].dist.name if found[0].dist else found[0].module
    return None


def import_shipped(kind: str, names: Collection[str]) -> None:
    """Import nightfleet's own of these names, without settling whether a user's replaces it."""
    for entry_point in entry_points(group=f"nightfleet.{kind}s"):
        if entry_point.name in names and _is_ours(entry_point):
            entry_point.load()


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


def source_of(network: str, task: str) -> str:
    """A hash of the file that holds a user's network, which is found without importing it."""
    try:
        module = importlib.util.find_spec(network.partition(":")[0])
    except ModuleNotFoundError:  # of the package above it
        module = None
    if module is None or module.origin is None or not module.has_location:
        raise Refusal(
            f"The network {network} of the task {task} is not installed. Install its package "
            "where the coordinator or the simulation runs."
        )
    return hashlib.sha256(Path(module.origin).read_bytes()).hexdigest()


def _checked(settings_type: type[Settings], settings: Json, owner: str) -> Settings:
    known = sorted(settings_type.model_fields)
    if unknown := sorted(settings.keys() - set(known)):
        name = unknown[0].replace("optimizer", "optimiser")
        if name in Tuning.model_fields and issubclass(settings_type, TaskSettings):
            raise Refusal(
                f'"{unknown[0]}" is not a setting of {owner}. The devices\' optimiser has options '
                f"of its own: give --{name.replace('_', '-')}."
            )
        raise Refusal(
            f'"{unknown[0]}" is not a setting of {owner}, which has: {", ".join(known) or "none"}.'
        )
    try:
        return settings_type.model_validate(settings)
    except ValidationError as error:
        raise Refusal(f"A setting of {owner} is wrong. {explain(error)}") from error


def _refuse_misspelt_hooks(plugin: type, owner: str) -> None:
    """Nothing would call one. A name that its own files use is a helper, however it is spelt."""
    ours = [each for each in plugin.__mro__ if each.__module__.startswith(_OUR_PACKAGES)]
    theirs = [each for each in plugin.__mro__ if each not in ours]
    known = {name for each in ours for name in dir(each)}
    unfilled = {name for name in known if name[0] != "_" and callable(getattr(plugin, name))}
    files = (getattr(sys.modules.get(each.__module__), "__file__", None) for each in theirs)
    source = "".join(line for file in files if file for line in linecache.getlines(file))
    used = set(re.findall(r"(?<!super\(\))\.(\w+)", source))
    for each in theirs:
        unfilled -= vars(each).keys()
        for name in sorted(vars(each).keys() - known - used):
            is_function = name[0] != "_" and callable(getattr(each, name))
            if is_function and (near := difflib.get_close_matches(name, unfilled, 1, 0.85)):
                raise Refusal(
                    f"The {owner} has `{name}`, which nothing calls. Rename it to `{near[0]}` in "
                    f"{each.__module__} or, if it is a helper, to `_{name}`."
                )


def _is_ours(entry_point: EntryPoint) -> bool:
    return entry_point.module.startswith(_OUR_PACKAGES)


def _entry_points(kind: str, name: str) -> list[EntryPoint]:
    """A user's come first, so that no upgrade replaces one by shipping the same name."""
    return sorted(entry_points(group=f"nightfleet.{kind}s", name=name), key=_is_ours)


@cache
def _load(kind: str, name: str) -> Any:
    for entry_point in _entry_points(kind, name):
        try:
            _refuse_misspelt_hooks(loaded := entry_point.load(), f"{kind} {name}")
            return loaded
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
