"""Adds a file's readings, links or conditions to the store."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations

import numpy as np
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.records import imports, renamings
from nightfleet_core.records.intake import Intake
from nightfleet_core.records.origins import Origins
from nightfleet_core.records.upkeep import Subject
from nightfleet_core.records.wording import counted
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_core.task import Ingested
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records import condition_store, store
from nightfleet_tasks.traffic.records.reading import CounterFile, Readings
from nightfleet_tasks.traffic.records.reading.condition_rows import EVERYWHERE
from nightfleet_tasks.traffic.records.repeated_hour import Key, note_doubled
from nightfleet_tasks.traffic.records.review import review
from nightfleet_tasks.traffic.records.series import Link, Series, check_size

_FEWEST_CLASHES = 3  # fewer are a correction, such as of the unfinished end of the last export


def merged_links(file: CounterFile, renamed: Mapping[str, str]) -> dict[Link, bool | None]:
    """Each link once, with whether it is shared. A no holds against a yes, and a blank not."""
    links: dict[Link, bool | None] = {}
    for *ends, is_shared in file.links_and_sharing():
        one, other = sorted(renamed.get(name, name) for name in ends)
        if one != other and links.get((one, other)) is not False:
            links[one, other] = links.get((one, other)) if is_shared is None else is_shared
    return links


def sharing_in_words(shared: int, sharer: str) -> list[str]:
    note = (
        f"Links that this {sharer} shares: {shared:,}. Once the owner of a link's other end "
        "shares it too, the coordinator and the job's devices see the latest readings of both "
        "its stations. To take one back, ingest it with share set to no."
    )
    return [note] if shared else []


def add_links(db: Database, file: CounterFile) -> Ingested:
    links, intake = merged_links(file, renamings.aliases(db, "station")), Intake(db)
    intake.add(store.LINKS, [(*link, links[link]) for link in sorted(links)])
    # Of all imports: a link that this file leaves blank, or leaves out, stays shared.
    notes = [*file.notes, *sharing_in_words(len(store.shared_links(db)), "device")]
    held = store.stations(db)
    if unknown := sorted({n for link in links if not links[link] for n in link} - set(held)):
        notes.append(
            f'{len(unknown):,} of the linked stations, such as "{unknown[0]}", have no readings '
            "on this device. Their links count once they do, or once both owners write yes in a "
            "column named share."
        )
    return Ingested("links", intake.added, intake.known, notes, intake.replaced)


def add_conditions(db: Database, file: CounterFile) -> Ingested:
    intake, notes = condition_store.add(db, file.conditions), list(file.notes)
    known = {EVERYWHERE, *store.stations(db), *renamings.aliases(db, "station")}
    if unknown := sorted({each.station for each in file.conditions} - known):
        notes.append(
            f"This device has no readings of {listed(unknown)}, so their conditions count only "
            "once it does. If they hold at all stations, import them with --column station=."
        )
    return Ingested("conditions", intake.added, intake.known, notes, intake.replaced)


def add_readings(
    db: Database,
    file: CounterFile,
    *,
    may_correct: bool = True,
    counts: Readings | None = None,
    revised: Collection[Key] = (),
) -> Ingested:
    """A later file's count replaces the one held: exports get corrected. A blank erases nothing.

    `counts` go in instead of the file's own numbers, if those are running totals or the second
    pass of an hour. Only the `revised` ones may then replace what is held.
    """
    ids, renamed = store.stations(db), renamings.aliases(db, "station")
    _refuse_unlike_namesakes(db, file)
    places = _channel_places(db, held_channels(db, file))
    into, intake = store.readings(db), Intake(db)
    if file.named_by_header and may_correct:
        _refuse_another_counter(db, file, into.values[places[0]], intake.into)
    for chunk in file.readings() if counts is None else [counts]:
        held = np.full((len(chunk.time), len(into.values)), np.nan)
        for place, its in zip(places, chunk.counts.T, strict=True):  # merged channels share one
            held[:, place] = np.fmax(held[:, place], its)
        names = [renamed.get(name, name) for name in chunk.station]
        rows = _rows(db, Readings(names, chunk.time, held), ids)
        if not may_correct:
            free = {(time, ids[name]) for name, time in revised}
            _refuse_other_counts(db, into.values, (row for row in rows if row[:2] not in free))
        intake.add(into, rows)
    intake.note_overlap()
    if file.conditions:
        condition_store.add(db, file.conditions)
    note_doubled(db, file.doubled)
    renamings.note_names_of_file(db, "station", file.stations)
    renamings.note_names_of_file(db, "channel", file.channels)
    review(db)
    notes = [
        *file.notes,
        *_renamings("station", file.stations, renamed),
        *_renamings("channel", file.channels, renamings.aliases(db, "channel")),
    ]
    if intake.replaced:
        known = counted(intake.replaced, "known readings")
        notes.append(f"{known} had other counts; this file's replace them.")
    return Ingested("readings", intake.added, intake.known, notes, intake.replaced)


def held_channels(db: Database, file: CounterFile) -> list[str]:
    """The names under which the device holds this file's channels."""
    renamed = renamings.aliases(db, "channel")
    return [renamed.get(name, name) for name in file.channels]


