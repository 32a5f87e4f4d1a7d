"""Tells the swipes that opened a door from those that were refused, or asks."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.cells import LONGEST_LABEL, number_readings
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_core.tables.table import Chunk, Table
from nightfleet_core.tables.words import bare, clean, is_missing, key, names, plain, words
from nightfleet_core.values import Array
from nightfleet_tasks.travel.reading.columns import NO_COLUMNS, YES_COLUMNS, is_own_layout
from nightfleet_tasks.travel.reading.directions import LEAVING

MOST_VALUES = 50  # that a refusal tells of
MOST_KINDS = 12  # of value among the first rows, in a column of outcomes with an unknown name
FEWEST_ROWS = 10  # with one value, to show that it is no refusal
MOST_REFUSED = 0.25  # of the rows, for the zeros of `Access` to be refusals and not a way in

# English, German, French, Spanish, Portuguese, Italian, Dutch, Russian, Chinese and Japanese,
# in lower case and without accents.
GRANTED = (
    r"granted|\bgrant$|admit|allow|permit|accept|approved|success|succe[se]|authori[sz]ed|\bpassed"
    r"|gewahrt|erlaubt|erfolgreich|berechtigt|gestattet|accorde|autori[sz]|reussi|conced|consent"
    r"|acepta|aceit|liberad|exito|sucesso|toegestaan|verleend|разреш|предоставл|успе[шх]"
    r"|通过|通過|成功|允许|允許|许可|許可|放行"
)
DENIED = (
    r"denied|\bdeny|refus|reject|declin|\bfail|unsuccess|unauthori[sz]ed|disallow|forbid|prohibi"
    r"|verweigert|abgelehnt|abgewiesen|unberechtigt|fehlgeschlagen|erfolglos|interdit|echec|rejet"
    r"|denegad|rechaz|\bnega[dt]|recusad|rifiut|fallid|fallit|geweigerd|отказ|запре[тщ]"
    r"|失败|失敗|拒绝|拒絕|拒否|禁止"
    r"|(\b(not|no|non|nao|nicht|niet|pas|не)\b[ -]*|[未不没沒无無][能被法予可有]?)"
    rf"({GRANTED}|acces|entry|permis|right|auth|valid|match|found|regist|open|ok\b|授权|授權|通行)"
    r"|kein\w* (zutritt|zugang|berechtigung)|geen toegang|不准|^(nok|ng)$"
)
# What is wrong with a card or a code, and what is right with one.
FAULTS = re.compile(
    r"invalid|expired|unregistered|illegal|blocked|blacklist|blocklist|disabled|wrong|mismatch"
    r"|incorrect|passback|stranger|(unknown|lost|stolen|inactive) (card|badge|user|person)"
    r"|\bvoid\b|violation|expir[ea]|caducad|scadut|inconnu|desconocid|bloque"
    r"|ungultig|abgelaufen|gesperrt|unbekannt|无此|無此|无效|無效|过期|過期|[无無没]有?[权權]限"
    r"|未注册|未登记|非法|黑名单|挂失|错误|錯誤|陌生人|反潜|不匹配|不存在|不在有效|未分配|权限不足"
)
MERITS = re.compile(
    r"\b(ok|pass|normal|valid[aeo]?|legal|open(ed)?|unlock(ed)?|verified|authenticated|matched)\b"
    r"|gultig|geoffnet|正常|合法|有效|开门|開門|开锁|解锁"
)
DOUBTS = re.compile(
    r"\b(not|no|non|nicht|kein\w*|never|too|error|timeout)\b|[未不没沒无無非]|异常|超时"
)
# These tell how or when someone passed, and so that they did.
PASSAGES = frozenset(LEAVING).union(
    names(
        "access card badge swipe swiped read face facial recognition finger fingerprint password "
        "code pin qr remote door gate event punch attendance late early overtime break on time by "
        "via and c check clock sign reader zutritt "
        " 刷卡 人脸 刷脸 人脸识别 指纹 密码 二维码 通行 签到 签退 迟到 早退"
    )
)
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
REASON_NAME = re.compile("(reason|原因)$")
# These may hold a door or a time. With yes and no, they say whether someone got in.
ENTRY_NAMES = names("zutritt zugang accès acceso accesso acesso toegang auth pass 有效")


@dataclass(frozen=True)
class Column:
    index: int
    asks: bool  # about a value that it does not know


class Outcomes:
    """A row is refused if any column of outcomes says so."""

    def __init__(self, table: Table, household: int, access: int | None, taken: list[int]) -> None:
        self._table, self._household = table, household
        self._given = _given_meanings(table)
        self._tallies: dict[int, Counter[str]] = {}
        self.access_is_a_flag = False
        if (given := table.given("outcome")) is not None:
            self._columns = [Column(index, asks=True) for index in given]
            return
        self.access_is_a_flag = access is not None and self._is_flag(access)
        found = [c for c in table.named("outcome") if c not in taken]
        free = free_columns(table, [*taken, *found])
        found += [c for c in free if _is_outcome(table.names[c], table.sample(c))]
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

    def refused(self, chunk: Chunk) -> Array:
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
            return value.isdecimal() or self._given.get(value, _verdict(value)) is not False
        if (meaning := self._meaning(column.index, value)) is not None:
            return meaning
        # Doors mostly open, so a lone value among refusals, or with no other at all, says that.
        tally = self._tally(column.index)
        others = [other for other in tally if self._meaning(column.index, other) is not False]
        is_sure = tally[value] >= FEWEST_ROWS or (value not in NO and not DOUBTS.search(value))
        if others == [value] and is_sure:
            name = self._table.listed([column.index])
            self._table.notes.say(
                f"Took {quoted(value)} in column {name} for a door that opened (--outcome-code)."
            )
            return True
        raise self._ask(column.index, tally)

    def _meaning(self, column: int, value: str) -> bool | None:
        """Whether the door opened, if the value says."""
        if value in self._given:
            return self._given[value]
        name = key(bare(self._table.names[column]))
        if (flag := FLAGS.get(value)) is None:
            verdict = _verdict(value)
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

    def _ask(self, column: int, tally: Counter[str]) -> Refusal:
        unknown = [v for v, _ in tally.most_common() if self._meaning(column, v) is None]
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


@lru_cache(maxsize=1024)
def _verdict(value: str) -> bool | None:
    text = _spelling(value)
    if re.search(DENIED, text) or FAULTS.search(text):
        return False
    if DOUBTS.search(text):
        return None
    passes = re.search(GRANTED, text) or MERITS.search(text)
    return True if passes or PASSAGES.issuperset(words(value)) else None


def _spelling(value: str) -> str:
    return plain(value).lower().replace("_", " ")


def _is_outcome(name: str, cells: list[str]) -> bool:
    spelt = key(bare(name))
    if spelt in ENTRY_NAMES and cells and all(_value(cell) in FLAGS for cell in cells):
        return True
    return bool(OUTCOME_NAME.search(spelt)) or _holds_verdicts(cells, share=0.5)


def _holds_refusals(cells: list[str]) -> bool:
    """A few kinds of value, of which one is a refusal, or a fault beside a merit."""
    kinds = " | ".join(values := {_spelling(_value(cell)) for cell in set(cells)})
    if len(values) > MOST_KINDS:
        return False
    is_contrast = FAULTS.search(kinds) and MERITS.search(kinds)
    return bool(is_contrast) or any(re.search(DENIED, value) for value in values)


def _holds_verdicts(cells: list[str], *, share: float) -> bool:
    verdicts = sum(bool(re.search(f"{DENIED}|{GRANTED}", _spelling(cell))) for cell in cells)
    return bool(cells) and verdicts >= share * len(cells)


def _numbers_rows(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) >= FEWEST_ROWS and all(map(str.isdecimal, cells))
