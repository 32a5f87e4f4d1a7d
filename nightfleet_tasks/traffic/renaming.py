"""Lets a release serve stations and channels that were renamed after its night."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sqlite_utils import Database

from nightfleet_core.models.served import Served
from nightfleet_tasks.traffic import store
from nightfleet_tasks.traffic.dataset import Notes


def under_present_names(db: Database, served: Served) -> Served:
    """A renamed station keeps what the release learned of it."""
    private = served.private
    rows = _present(private.rows, store.former_names(db, "station"), store.stations(db))
    if rows == private.rows:
        return served
    names = dict(zip(private.rows, rows, strict=True))
    notes = Notes.model_validate(private.notes).renamed(names).model_dump(mode="json")
    return replace(served, private=replace(private, rows=rows, notes=notes))


def held_names(db: Database, channels: Sequence[str]) -> tuple[str, ...]:
    """What this device calls a release's channels."""
    return _present(channels, store.former_names(db, "channel"), store.channels(db))


def _present(
    names: Sequence[str], aliases: Mapping[str, str], held: Collection[str]
) -> tuple[str, ...]:
    present, taken = [], set(names)
    for name in names:
        new = aliases.get(name, name)
        present.append(name if name in held or new in taken else new)
        taken.add(present[-1])
    return tuple(present)
