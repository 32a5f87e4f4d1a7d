"""The one error that is shown to a person instead of a traceback."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class Refusal(Exception):
    """An error that is shown to the user in plain words, with no traceback.

    It says what happened, with the values; what is still true; and what to do next.
    """


def dotted(place: Sequence[int | str]) -> str:
    return ".".join(map(str, place))


def explain(
    error: "ValidationError", name_of: Callable[[Sequence[int | str]], str] = dotted
) -> str:
    """Put pydantic's findings in one line, each behind the name of its field."""
    findings = []
    for finding in error.errors(include_url=False)[:5]:
        field = name_of(finding["loc"])
        cause = finding["msg"].removeprefix("Value error, ")
        findings.append(f"{field}: {cause}" if field else cause)
    return "; ".join(findings)
