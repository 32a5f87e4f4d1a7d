"""How commands print: results to standard output, and all else to standard error."""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from nightfleet.cli.bars import clear_bar

if TYPE_CHECKING:
    from nightfleet_core.protocol.messages import Finding


def say(text: str) -> None:
    clear_bar()
    click.echo(_harmless(text))


def note(text: str) -> None:
    clear_bar()
    click.echo(_harmless(text), err=True)


def show(document: object, words: str, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(document, indent=2, default=str))
    else:
        say(words)


def plain(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={each}" for key, each in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "-"
    return "-" if value is None else str(value)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *(list(map(plain, row)) for row in rows)]
    widths = [max(_width(row[column]) for row in cells) for column in range(len(header))]
    return "\n".join(
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def findings_in_words(findings: Iterable["Finding"]) -> str:
    return "\n".join(
        f"{'ok  ' if each.passed else 'FAIL'} {each.check}: {each.found}"
        + (f"\n     {each.fix}" if each.fix else "")
        for each in findings
    )


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _harmless(text: str) -> str:
    """Text from a file or a device must not reach the terminal as an escape sequence."""
    return "".join(
        "?" if letter != "\n" and unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in text
    )
