"""The files that change together when the authority's key is replaced, and how they are swapped."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import Field, ValidationError

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.trust.succession import MAX_HANDOVERS, Succession
from nightfleet_core.values import Value

AUTHORITY_KEY, RETIRED, SUCCESSION = "authority.key", "retired.json", "succession.json"
STAGING = "new-keys"  # in the home; whole once it holds SUCCESSION, which is written last

_ALL = (AUTHORITY_KEY, "authority.pem", "own.key", "own.pem", RETIRED, SUCCESSION)

Read = TypeVar("Read", bound=Value)


class Retired(Value):
    """The keys that earlier lists of removals were sealed with, which devices may still carry."""

    sealing_keys: tuple[Annotated[str, Field(pattern="^[0-9a-f]{128}$")], ...] = Field(
        (), max_length=MAX_HANDOVERS, repr=False
    )


def succession_in(keys: Path) -> Succession:
    return _read(Succession, keys / SUCCESSION)


def retired_in(keys: Path) -> Retired:
    return _read(Retired, keys / RETIRED)


def copy_keys(source: Path, target: Path) -> None:
    for name, data in [(name, (source / name).read_bytes()) for name in _ALL]:
        write_atomically(target / name, data)


def finish_swap(home: Path) -> None:
    """After a crash half way, the next command ends it, so keys of two sets never meet."""
    if (mark := home / STAGING / SUCCESSION).exists():
        with suppress(FileNotFoundError):  # another command was quicker
            copy_keys(mark.parent, home / "keys")
            mark.unlink()
            shutil.rmtree(mark.parent)


def _read(kind: type[Read], path: Path) -> Read:
    try:
        return kind.model_validate_json(path.read_bytes() if path.exists() else "{}")
    except ValidationError as error:
        raise Refusal(f"{path} is damaged. Put it back from a backup.") from error
