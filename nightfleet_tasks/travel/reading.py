"""Reads door records and registers, as door systems and spreadsheets write them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from nightfleet_core.tables import dates
from nightfleet_core.tables.cells import (
    BadCell,
    identifier,
    label,
    needed_identifier,
    number_readings,
)
from nightfleet_core.tables.notes import quoted
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.tables.table import Chunk, Table
from nightfleet_core.tables.time_columns import (
    TIME_ROLES,
    TimeColumns,
    dated_columns,
    find_time_columns,
)
from nightfleet_core.tables.times import Times
from nightfleet_core.tables.words import Roles, is_missing, key, names
from nightfleet_core.values import Array

Gender = Literal["F", "M"]
T = TypeVar("T")

OLDEST = 125
ROLES: Roles = {
    "household": names(
        "household_id household household_no household_number resident_id person_id person_no "
        "personnel_id user_id employee_id employee_no member_id enroll_number en_no ac_no "
        "haushalt 人员编号 工号 "
        "住户编号 户号 用户编号 人员ID 用户ID 住户ID 员工编号 考勤号码 resident person user "
        "card_no card_number card_id badge_id badge card 卡号"
    ),
    "village": names(
        "village_id village village_name village_no community_id community community_name "
        "estate site_id site 小区 小区编号 小区名称 小区ID 社区 社区编号 社区名称 村 村庄"
    ),
    "place": names(
        "opened_location location place attendance_check_point check_point access_point door_name "
        "door gate tür door_id 门禁点 考勤点 开门地点 开门位置 通行地点 地点 位置 门名称 门 "
        "event_point reader_name reader device_name 设备名称"
    ),
    "access": names(
        "access access_way way_of_access access_method access_type opened_type opened_way "
        "open_method verify_mode verify_type verification_mode authentication_method credential "
        "method 开门方式 验证方式 认证方式 通行方式"
    ),
    "direction": names(
        "direction in_out in_out_status entry_exit 出入 进出 方向 进出方向 出入方向 出入类型 type"
    ),
    "outcome": names("outcome result event_type event 事件类型 通行结果 验证结果 结果"),
    "gender": names("gender sex 性别 geschlecht genero sexo sexe"),
    "age": names("age age_years 年龄 alter edad"),
    "born": names(
        "born birth_date date_of_birth birthday dob birth_year year_of_birth 出生日期 出生年月 "
        "出生年份 生日 geburtsdatum geburtsjahr"
    ),
    **TIME_ROLES,
}
EVENT_ROLES = ("village", "place", "access", "direction", "outcome")
REGISTER_ROLES = ("gender", "age", "born")

GENDERS: dict[str, Gender | None] = {
    **dict.fromkeys(names("f female woman w weiblich femme mujer femenino 女 女性"), "F"),
    **dict.fromkeys(names("m male man männlich homme hombre masculino 男 男性"), "M"),
    **dict.fromkeys(names("unknown u x d other diverse divers non_binary 其他 保密 不详"), None),
}
LEAVING = {
    **dict.fromkeys(names("out exit leave leaving check_out ausgang 出 出门 外出 离开 出场"), 1),
    **dict.fromkeys(names("in entry enter entering check_in eingang 进 入 进门 进入 入场"), 0),
}
WAYS = {
    "face": re.compile(r"\bfac(e|ial)|脸|面部"),
    "card": re.compile(r"card|badge|\bfob\b|rfid|卡"),
    "code": re.compile(r"^(pass ?)?code$|password|\bpin\b|keypad|密码"),
}
UPKEEP = re.compile("regist|creat|updat|modif|valid|effect|expir|登记|注册|创建|更新|有效|入住")
REFUSED = re.compile(
    r"denied|refused|reject|fail|invalid|expired|unauthori[sz]ed|unregistered"
    r"|无此卡|失败|无效|拒绝|过期|未授权|无权限|未注册|非法"
)


@dataclass(frozen=True)
class Events:
    village: list[str]
    household: list[str]
    time: Array  # int64 seconds since 1970 on the local clock
    place: list[str]
    access: list[str]
    leaving: Array  # int8: 1 out, 0 in, -1 not said


@dataclass(frozen=True)
class Resident:
    village: str
    household: str
    gender: Gender | None
    age: int | None
    born: int | None


class DoorFile:
    """Door records, or a register: a table with a gender or an age and no times of day."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._table = table = Table(path, options, ROLES)
        self._when = self._time_columns()
        self.kind: Literal["events", "register"] = "events" if self._when else "register"
        roles = EVENT_ROLES if self._when else ("village", *REGISTER_ROLES)
        self._columns = {"household": self._household(), **{r: table.find(r) for r in roles}}
        table.note_columns(
            {role: [column] for role, column in self._columns.items()}
            | {"time": self._when.all if self._when else []}
        )

    @property
    def notes(self) -> list[str]:
        """How the file was read and what was left out: complete once it has been read through."""
        return self._table.notes.sentences()

    def events(self) -> Iterator[Events]:
        """In chunks and in the file's order. Repeats are not removed."""
        if self._when is None:
            raise self._table.missing("time", "opened_time")
        times = Times(self._table, self._when)
        for chunk, households in self._chunks():
            refused = self._read(chunk, "outcome", _is_refused, False)
            self._table.leave_out(chunk, np.array(refused), "as the door did not open")
            seconds, _ = times.read(chunk)
            villages = self._read(chunk, "village", needed_identifier, "")
            places = self._read(chunk, "place", _place, "")
            ways = self._read(chunk, "access", _way, "")
            leaving = np.array(self._read(chunk, "direction", _leaving, -1), np.int8)
            if self._columns["direction"] is not None:
                unsaid = chunk.lines[chunk.kept & (leaving < 0)]
                self._table.notes.at(unsaid, "The direction is neither in nor out")
            if chunk.kept.any():
                yield Events(
                    village=chunk.only_kept(villages),
                    household=chunk.only_kept(households),
                    time=seconds[chunk.kept],
                    place=chunk.only_kept(places),
                    access=chunk.only_kept(ways),
                    leaving=leaving[chunk.kept],
                )

    def register(self) -> Iterator[Resident]:
        if self._when is not None:
            raise self._table.refusal("it holds door records, not a register.")
        for chunk, households in self._chunks():
            villages = self._read(chunk, "village", needed_identifier, "")
            genders = self._read(chunk, "gender", self._gender, None)
            ages = self._read(chunk, "age", _age, None)
            years = self._read(chunk, "born", _birth_year, None)
            yield from chunk.only_kept(
                list(map(Resident, villages, households, genders, ages, years))
            )

    def _chunks(self) -> Iterator[tuple[Chunk, list[str]]]:
        table, any_kept = self._table, False
        for chunk in table.chunks():
            households = self._read(chunk, "household", _person, "")
            if "" in households:
                nobody = np.array([not household for household in households])
                table.leave_out(chunk, nobody, "as the row names no household")
            yield chunk, households
            any_kept = any_kept or bool(chunk.kept.any())
        if not any_kept:
            raise table.refusal("every row was left out. " + " ".join(self.notes))

    def _read(self, chunk: Chunk, role: str, read: Callable[[str], T], blank: T) -> list[T]:
        column = self._columns[role]
        if column is None:
            return [blank] * len(chunk.lines)
        return self._table.convert(chunk, column, read, blank)

    def _time_columns(self) -> TimeColumns | None:
        table = self._table
        describes = any(table.given(role) or table.named(role) for role in REGISTER_ROLES)
        if describes and not self._may_have_event_times():
            return None
        when = find_time_columns(table)
        if when and when.show_time_of_day(table):
            return when
        if describes:
            return None
        if when is None:
            raise table.missing("time", "opened_time")
        if (first := next(table.scan(), None)) is not None:
            Times(table, when).read(first)  # a cell that is no date is the better cause
        raise table.refusal(
            f"column {table.listed(when.day)} has dates but no times of day. If another column "
            "has them, name it with --column hour=NAME."
        )

    def _may_have_event_times(self) -> bool:
        """A register has dates too: of birth, and of its own upkeep."""
        table = self._table
        if (given := table.given("time")) is not None:
            return bool(given)
        dated = {*dated_columns(table), *table.named("time")} - {table.find("born")}
        return any(not UPKEEP.search(table.names[column].lower()) for column in dated)

    def _household(self) -> int:
        column = self._table.find("household")
        if column is not None:
            return column
        if self._when and not self._table.has_header and self._when.day == (1,):
            return 0  # ZKTeco's attlog.dat: the person, the time, then codes
        raise self._table.missing("household", "household_id")

    @cached_property
    def _genders(self) -> dict[str, Gender | None]:
        genders = dict(GENDERS)
        for choice in self._table.options.gender_code:
            code, _, meaning = choice.partition("=")
            if key(meaning) not in GENDERS:
                raise self._table.refusal(
                    f"--gender-code takes CODE=F, CODE=M or CODE=unknown, not {quoted(choice)}."
                )
            genders[key(code)] = GENDERS[key(meaning)]
        return genders

    def _gender(self, cell: str) -> Gender | None:
        text = identifier(cell)
        if is_missing(text):
            return None
        if key(text) not in self._genders:
            raise BadCell(
                "a gender that is not known. Say what each code means, as in "
                "--gender-code 1=M --gender-code 2=F --gender-code 0=unknown"
            )
        return self._genders[key(text)]


