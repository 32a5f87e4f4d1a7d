"""Which of a file's columns tell one row from another, so that a correction finds its row."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from nightfleet_core.tables.cells import BadCell, identifier, number_readings
from nightfleet_core.tables.column_names import bare, clean, is_missing, key, names, words
from nightfleet_core.tables.dates import CLOCK, is_numeric_stamp, looks_dated, read_stamp
from nightfleet_core.tables.table import RowChunk, Table
from nightfleet_core.tables.time_columns import TIME_ROLES, dated_columns
from nightfleet_tasks.arrays.records import hash_of
from nightfleet_tasks.table.records.store import DEVICE, Columns

_TIMES = {*(name for usual in TIME_ROLES.values() for name in usual if len(name) > 2), "ts"}
_TIMES |= {*names("时间 時間 日期 小时 t week epoch")}
_IDS = {*names("id key uuid guid serial sample record reading batch 编号 流水号")}
# The id of a sensor is the same in each of its readings.
_SOURCES = {*names("device sensor machine station meter site node unit gateway")}
_NUMBERED = _IDS | _SOURCES | {*names("no nr number code")}
_WHOLE = re.compile(r"\d+([.,]0+)?")
# What changes when a row is corrected or exported again.
_REMARKS = {
    *names(
        "remark remarks comment comments note notes memo description reason status quality flag "
        "revision version updated modified edited corrected exported bemerkung kommentar "
        "commentaire observaciones 备注 说明 更新时间"
    )
}
_ROW_NUMBERS = {"", *names("row index no nr unnamed_0 row_no row_number 序号")}
_MOSTLY = 0.9
_SENTENCE = 5  # words, from which a cell is a remark whatever its column is called
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?")
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)


def key_role(columns: Columns) -> str:
    return "row-key" if "key" in (*columns.features, columns.target) else "key"


class RowKeys:
    """Works out each row's key, from its own cells alone, so that any file gives the same one."""

    def __init__(
        self, table: Table, columns: Columns, others: Sequence[int], ids: Collection[str]
    ) -> None:
        """`others` are the columns that hold neither a feature, the target nor the device.

        `ids` names those among them whose numbers are known to be no measurements.
        """
        self._table, self._mark = table, columns.mark
        self.role = key_role(columns)
        dated = dated_columns(table)
        self._times = {at for at, name in enumerate(table.names) if at in dated or _is_time(name)}
        given = table.given(self.role)
        self.is_named = given is not None
        possible = [at for at in others if self._may_identify(at)]
        numbers = [at for at in possible if self._has_plain_numbers(at)]
        self.unsure = [at for at in numbers if self._is_whole(at)]  # ids, or measurements
        if given is None:
            chosen = [at for at in possible if at not in numbers or key(table.names[at]) in ids]
            self._anchors = [at for at in chosen if at in self._times or _is_id(table.names[at])]
        else:
            chosen = self._anchors = given
        self.columns = sorted(chosen, key=lambda at: key(table.names[at])) if self._anchors else []

    @property
    def names_a_moment(self) -> bool:
        """Whether it has a day and a time of day, as no run of readings would share."""
        cells = [
            cell for at in self.columns if at in self._times for cell in self._table.sample(at)[:1]
        ]
        has_clock = any(CLOCK.search(cell.lower()) for cell in cells)
        is_epoch = any(len(cell) >= 10 and is_numeric_stamp(cell) for cell in cells)
        return is_epoch or (has_clock and any(map(looks_dated, cells)))

    @property
    def names_only_a_day(self) -> bool:
        """Then the morning's reading and the evening's share it."""
        cells = [cell for at in self._anchors for cell in self._table.sample(at)[:1]]
        return (
            self._times.issuperset(self._anchors)
            and all(looks_dated(cell) or is_numeric_stamp(cell) for cell in cells)
            and not self.names_a_moment
        )

    def telling_apart(self) -> list[int]:
        """Columns of a few whole numbers, such as a pump's, without which the key repeats."""
        plain = [at for at in self.columns if at not in self.unsure]
        if not (plain and self.unsure):
            return []
        chunk = next(self._table.scan(), None)
        if chunk is None:
            return []

        def distinct(*places: int) -> int:
            return len(set(zip(*(chunk.columns[at] for at in places), strict=True)))

        if (device := self._table.find(DEVICE)) is not None:
            plain.append(device)
        rows = len(chunk.lines)
        few = [at for at in self.unsure if 2 * distinct(at) <= rows]
        if distinct(*plain) >= _MOSTLY * rows:
            return []
        choices = [*([at] for at in few), few]
        return next((each for each in choices if distinct(*plain, *each) >= _MOSTLY * rows), [])

    def read(self, chunk: RowChunk, devices: Sequence[str], device: int | None) -> list[int | None]:
        """None for a row that has no key."""
        cells = {at: self._spelled(chunk, at) for at in self.columns}
        anchors = [cells[at] for at in self._anchors]
        parts = [column for at, column in cells.items() if at != device]
        return [
            hash_of(repr((self._mark, name, *filter(None, (part[row] for part in parts)))).encode())
            if any(anchor[row] for anchor in anchors)
            else None
            for row, name in enumerate(devices)
        ]

    def _may_identify(self, at: int) -> bool:
        name = self._table.names[at]
        is_measured = bare(name) != name and at not in self._times and not _is_id(name)
        return (
            _REMARKS.isdisjoint(words(name)) and key(name) not in _ROW_NUMBERS and not is_measured
        )

    def _has_plain_numbers(self, at: int) -> bool:
        """Numbers that are no times, under a name that does not call them ids."""
        cells, name = self._cells(at), self._table.names[at]
        if at in self._times or 2 * sum(bool(number_readings(cell)) for cell in cells) <= len(
            cells
        ):
            return False
        has_fractions = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell) for cell in cells)
        last = "".join(words(bare(name))[-1:])
        return last not in _NUMBERED or (has_fractions and last in _SOURCES | {"reading", "sample"})

    def _is_whole(self, at: int) -> bool:
        return all(map(_WHOLE.fullmatch, self._cells(at)))

    def _cells(self, at: int) -> list[str]:
        return [cell for cell in map(clean, self._table.sample(at)) if not is_missing(cell)]

    def _spelled(self, chunk: RowChunk, at: int) -> list[str]:
        """One spelling for each time and id, however a spreadsheet saved it."""

        def spell(cell: str) -> str:
            if at in self._times and _ISO.fullmatch(cell):  # the usual form, the quick way
                with suppress(ValueError):
                    return f"@{(datetime.fromisoformat(cell) - _EPOCH) // _SECOND}"
            if is_missing(text := clean(cell)):
                return ""
            if at in self._times and not text.isdigit():
                with suppress(BadCell):
                    seconds, offset = read_stamp(text, None)
                    fraction = re.search(r":\d\d:\d\d[.,](\d*[1-9])", text)  # which it drops
                    return f"@{seconds - (offset or 0)}{f'.{fraction[1]}' if fraction else ''}"
            if at not in self._anchors and text.count(" ") + 1 >= _SENTENCE:
                return ""
            with suppress(BadCell):
                return identifier(text)
            return text

        spelled = {cell: spell(cell) for cell in set(chunk.columns[at])}
        return [spelled[cell] for cell in chunk.columns[at]]


def _is_time(name: str) -> bool:
    return key(bare(name)) in _TIMES or not {"timestamp", "datetime"}.isdisjoint(words(name))


def _is_id(name: str) -> bool:
    parts = words(bare(name))
    if parts[1:] and parts[-1] in ("no", "nr", "number"):
        parts[-1] = "id"
    return bool(parts) and parts[-1] in _IDS and _SOURCES.isdisjoint(parts)
