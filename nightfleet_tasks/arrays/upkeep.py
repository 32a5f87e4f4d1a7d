"""Sets aside examples and rows that hold a far value, and takes them in on request."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day import guesses
from nightfleet_core.records import arrivals, features
from nightfleet_core.records.upkeep import Doubt, Selection
from nightfleet_core.records.wording import counted
from nightfleet_core.values import Array, Arrays
from nightfleet_tasks.arrays.records import EXAMPLES, Examples, Shapes, by_name, hash_of

_VALUES_SHOWN = 3

_FEWEST = 10  # values, to judge others by or to bear each other out
_SPANS, _SPANS_OF_FEW_LEVELS, _EARLIER_GAPS = 10, 1000, 50  # that a wide gap exceeds
_SHARE, _SHARE_OF_ONE_LEVEL = 0.03, 0.25  # of the rows, which bears far values out
_RUN = 30  # far values in a row, which does so too unless they are stuck

# What a full or failed register reads, also with its decimal point moved.
_FULL = [2**bits - less for bits in (15, 16, 24, 31, 32) for less in (0, 1, 2)]
_OVERFLOWS = [full / 10**places for full in _FULL for places in range(4)]
_NINES = [10**digits - last for digits in range(3, 10) for last in (1, 0.1)]


@dataclass(frozen=True)
class Judged:
    """A block of records that were judged against each other."""

    rows: Examples
    hashes: Array  # of all that each holds, so that accepting it does not cover a correction
    days: Array
    numbers: Arrays  # by column or array: the judged values of each record
    far: Arrays  # a flag for each of those

    @property
    def aside(self) -> Array:
        return np.asarray(np.hstack([*self.far.values()]).any(1))

    def doubts(self, noun: str) -> Iterator[Doubt]:
        """One for each column or array. A record that is far in several counts under the first."""
        left = self.aside
        for name, far in self.far.items():
            if not (its := left & far.any(1)).any():
                continue
            values, count, left = self.numbers[name], int(its.sum()), left & ~its
            levels, usual = list(dict.fromkeys(values[its][far[its]].tolist())), values[~far]
            shown = ", ".join(f"{level:.12g}" for level in levels[:_VALUES_SHOWN])
            text = (
                f"{counted(count, noun)} with a {name} of {shown}"
                f"{' and more' * (len(levels) > _VALUES_SHOWN)}, where the others lie between "
                f"{np.nanmin(usual):.6g} and {np.nanmax(usual):.6g}."
            )
            yield Doubt(name, str(self.days[its].min()), str(self.days[its].max()), count, text)


class FarUpkeep(arrivals.ArrivalUpkeep, ABC):
    """Sets aside undated records that hold a far value, unless `accepted` lists their hash."""

    @abstractmethod
    def judge(self, db: Database) -> Iterator[Judged]:
        """The records in at least one block, the newest first."""

    def doubts(self, db: Database) -> list[Doubt]:
        found = [doubt for block in self.verdicts(db) for doubt in block.doubts(self._held.table)]
        return sorted(found, key=lambda doubt: doubt.last or "", reverse=True)

    def accept(self, db: Database, selection: Selection) -> int:
        selection.allow()
        (start, end), chosen = selection.seconds(), []
        for block in self.verdicts(db):
            arrived = block.days.astype("datetime64[s]").astype(np.int64)
            chosen += block.hashes[block.aside & (arrived >= start) & (arrived < end)].tolist()
        db.conn.executemany("INSERT OR IGNORE INTO accepted VALUES (?)", zip(chosen))
        return len(chosen)

    def believed(self, db: Database, count: int | None = None) -> Examples:
        """The newest records that are not set aside, in the order of their hashes."""
        parts = []
        for block in self.verdicts(db):
            parts.append(block.rows.take(~block.aside))
            if count is not None and sum(map(len, parts)) >= count:
                break
        rows = Examples.joined(parts)
        return rows.take(np.argsort(rows.keys[:count]))

    def drop_old(self, db: Database, keep_days: int) -> int:
        """A day on which every record was set aside pushes no other out."""
        if arrivals.count_days(db, self._held) <= keep_days:
            return 0
        doubted, sound = set[np.datetime64](), set[np.datetime64]()
        for block in self.verdicts(db):
            doubted.update(np.unique(block.days[block.aside]))
            sound.update(np.unique(block.days[~block.aside]))
        dropped = arrivals.drop_old(db, self._held, keep_days + len(doubted - sound))
        self.tidy(db)
        return dropped

    def verdicts(self, db: Database) -> Generator[Judged, None, None]:
        """As `judge`, but what was accepted is not far."""
        accepted = [hash_ for (hash_,) in db.execute("SELECT hash FROM accepted")]
        for block in self.judge(db):
            for far in block.far.values():
                far[np.isin(block.hashes, accepted)] = False
            yield block


class ArrayUpkeep(FarUpkeep):
    """Judges an `ArrayTask`'s examples by the smallest and the largest value of each array."""

    keys: str = "SELECT key FROM examples"

    def __init__(self, shapes: Callable[[], Shapes]) -> None:
        super().__init__(EXAMPLES)
        self._shapes = shapes

    def tidy(self, db: Database) -> None:
        features.drop_all_but(db, self.keys)
        guesses.tidy(db, EXAMPLES)
        db.register_function(hash_of)
        db.conn.execute(
            """DELETE FROM accepted WHERE hash NOT IN (SELECT hash_of(numbers) FROM examples
            UNION SELECT hash_of(numbers) FROM examples_versions)"""
        )

    def judge(self, db: Database) -> Iterator[Judged]:
        shapes = self._shapes()
        for rows, hashes, days in shapes.newest_first(db):
            arrays = by_name(shapes.inputs, rows.features) | by_name(shapes.targets, rows.targets)
            # An id is a name, so none is far from another.
            arrays |= {name: 0 * arrays[name] for name, port in shapes.inputs.items() if port.ids}
            # A class may have a range of its own.
            labels = [arrays[name] for name in shapes.targets if _is_class(arrays[name])]
            classes = [np.unique(each, axis=0, return_inverse=True)[1].ravel() for each in labels]
            numbers, far = {name: _ends(array) for name, array in arrays.items()}, {}
            for name, ends in numbers.items():
                # Both ends together, for one alone may never vary, as in a scaled image.
                groups = [each.repeat(ends.shape[1]) for each in classes]
                far[name] = far_values(ends.ravel(), groups).reshape(ends.shape)
            yield Judged(rows, hashes, days, numbers, far)


