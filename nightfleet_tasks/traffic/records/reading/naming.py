"""The names that a user gives to a counter file's station and channels."""

from collections import Counter

from nightfleet_core.tables.cells import BadCell, label, needed_identifier
from nightfleet_core.tables.column_names import bare, clean, key
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_core.tables.table import Table

ONLY_CHANNEL = "count"


def given_station(table: Table, station_columns: list[int]) -> str | None:
    name = table.options.station
    if name is None:
        return None
    if station_columns:
        raise table.refusal(
            f"--station is for a file with no station column, and {table.listed(station_columns)} "
            "names this file's stations. Leave --station out, or add --column station= to pass "
            "over that column."
        )
    try:
        return needed_identifier(name)
    except BadCell as fault:
        raise table.refusal(f"--station gives the name {quoted(name)}, {fault}.") from None


def distinct(table: Table, names: list[str]) -> list[str]:
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise table.refusal(f"several columns are named {listed(twice)}. Rename them.")
    return names


def renamed(
    table: Table, channels: tuple[str, ...], headers: dict[str, str]
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The channels after `--channel`, and how each is spelt."""
    chosen: dict[str, str] = {}
    for choice in table.options.channel:
        old, new = _halves(table, choice)
        channel = _locate(table, old, channels, headers)
        if chosen.setdefault(channel, new).lower() != new.lower():
            raise table.refusal(f"--channel gives {quoted(channel)} two names. Keep one of them.")
    names = [chosen.get(channel, channel).lower() for channel in channels]
    for name, times in Counter(names).items():
        if times > 1:
            both = listed(old for old, new in zip(channels, names, strict=True) if new == name)
            raise table.refusal(
                f"with --channel, the channels {both} would all be {quoted(name)}. "
                "Give each a name of its own."
            )
    for old, new in chosen.items():
        table.notes.say(f"Renamed the channel {quoted(old)} to {quoted(new.lower())} (--channel).")
    spelt = {old: header for old, header in headers.items() if old not in chosen}
    return tuple(names), spelt | {new.lower(): new for new in chosen.values()}


def _halves(table: Table, choice: str) -> tuple[str, str]:
    old, _, new = choice.rpartition("=")
    if not (clean(old) and clean(new)):
        raise table.refusal(f"--channel takes OLD=NEW, not {quoted(choice)}.")
    try:
        return clean(old), label(new)
    except BadCell as fault:
        raise table.refusal(f"--channel gives the name {quoted(new)}, {fault}.") from None


def _locate(table: Table, old: str, channels: tuple[str, ...], headers: dict[str, str]) -> str:
    for spell in (str.lower, key, lambda name: key(bare(name))):
        found = [c for c in channels if spell(old) in (spell(c), spell(headers.get(c, c)))]
        if len(found) == 1 and spell(old):
            return found[0]
    raise table.refusal(
        f"--channel renames {quoted(old)}, which is not one of this file's channels. "
        f"They are {listed(channels)}."
    )
