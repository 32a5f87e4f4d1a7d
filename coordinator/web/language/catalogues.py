"""Loads each language's catalogue, and translates into the language of the current request."""

import gettext
import io
from functools import cache
from importlib import resources

from babel.messages import Catalog
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po

from coordinator.web.language.preferences import ENGLISH, preferences


@cache
def catalogue_of(language: str) -> Catalog:
    with resources.files(__package__).joinpath(f"{language}.po").open("rb") as file:
        return read_po(file)


def _(text: str, /, **values: object) -> str:
    """A text of a page in the visitor's language, with each %(name)s filled in."""
    return translated(text) % values


def marked(text: str) -> str:
    """Puts a text in the catalogues that is translated later, from a variable."""
    return text


def translated(text: str) -> str:
    return _translations(preferences().language).gettext(text)


def translated_plural(one: str, many: str, count: int) -> str:
    return _translations(preferences().language).ngettext(one, many, count)


@cache
def _translations(language: str) -> gettext.NullTranslations:
    """Compiled at first use, so that no binary file can fall behind its source."""
    if language == ENGLISH:
        return gettext.NullTranslations()
    write_mo(compiled := io.BytesIO(), catalogue_of(language))
    return gettext.GNUTranslations(io.BytesIO(compiled.getvalue()))