@lru_cache(maxsize=1 << 15)  # the same households come in every chunk
def _person(cell: str) -> str:
    text = identifier(cell)
    return "" if is_missing(text) else text


def _place(cell: str) -> str:
    text = label(cell)
    return "" if is_missing(text) else text


def _way(cell: str) -> str:
    text = _place(cell)
    return next((way for way, pattern in WAYS.items() if pattern.search(text.lower())), text)


def _leaving(cell: str) -> int:
    return LEAVING.get(key(cell), -1)


def _is_refused(cell: str) -> bool:
    return bool(REFUSED.search(cell.lower()))


def _age(cell: str) -> int | None:
    readings = number_readings(re.sub(r"(?<=\d) ?(岁|years?|yrs?)$", "", label(cell)))
    age = min(readings.values(), default=np.inf)
    if age > OLDEST:
        raise BadCell(f"which is not an age from 0 to {OLDEST}")
    return int(age) if age >= 0 else None


def _birth_year(cell: str) -> int | None:
    """Only the year is needed, so the order of day and month does not matter."""
    text = dates.normal(identifier(cell))
    if is_missing(text):
        return None
    this_year = date.today().year
    if re.fullmatch(r"\d{5}", text):
        year = (date(1899, 12, 30) + timedelta(int(text))).year
    elif found := re.search(r"(?<!\d)(\d{4})(\d\d|\d{4})?(?!\d)", text):
        year = int(found[1])
    elif dates.looks_dated(text):
        first, _, last = dates.date_parts(dates.split(text)[0])
        short = first if first.isdecimal() and int(first) > 31 else last
        year = this_year - (this_year - int(short)) % 100
    else:
        year = 0
    if not 1900 <= year <= this_year:
        raise BadCell("which is not a date or year of birth")
    return year
