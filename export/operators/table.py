"""Where rules are entered."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

Rule = Callable[..., str | list[str]]
RULES: dict[str, Rule] = {}
SomeRule = TypeVar("SomeRule", bound=Rule)


def rule(*operators: str) -> Callable[[SomeRule], SomeRule]:
    def register(function: SomeRule) -> SomeRule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def rules(family: Callable[..., str | list[str]], **kinds: str) -> None:
    """Enter operators that differ only in their ONNX name, which `family` takes first."""
    RULES.update({operator: partial(family, kind) for operator, kind in kinds.items()})
