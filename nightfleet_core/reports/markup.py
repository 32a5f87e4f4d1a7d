"""Elements of HTML and SVG. Any text that is not `Markup` is escaped on its way in."""

from collections.abc import Iterable
from html import escape

_VOID = ("br", "input", "link", "meta")


class Markup(str):
    """Text that needs no more escaping."""


def tag(name: str, /, *content: str | Iterable[str], **attributes: object) -> Markup:
    """`class_` becomes `class`, and `aria_label` becomes `aria-label`. None is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    if name in _VOID:
        return Markup(f"<{name}{written}>")
    return Markup(f"<{name}{written}>{join(*content)}</{name}>")


def join(*content: str | Iterable[str]) -> Markup:
    pieces = (piece for item in content for piece in ([item] if isinstance(item, str) else item))
    return Markup("".join(each if isinstance(each, Markup) else escape(each) for each in pieces))


def percent(value: float) -> str:
    return f"{round(value, 4):g}%"  # fine enough for a row among ten thousand
