"""Examples in memory, in SQLite, and in a task's own files."""

import hashlib
import json
import math
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike
from sqlite_utils import Database, Migrations

from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Port
from nightfleet_core.records import arrivals, imports
from nightfleet_core.records.intake import Intake
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.values import Array, Arrays

Example = Mapping[str, ArrayLike]
Reader = Callable[[BinaryIO], Iterable[Example]]

# The key is a hash of the inputs, so the same inputs with other targets are a correction.
EXAMPLES = Sourced("examples", ("key",), ("shapes", "numbers"))

_OWN_FORMAT = b"nightfleet examples\n"  # then the numbers; `demo` cannot write a task's format
_INSERTED_AT_ONCE = 256
_JUDGED_AT_ONCE = 2**22  # numbers

migrations = Migrations("arrays")


@migrations()
def create_tables(db: Database) -> None:
    imports.migrations.apply(db)
    db.execute(
        """CREATE TABLE examples (
            key INTEGER PRIMARY KEY, shapes INTEGER NOT NULL, numbers BLOB NOT NULL)"""
    )
    EXAMPLES.prepare(db)


@migrations()
def remember_accepted(db: Database) -> None:
    db.execute("CREATE TABLE accepted (hash INTEGER PRIMARY KEY)")


@dataclass(frozen=True)
class Examples:
    """Undated records in memory, with a row of each array for each example."""

    keys: Array  # a hash of each, which decides whether it is held out
    devices: Array  # by which `simulate` deals them
    features: Array  # in a table, NaN where one is missing
    targets: Array  # in a table, a number or the place of a class

    @classmethod
    def joined(cls, parts: Iterable["Examples"]) -> "Examples":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, which: Array) -> "Examples":
        return Examples(*(column[which] for column in vars(self).values()))

    @property
    def held_out(self) -> Array:
        """Flags for the tenth on which a night judges its candidate."""
        return np.asarray(self.keys % 10 == 0)

    @property
    def for_test(self) -> Array:
        """Flags for another tenth, which a simulation keeps for its backtest."""
        return np.asarray(self.keys % 10 == 1)


@dataclass(frozen=True)
class Shapes:
    """The named arrays of a task's examples, which are stored end to end as float32."""

    inputs: Mapping[str, Port]
    targets: Mapping[str, Port]

    @property
    def mark(self) -> int:
        """Examples that were imported under other shapes are kept, but not used."""
        named = [(name, port.shape[1:]) for name, port in {**self.inputs, **self.targets}.items()]
        return hash_of(repr(named).encode())

    def read(
        self, file: BinaryIO, reader: Reader, name: str, *, with_targets: bool = True
    ) -> Iterator[Array]:
        """The numbers of each example in a file. Any fault of the file is a `Refusal`."""
        ports, count = {**self.inputs, **self.targets}, 0
        wanted = ports if with_targets else self.inputs
        try:
            if file.read(len(_OWN_FORMAT)) == _OWN_FORMAT:
                rows = np.frombuffer(file.read(), "<f4").reshape(-1, width_of(ports))
                examples: Iterable[Example] = (by_name(ports, row) for row in rows)
            else:
                file.seek(0)
                examples = reader(file)
            for example in examples:
                if not hasattr(example, "keys"):
                    raise TypeError(
                        f"`read_examples` of {reader.__module__} gave a {type(example).__name__}, "
                        "and must yield a dict of arrays by name"
                    )
                yield np.concatenate([_numbers(example, *port) for port in wanted.items()])
                count += 1
        except Exception as error:  # the reader is a user's code
            raise Refusal(
                f"Cannot read {name}, at example {count + 1:,}: {_cause(error)}. Check that it is "
                "whole, and in the format of this task. If it is, mend `read_examples`."
            ) from error
        if not count:
            raise Refusal(f"There is no example in {name}. Check that it is of this task's format.")

    def add(self, db: Database, examples: Iterable[Array]) -> Intake:
        intake, mark, width = Intake(db), self.mark, width_of(self.inputs)
        rows = (
            (hash_of(b"%d %b" % (mark, each[:width].tobytes())), mark, each.tobytes())
            for each in examples
        )
        while batch := list(islice(rows, _INSERTED_AT_ONCE)):
            intake.add(EXAMPLES, batch)
        return intake

    def newest_first(self, db: Database) -> Iterator[tuple[Examples, Array, Array]]:
        """At least one block of examples, with a hash of each one's numbers, and its day."""
        query = f"""SELECT key, day FROM {arrivals.with_arrival(EXAMPLES)} WHERE shapes = ?
            ORDER BY first DESC, key"""
        days, inputs = dict(db.execute(query, [self.mark]).fetchall()), width_of(self.inputs)
        width = inputs + width_of(self.targets)
        query = """SELECT examples.key, numbers FROM json_each(?) AS wanted
            JOIN examples ON examples.key = wanted.value ORDER BY wanted.key"""
        blocks = len(days) // max(100, _JUDGED_AT_ONCE // width) + 1
        for keys in np.array_split(np.array([*days], np.int64), blocks):
            found = dict(db.execute(query, [json.dumps(keys.tolist())]).fetchall())
            numbers = np.frombuffer(b"".join(found.values()), "<f4").reshape(-1, width)
            devices, parts = np.full(len(found), "", object), np.hsplit(numbers, [inputs])
            yield (
                Examples(np.array([*found], np.int64), devices, *parts),
                np.array([*map(hash_of, found.values())], np.int64),
                np.array([days[key] for key in found], "datetime64[D]"),
            )


def by_name(ports: Mapping[str, Port], numbers: Array) -> Arrays:
    """Cut the flat numbers of an example, or of a row of them for each, into named arrays."""
    arrays, start = {}, 0
    for name, port in ports.items():
        shape, stop = _shape(port), start + math.prod(_shape(port))
        arrays[name], start = numbers[..., start:stop].reshape(*numbers.shape[:-1], *shape), stop
    return arrays


def as_file(examples: Examples) -> bytes:
    """The examples in a format that any `ArrayTask` with their shapes reads."""
    return _OWN_FORMAT + np.hstack([examples.features, examples.targets]).astype("<f4").tobytes()


def hash_of(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:7])


def _cause(error: Exception) -> str:
    """An error's message and, if a reader raised it, its kind and the reader's line."""
    cause, kind = str(error).rstrip("."), type(error).__name__
    frames = [
        each for each in traceback.extract_tb(error.__traceback__) if each.filename != __file__
    ]
    if not (own := [each for each in frames if each.filename == frames[0].filename]):
        return cause or kind
    return f"{cause or kind} ({kind} in {own[-1].filename}, line {own[-1].lineno})"


def _numbers(example: Example, name: str, port: Port) -> Array:
    if name not in example:
        raise ValueError(f'it has no "{name}"')
    with np.errstate(over="ignore"):
        array = np.atleast_1d(np.asarray(example[name], "<f4"))
    if array.shape != (_shape(port) or (1,)):
        raise ValueError(f'"{name}" has the shape {array.shape}, and must have {_shape(port)}')
    if not np.isfinite(array).all():
        raise ValueError(f'"{name}" holds a number that is missing or too large')
    if port.ids is not None and ((array < 0) | (array >= port.ids) | (array % 1 != 0)).any():
        raise ValueError(f'"{name}" must hold whole numbers from 0 to {port.ids - 1:,}')
    return array.ravel()


def _shape(port: Port) -> tuple[int, ...]:
    return tuple(map(int, port.shape[1:]))


def width_of(ports: Mapping[str, Port]) -> int:
    return sum(math.prod(_shape(port)) for port in ports.values())