def _is_class(array: Array) -> bool:
    """Whether each example's is one-hot, or a lone 0 or 1."""
    return bool(np.isin(array, (0, 1)).all() and array.sum() <= len(array))


def _ends(array: Array) -> Array:
    """Each example's smallest and largest value, or its only one."""
    flat = array.reshape(len(array), np.prod(array.shape[1:], dtype=int))
    ends = flat if flat.shape[1] == 1 else np.column_stack([flat.min(1), flat.max(1)])
    return ends.astype(str).astype(float)  # so that float32's 999.9 is the code 999.9


def is_code(values: Array) -> Array:
    """A flag for each value that a full or failed register may read."""
    return np.isin(np.abs(values), _OVERFLOWS + _NINES)


def far_values(values: Array, groups: Sequence[Array] = ()) -> Array:
    """A flag for each value, given in the order of arrival: whether it lies beyond a gap.

    A distance from the mean would cut off every heavy tail. A gap does not: such a tail has values
    all the way out, and wide gaps before its widest.

    Each of `groups` numbers the rows, by class or by device. What is usual in a group is not far.
    """
    known, size = ~np.isnan(values), np.abs(values)
    overflows, nines = np.isin(size, _OVERFLOWS), np.isin(size, _NINES)
    codes = overflows | (nines & (2 * nines.sum() < known.sum()))
    ordinary = known & ~codes
    if ordinary.sum() < _FEWEST:
        return np.zeros(len(values), bool)
    far = np.zeros(len(values), bool)
    for side in (values[ordinary], -values[ordinary]):
        far[ordinary] |= side > _highest_believed(side)
    for group in groups:
        far &= (2 * np.bincount(group, far) <= np.bincount(group, ordinary))[group]
    low, high = values[ordinary & ~far].min(), values[ordinary & ~far].max()
    # A code needs less of a gap, and no number of repeats bears it out.
    beyond = np.maximum(values - high, low - values)
    return np.asarray(far | (codes & (beyond > (high - low) * np.where(overflows, 1, _SPANS))))


def _highest_believed(values: Array) -> float:
    low, high = np.quantile(values, [0.25, 0.75], method="nearest")
    levels = np.unique(values[values >= low])
    gaps, spans = np.diff(levels), levels[:-1] - low
    widest_before = np.maximum.accumulate(np.concatenate([[0], gaps]))[:-1]
    # A column that has shown few levels, such as rain in a dry month, says little of its range.
    allowed = np.where(np.arange(len(gaps)) < _FEWEST // 2, _SPANS_OF_FEW_LEVELS, _SPANS) * spans
    is_wide = gaps > np.maximum(allowed, _EARLIER_GAPS * widest_before)
    starts = np.flatnonzero(is_wide & (spans > 0) & (levels[:-1] >= high)) + 1
    for start, stop in reversed(list(pairwise([*starts, len(levels)]))):
        if _bear_each_other_out(values, (values >= levels[start]) & (values <= levels[stop - 1])):
            return float(levels[stop - 1])
    return float(levels[starts[0] - 1] if len(starts) else levels[-1])


def _bear_each_other_out(values: Array, among: Array) -> bool:
    if len(np.unique(values[among])) < 3:
        return bool(among.sum() >= max(_FEWEST, _SHARE_OF_ONE_LEVEL * len(values)))
    longest_run = np.diff(np.flatnonzero(np.concatenate([[True], ~among, [True]]))).max() - 1
    return bool(among.sum() >= max(_FEWEST, _SHARE * len(values)) or longest_run >= _RUN)
