"""Fills the templates in `templates/`. Every value is escaped, and an unknown name is an error."""

import math
from collections.abc import Iterable
from datetime import datetime
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from babel.dates import format_datetime
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from coordinator.records import Device
from coordinator.watching.attention import alike
from coordinator.watching.next_steps import with_homes
from coordinator.web.figures import MAX_ROWS, loss_in
from coordinator.web.language.catalogues import _, translated, translated_plural
from coordinator.web.language.preferences import LANGUAGES, preferences
from coordinator.web.language.sentences import said
from coordinator.web.language.terms import term
from nightfleet_core.privacy.floor import DEAD_AFTER_WEEKS
from nightfleet_core.reports import elements
from nightfleet_core.reports.html import draw_parts
from nightfleet_core.reports.palette import shapes


def render(template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    """The page that a template makes of these values."""
    page = _templates.get_template(template).render(values, preferences=preferences())
    # A name from a file or a command line may hold half a character, which cannot be sent.
    return HTMLResponse(page.encode(errors="replace"), status)


def address(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def go_to(path: str, /, **query: object) -> RedirectResponse:
    """The answer to a form, so that loading the page again does not send it again."""
    return RedirectResponse(address(path, **query), 303)


@pass_context
def _said(context: Context, text: str, device: Device | None = None) -> str:
    """Finished English text in the visitor's language, with a --home in each of its commands."""
    visitor = context.get("visitor")
    return with_homes(said(text), visitor.home.folder, device) if visitor else said(text)


@pass_context  # or Jinja would translate a constant once, in the language of the first visitor
def _term(context: Context, word: str) -> str:
    return term(word)


def _drawn(parts: Iterable[elements.Element]) -> Markup:
    # The reports and Jinja each escape text, and neither knows the other's mark of having done so.
    return Markup(draw_parts(list(parts)))


def _when(moment: float | str | None) -> str:
    """Every moment is shown in one zone, the browser's, and says which."""
    if moment is None:
        return ""
    language, zone = preferences().language, preferences().zone
    at = datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment
    there = (
        datetime.fromtimestamp(at, ZoneInfo(zone))
        if zone
        else datetime.fromtimestamp(at).astimezone()
    )
    hours, minutes = f"{there:%z}"[:3], f"{there:%z}"[3:5]
    offset = f"{hours[0]}{int(hours[1:])}:{minutes}".removesuffix(":00").removesuffix("+0")
    shown = format_datetime(there, _("d MMM y, HH:mm"), locale=language)
    return f"{shown}\u00a0UTC{offset}"


def _size(count: int) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 3)
    return f"{count / 1000**power:,.{1 if power else 0}f}\u00a0{('B', 'kB', 'MB', 'GB')[power]}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return _("%(count)d s", count=round(seconds))
    return _("%(count)d min", count=round(seconds / 60))


_templates = Environment(
    loader=PackageLoader("coordinator.web"),
    extensions=["jinja2.ext.i18n"],
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,  # or an upgrade would hand new templates to the old, running code
)
_templates.install_gettext_callables(translated, translated_plural, newstyle=True)  # type: ignore[attr-defined]
_templates.filters.update(
    alike=alike,
    drawn=_drawn,
    duration=_duration,
    loss=loss_in,
    percent="{:.1%}".format,
    said=_said,
    size=_size,
    term=_term,
    thousands="{:,}".format,
    when=_when,
)
_templates.globals.update(
    DEAD_AFTER_WEEKS=DEAD_AFTER_WEEKS,
    LANGUAGES=LANGUAGES,
    MAX_ROWS=MAX_ROWS,
    address=address,
    shapes=Markup(shapes()),
)