def _merged(names: Iterable[str], renamed: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each two of a file's names that a renaming made one. The first is one that was renamed."""
    groups = defaultdict[str, list[str]](list)
    for name in sorted(names, key=lambda name: name not in renamed):
        groups[renamed.get(name, name)].append(name)
    return (pair for group in groups.values() for pair in combinations(group, 2))


def _refuse_unlike_namesakes(db: Database, file: CounterFile) -> None:
    """Two names that were made one must agree, or one's counts would replace the other's."""
    for old, other in _merged(file.channels, renamings.aliases(db, "channel")):
        pair = [file.channels.index(old), file.channels.index(other)]
        if any(_differ(*chunk.counts[:, pair].T) for chunk in file.readings()):
            raise _merged_but_unlike("channel", old, other)
    for old, other in _merged(file.stations, renamings.aliases(db, "station")):
        one, two = _of_station(file, old), _of_station(file, other)
        _, ours, theirs = np.intersect1d(one.times, two.times, return_indices=True)
        if _differ(one.counts[ours], two.counts[theirs]):
            raise _merged_but_unlike("station", old, other)


def _of_station(file: CounterFile, name: str) -> Series:
    times, counts = [], []
    for chunk in file.readings():
        its = np.array([each == name for each in chunk.station])
        times.append(chunk.time[its])
        counts.append(chunk.counts[its])
    return Series(np.concatenate(times), np.concatenate(counts))


def _differ(counts: Array, others: Array) -> bool:
    """A blank differs from nothing."""
    return bool((np.abs(counts - others) > 0).any())


def _merged_but_unlike(subject: Subject, old: str, other: str) -> Refusal:
    return Refusal(
        f"The {subject}s {quoted(old)} and {quoted(other)} were merged by a rename, but this file "
        "has different counts for them at the same time. To keep them apart, first run: "
        f"nightfleet agent rename traffic --{subject} {shlex.quote(old)} --lift"
    )


def _renamings(subject: str, names: Iterable[str], renamed: Mapping[str, str]) -> list[str]:
    if not (old := [name for name in names if name in renamed]):
        return []
    new = listed(renamed[name] for name in old)
    return [
        f"Stored the {subject}{'s' * (len(old) > 1)} {listed(old)} as {new}, as renamed before. "
        "To end that, see `nightfleet agent rename traffic --list`."
    ]


def _channel_places(db: Database, names: Sequence[str]) -> list[int]:
    """Where these lie among the device's channels, which the new ones join."""
    known = store.channels(db)
    check_size(len(store.stations(db)), len({*known, *names}))
    for name in dict.fromkeys(names):
        if name not in known:
            number = db.execute("INSERT INTO channels (name) VALUES (?)", [name]).lastrowid
            for table in ("readings", "readings_versions"):
                db.execute(f"ALTER TABLE {table} ADD COLUMN channel_{number} REAL")
    held = list(store.channels(db))
    return [held.index(name) for name in names]


def _refuse_another_counter(
    db: Database, file: CounterFile, column: str, into: imports.Import
) -> None:
    """Two counters' files often share their header, and nothing else in them names a station."""
    ids, renamed, origins = store.stations(db), renamings.aliases(db, "station"), Origins(db)

    @cache
    def other_source(origin: int) -> str | None:
        bringers = [imports.find(db, id_) for id_ in origins.members(origin)]
        return None if into.lineage in {each.lineage for each in bringers} else bringers[-1].source

    query = f"""SELECT time, {column}, abs(origin) FROM readings
        WHERE station = ? AND time BETWEEN ? AND ? AND {column} NOTNULL AND NOT EXISTS (
            SELECT 1 FROM doubts WHERE doubts.time = readings.time
            AND doubts.station = readings.station)"""
    met, clashes, sources = Counter[str](), Counter[str](), {}
    for chunk in file.readings():  # each is of one station
        if (name := renamed.get(chunk.station[0], chunk.station[0])) not in ids:
            continue
        given = dict(zip(chunk.time.tolist(), chunk.counts[:, 0].tolist(), strict=True))
        for time, count, origin in db.execute(query, [ids[name], min(given), max(given)]):
            # Any two counters agree on the zeros of the night.
            if time in given and (count or given[time]) and (source := other_source(origin)):
                met[name], sources[name] = met[name] + 1, source
                clashes[name] += count != given[time]
    for name, size in clashes.most_common():
        if size and 2 * size >= met[name]:
            [held] = db.execute("SELECT count(*) FROM readings WHERE station = ?", [ids[name]])
            if size >= min(_FEWEST_CLASHES, held[0]):
                raise Refusal(
                    f"This file seems to be of another counter: only its header names the station "
                    f"{quoted(name)}, and {size:,} of the {met[name]:,} readings that it shares "
                    f"with {sources[name]} differ. Give it a name of its own with --station NAME. "
                    "If it is meant to replace that import, first take that back: see "
                    "`nightfleet agent imports` and `agent undo`."
                )


def _refuse_other_counts(
    db: Database, columns: Sequence[str], rows: Iterable[Sequence[float]]
) -> None:
    """A count that is set aside, or that came before its time, may be replaced."""
    differs = " OR ".join(f"{name} != ?{place}" for place, name in enumerate(columns, 3))
    at_key = "WHERE time = ?1 AND station = ?2"
    query = f"""SELECT 1 FROM readings {at_key} AND ({differs})
        AND NOT EXISTS (SELECT 1 FROM doubts {at_key} UNION ALL SELECT 1 FROM once_lone {at_key})"""
    if any(db.execute(query, row).fetchone() for row in rows):
        raise Refusal(
            "That station has another count for that time. If a field such as a lane tells them "
            "apart, repeat --column station=NAME for it. Corrections must come as files."
        )


def _rows(db: Database, chunk: Readings, ids: dict[str, int]) -> list[tuple[float, ...]]:
    """The readings that hold a count; new stations join `ids`. SQLite stores NaN as NULL."""
    filled = np.flatnonzero(~np.isnan(chunk.counts).all(axis=1))
    names = [chunk.station[row] for row in filled.tolist()]
    for name in dict.fromkeys(names):
        if name not in ids:
            query = "INSERT INTO stations (name) VALUES (?) RETURNING id"
            [(ids[name],)] = db.execute(query, [name]).fetchall()
    check_size(len(ids), chunk.counts.shape[1])
    numbers = [ids[name] for name in names]
    counts = chunk.counts[filled].T.tolist()
    return list(zip(chunk.time[filled].tolist(), numbers, *counts, strict=True))
