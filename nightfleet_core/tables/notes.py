"""How the reader accounts for itself: notes of what it did, and the wording of refusals."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from nightfleet_core.errors import Refusal

LINES_SHOWN = 8
NAMES_SHOWN = 12
CHARACTERS_SHOWN = 80


class Notes:
    """What the user should be told of how a file was read.

    It grows with the kinds of thing that happened, not with the file.
    """

    def __init__(self) -> None:
        self._lines: dict[str, list[int]] = {}
        self._counts: Counter[str] = Counter()

    def say(self, sentence: str) -> None:
        self._lines.setdefault(sentence, [])

    def at(self, lines: Iterable[int], what: str) -> None:
        for line in lines:
            shown = self._lines.setdefault(what, [])
            self._counts[what] += 1
            if len(shown) < LINES_SHOWN:
                shown.append(int(line))

    def sentences(self) -> list[str]:
        return [self._sentence(what, lines) for what, lines in self._lines.items()]

    def _sentence(self, what: str, lines: list[int]) -> str:
        if not lines:
            return what
        more = self._counts[what] - len(lines)
        where = ("line " if len(lines) == 1 else "lines ") + ", ".join(map(str, sorted(lines)))
        return f"{what}: {where}" + (f" and {more:,} more." if more else ".")


def cannot_read(path: Path, cause: str) -> Refusal:
    return Refusal(f"Cannot read {path}: {cause}")


def quoted(value: str) -> str:
    """Show a user's text briefly, and without letting it steer their terminal."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in value[:CHARACTERS_SHOWN])
    return f'"{shown}..."' if len(value) > CHARACTERS_SHOWN else f'"{shown}"'


def listed(values: Iterable[str]) -> str:
    names = list(values)
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(map(quoted, names[:NAMES_SHOWN])) + more
