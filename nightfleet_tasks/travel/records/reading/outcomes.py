"""Tells the swipes that opened a door from those that were refused, or asks."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.cells import LONGEST_LABEL, number_readings
from nightfleet_core.tables.column_names import bare, clean, is_missing, key, names
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_core.tables.table import RowChunk, Table
from nightfleet_core.values import Array
from nightfleet_tasks.travel.records.reading import verdicts
from nightfleet_tasks.travel.records.reading.columns import NO_COLUMNS, YES_COLUMNS, is_own_layout
from nightfleet_tasks.travel.records.reading.verdicts import DENIED, FAULTS, GRANTED, MERITS

MOST_VALUES = 50  # that a refusal tells of
MOST_KINDS = 12  # of value among the first rows, in a column of outcomes with an unknown name
FEWEST_ROWS = 10  # with one value, to show that it is no refusal
MOST_REFUSED = 0.25  # of the rows, for the zeros of `Access` to be refusals and not a way in

YES = names("1 true yes y t ja oui si sim wahr vrai 是")
NO = names("0 false no n f nein non nao falsch faux 否")
FLAGS = dict.fromkeys(YES, True) | dict.fromkeys(NO, False)
# Other things than an outcome go under these names, so only a refusal in them is heeded.
ASIDES = names(
    "type description message reason remark remarks detail details action info meldung "
    "beschreibung 类型 描述 原因 备注 说明"
)
OF_PEOPLE = re.compile("name|holder|person|user|group|level|categ|dep[at]|nom|姓名|人员|部门")
# Names that are built on a word for an outcome, such as `Swipe Result` and `Error Code`.
OUTCOME_NAME = re.compile(
    r"((result|outcome|decision|ergebnis|结果|結果)|^(access|door|swipe)?(event|status|error))"
    r"(code|text|desc|description|message|码|代码|描述)?$"
    r"|(deny|denial|denied|reject|rejection|refusal|fail|failure|拒绝|失败)(reason|code|原因)$"
)
RESULT_NAME = re.compile("result|outcome|decision|verdict|ergebnis|esito|результат|结果|結果")
REASON_NAME = re.compile("(reason|原因)$")
# These may hold a door or a time. With yes and no, they say whether someone got in.
ENTRY_NAMES = names("zutritt zugang accès acceso accesso acesso toegang auth pass 有效")


@dataclass(frozen=True)
class Column:
    """A column of a door file that may say whether the door opened."""

    index: int
    asks: bool  # about a value that it does not know


class Outcomes:
    """Tells refused openings from real ones. A row is refused if any column says so."""

    def __init__(self, table: Table, household: int, access: int | None, taken: list[int]) -> None:
        self._table, self._household = table, household
        self._given = _given_meanings(table)
        self._tallies: dict[int, Counter[str]] = {}
        self._unnamed: set[int] = set()  # columns whose names do not say that they hold outcomes
        self.access_is_a_flag = False
        if (given := table.given("outcome")) is not None:
            self._columns = [Column(index, asks=True) for index in given]
            return
        self.access_is_a_flag = access is not None and self._is_flag(access)
        found = [c for c in table.named("outcome") if c not in taken]
        free = free_columns(table, [*taken, *found])
        found += [c for c in free if _is_outcome(table.names[c], table.sample(c))]
        self._unnamed = {c for c in [*free, access] if c is not None and c not in found}
        found += [c for c in free if c not in found and _holds_verdicts(table.sample(c), share=0.5)]
        found = [c for c in found if not _numbers_rows(table.sample(c))]
        if access is not None and self.access_is_a_flag:
            found.append(access)
        # Beside a `Result` in plain words, the kinds of event need not be understood.
        plain_ones = [c for c in found if _holds_verdicts(table.sample(c), share=1)]
        asides = [c for c in free if key(bare(table.names[c])) in ASIDES]
        if not plain_ones:
            found += [c for c in free if c not in asides and _holds_refusals(table.sample(c))]
        if access is not None and not is_own_layout(table):
            asides.append(access)
        self._columns = [
            Column(index, asks=index in (plain_ones or found))
            for index in dict.fromkeys(found if plain_ones else [*found, *asides])
        ]
        if self._given and not self._columns:
            raise table.missing("outcome", "result")

    @property
    def columns(self) -> list[int]:
        return [column.index for column in self._columns if column.asks]

    def refused(self, chunk: RowChunk) -> Array:
        rows = np.zeros(len(chunk.lines), bool)
        for column in self._columns:
            cells = chunk.columns[column.index]
            refusals = {
                cell
                for cell in dict.fromkeys(chunk.only_kept(cells))
                if not self._opened(column, _value(cell))
            }
            if refusals:
                rows |= np.array([cell in refusals for cell in cells])
                name = self._table.listed([column.index])
                self._table.notes.say(f"Took refusals from column {name} (--outcome-code).")
        return rows

    def _opened(self, column: Column, value: str) -> bool:
        if not column.asks:  # its codes mean something else
            return value.isdecimal() or not self._refuses_aside(column.index, value)
        if (meaning := self._meaning(column.index, value)) is not None:
            return meaning
        if self._is_the_usual_case(column.index, value):
            name = self._table.listed([column.index])
            self._table.notes.say(
                f"Took {quoted(value)} in column {name} for a door that opened (--outcome-code)."
            )
            return True
        tally = self._tally(column.index)
        unknown = [v for v, _ in tally.most_common() if self._meaning(column.index, v) is None]
        raise self._ask(column.index, unknown)

    def _refuses_aside(self, column: int, value: str) -> bool:
        """Here an unknown value is a passage, unless it has a word of refusal."""
        if self._is_unclear_refusal(column, value):
            known = dict.fromkeys([value, *self._tally(column)])
            raise self._ask(column, [v for v in known if self._is_unclear_refusal(column, v)])
        return self._given.get(value, self._verdict(column, value)) is False

    def _is_unclear_refusal(self, column: int, value: str) -> bool:
        is_unknown = value not in self._given and self._verdict(column, value) is None
        return is_unknown and verdicts.hints_at_refusal(value)

    def _is_the_usual_case(self, column: int, value: str) -> bool:
        """Doors mostly open, so a lone value that is no rarer than the refusals says that."""
        tally = self._tally(column)
        others = [other for other in tally if self._meaning(column, other) is not False]
        if others != [value] or verdicts.is_doubtful(value):
            return False
        if value in NO and tally[value] < FEWEST_ROWS:
            return False
        if len(tally) == 1 or self._given:
            return True
        # A result that calls a refusal by a known word would do so for a passage too.
        is_result = RESULT_NAME.search(key(self._table.names[column]))
        return not is_result and 2 * tally[value] >= tally.total()

    def _verdict(self, column: int, value: str) -> bool | None:
        return (verdicts.verdict_elsewhere if column in self._unnamed else verdicts.verdict)(value)

    def _meaning(self, column: int, value: str) -> bool | None:
        """Whether the door opened, if the value says."""
        if value in self._given:
            return self._given[value]
        name = key(bare(self._table.names[column]))
        if (flag := FLAGS.get(value)) is None:
            verdict = self._verdict(column, value)
            # Any word under `Deny Reason` is one.
            is_reason = verdict is None and REASON_NAME.search(name) and re.search(DENIED, name)
            return False if is_reason and not value.isdecimal() else verdict
        if "error" in name or (name not in NO_COLUMNS and re.match(DENIED, name)):
            return not flag
        if name in NO_COLUMNS:
            return not flag
        if name in YES_COLUMNS:
            return flag
        if name != "access" or not value.isdecimal():
            # Under `Result` or `Status`, some systems write 0 for success and others for failure.
            return None if value.isdecimal() else flag
        tally = self._tally(column)
        return flag if flag or tally["0"] <= MOST_REFUSED * tally.total() else None

    def _is_flag(self, access: int) -> bool:
        """`Access` may say how someone came in, or whether they did."""
        table = self._table
        if key(table.names[access]) != "access" or table.given("access") or is_own_layout(table):
            return False
        cells = table.sample(access)
        if _holds_verdicts(cells, share=0.5):
            return True
        if 2 * sum(_value(cell) in FLAGS for cell in cells) <= len(cells):
            return False
        # A third code makes them ways of access. A stray word is asked about.
        return not any(value.isdecimal() and value not in FLAGS for value in self._tally(access))

    def _tally(self, column: int) -> Counter[str]:
        """How often each value comes in the rows that name someone."""
        if column not in self._tallies:
            tally = self._tallies[column] = Counter()
            for chunk in self._table.scan():
                people = chunk.columns[self._household]
                nobody = {cell for cell in set(people) if is_missing(clean(cell))}
                pairs = zip(people, chunk.columns[column], strict=True)
                for cell, rows in Counter(c for who, c in pairs if who not in nobody).items():
                    if (value := _value(cell)) and (value in tally or len(tally) < MOST_VALUES):
                        tally[value] += rows
        return self._tallies[column]

    def _ask(self, column: int, unknown: list[str]) -> Refusal:
        return self._table.refusal(
            f"column {self._table.listed([column])} may say whether the door opened, and it is not "
            f"known what {listed(unknown) or 'some rows'} there mean"
            f"{'s' if len(unknown) == 1 else ''}. Give --outcome-code VALUE=opened or "
            "--outcome-code VALUE=refused for each value. If every row is a passage, add "
            "--column outcome= instead."
        )


def free_columns(table: Table, taken: list[int]) -> list[int]:
    """Those that have no role yet, and do not describe a person."""
    return [
        column
        for column, name in enumerate(table.names)
        if column not in taken and not OF_PEOPLE.search(name.lower())
    ]


def _given_meanings(table: Table) -> dict[str, bool]:
    meanings = {}
    for choice in table.options.outcome_code:
        value, _, meaning = choice.rpartition("=")
        if not _value(value) or key(meaning) not in ("opened", "refused"):
            raise table.refusal(
                f"--outcome-code takes VALUE=opened or VALUE=refused, not {quoted(choice)}."
            )
        meanings[_value(value)] = key(meaning) == "opened"
    return meanings


def _value(cell: str) -> str:
    """One spelling for each word and each code: `1.00` is `1`."""
    text = clean(cell)[:LONGEST_LABEL].lower()
    if is_missing(text):
        return ""
    numbers = number_readings(text).values()
    return f"{min(numbers):.15g}" if numbers else text


def _is_outcome(name: str, cells: list[str]) -> bool:
    spelt = key(bare(name))
    if spelt in ENTRY_NAMES and cells and all(_value(cell) in FLAGS for cell in cells):
        return True
    return bool(OUTCOME_NAME.search(spelt))


def _holds_refusals(cells: list[str]) -> bool:
    """A few kinds of value, of which one is a refusal, or a fault beside a merit."""
    kinds = " | ".join(values := {_wording(cell) for cell in set(cells)})
    if len(values) > MOST_KINDS:
        return False
    is_contrast = FAULTS.search(kinds) and MERITS.search(kinds)
    return bool(is_contrast) or any(re.search(DENIED, value) for value in values)


def _holds_verdicts(cells: list[str], *, share: float) -> bool:
    said = sum(
        bool(re.search(f"{DENIED}|{GRANTED}", _wording(cell)))
        and verdicts.verdict(_value(cell)) is not None
        for cell in cells
    )
    return bool(cells) and said >= share * len(cells)


def _wording(cell: str) -> str:
    if verdicts.is_whole_refusal(value := _value(cell)):
        return verdicts.spelling(value)
    return verdicts.without_everyday_words(value)


def _numbers_rows(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) >= FEWEST_ROWS and all(map(str.isdecimal, cells))
