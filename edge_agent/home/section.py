"""What the sections of settings.toml are made of."""

from typing import Annotated

from pydantic import AfterValidator, ConfigDict

from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import installed
from nightfleet_core.values import Value
from nightfleet_core.workdays import check_timezone


def _known_zone(name: str) -> str:
    try:
        return check_timezone(name).key
    except Refusal as refusal:
        raise ValueError(str(refusal)) from refusal


def _installed_task(name: str) -> str:
    if name not in installed("task"):
        raise ValueError(f"the tasks are {', '.join(installed('task'))}")
    return name


Zone = Annotated[str, AfterValidator(_known_zone)]
TaskName = Annotated[str, AfterValidator(_installed_task)]


class Section(Value):
    """A table of settings.toml."""

    # Strict, so that "no" is not taken for true, nor true for 1. So an array must be a `list`.
    model_config = ConfigDict(strict=True, extra="forbid")
