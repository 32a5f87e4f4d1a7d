"""Tags in one field of a form. Commas part them, and one that holds a comma is in quotes."""

import re
from collections.abc import Iterable

from nightfleet_core.protocol.names import check_name

_TAG = re.compile(r'\s*"((?:[^"]|"")*)"\s*(?=[,，、]|$)|([^,，、]+)')


def write_tags(tags: Iterable[str]) -> str:
    return ", ".join(
        '"{}"'.format(tag.replace('"', '""')) if re.search('[",，、]', tag) else tag for tag in tags
    )


def read_tags(text: str) -> list[str]:
    tags = (quoted.replace('""', '"') or bare.strip() for quoted, bare in _TAG.findall(text))
    return list(dict.fromkeys(check_name(tag, "tag") for tag in tags if tag))
