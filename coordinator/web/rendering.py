"""Fills the templates in `templates/`. Every value is escaped, and an unknown name is an error."""

import math
import shlex
from collections.abc import Callable
from datetime import datetime
from urllib.parse import urlencode

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from coordinator.watching.views import moment, newest_in_words
from coordinator.web.figures import MAX_ROWS, Quality
from nightfleet_core.records.wording import counted
from nightfleet_core.reports import elements, markup
from nightfleet_core.reports.html import draw_sections
from nightfleet_core.reports.palette import shapes


def render(template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    """The page that a template makes of these values."""
    page = _templates.get_template(template).render(values)
    # A name from a file or a command line may hold half a character, which cannot be sent.
    return HTMLResponse(page.encode(errors="replace"), status)


def address(path: str, **query: object) -> str:
    return f"{path}?{urlencode(query)}" if query else path


def _section(title: str, *drawn: elements.Element, caller: Callable[[], Markup] = Markup) -> Markup:
    """A titled section: charts and figures as the reports draw them, then the body of its call."""
    # The reports and Jinja each escape text, and neither knows the other's mark of having done so.
    body = markup.Markup(Markup.escape(caller()))
    return Markup(*draw_sections([elements.Section(title, [*drawn, body])]))


def _when(iso: str | None) -> str:
    return f"{datetime.fromisoformat(iso):%-d %b %Y, %H:%M}" if iso else ""


def _size(count: int) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 3)
    return f"{count / 1000**power:,.{1 if power else 0}f}\u00a0{('B', 'kB', 'MB', 'GB')[power]}"


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


_templates = Environment(
    loader=PackageLoader("coordinator.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,  # or an upgrade would hand new templates to the old, running code
)
_templates.filters.update(
    counted=counted,
    duration=_duration,
    moment=moment,
    newest_in_words=newest_in_words,
    shell_quoted=shlex.quote,
    size=_size,
    thousands="{:,}".format,
    when=_when,
)
_templates.globals.update(
    Headlines=elements.Headlines,
    MAX_ROWS=MAX_ROWS,
    Quality=Quality,
    address=address,
    section=_section,
    shapes=Markup(shapes()),
)
