"""Reads in and out from a column of their own, or from the names of doors and readers."""

import re
from functools import lru_cache

from nightfleet_core.tables.cells import LONGEST_LABEL
from nightfleet_core.tables.column_names import clean, key, names, plain
from nightfleet_core.tables.table import Table

IN, OUT, UNSAID = 0, 1, -1

LEAVING = dict.fromkeys(
    names(
        "out exit leave leaving egress outbound check_out clock_out sign_out punch_out ausgang "
        "austritt ausfahrt gehen sortie salida saída uscita uit uitgang выход 出 出门 出門 外出 "
        "离开 出场 出口 出闸 出站 退室"
    ),
    OUT,
) | dict.fromkeys(
    names(
        "in entry enter entering entrance ingress inbound check_in clock_in sign_in punch_in "
        "eingang eintritt einfahrt kommen entrée entrada entrata ingresso ingang вход 进 進 入 "
        "进门 進門 入门 进入 入场 进场 入口 进口 进闸 入闸 进站 入室"
    ),
    IN,
)
# Chinese has no spaces, so there a direction is known by ending the name or standing apart.
CHINESE = sorted((word for word in LEAVING if word >= "\u4e00"), key=len, reverse=True)
MARK = re.compile(
    rf"(?:{'|'.join(CHINESE)})(?=$|[\W\d_]|读卡|读头|[闸道]|通道|人脸|门禁|[刷考]|设备|终端)"
    rf"|(?<![a-zа-я])(?:{'|'.join(word for word in LEAVING if word not in CHINESE)})(?![^\W\d_])"
)
# The other words may be no more than a door's name.
NEVER_A_DOOR = re.compile(r"((?<![a-z]-)\b(in|out)|_(in|out)|[进進出]门?)\W*$")
GLUED = re.compile(r"(?<=[a-z])(?=(In|Out|Entry|Exit)(?![a-z]))")  # `MainGateOut`
BOTH_WAYS = re.compile("出入|进出|進出")
SET_APART = re.compile(r"(^|[(\[【]|[-_/:|>.] ?)$")


def direction_column(table: Table, doors: list[int], others: list[int]) -> int | None:
    """The column named for it, or else the first of `doors`, then of `others`, that holds it."""
    column = table.find("direction")
    if table.given("direction") is not None:
        return column
    if column is not None and any(map(names_a_direction, table.sample(column))):
        return column
    telling = [c for c in doors if _tells_directions(table.sample(c), one_side_will_do=True)]
    telling += [c for c in others if _tells_directions(table.sample(c), one_side_will_do=False)]
    return telling[0] if telling else column


def leaving(cell: str) -> int:
    return LEAVING.get(key(cell), _mark(cell[:LONGEST_LABEL])[0])


def names_a_direction(cell: str) -> bool:
    return leaving(cell) != UNSAID


@lru_cache(maxsize=1024)
def _mark(cell: str) -> tuple[int, str, str]:
    """The last direction in a name, and the text before and after it."""
    text = BOTH_WAYS.sub(" ", GLUED.sub(" ", plain(clean(cell))).lower())
    marks = list(MARK.finditer(text))
    # `in` may be a preposition, as in `Door in lobby`.
    marks = [m for m in marks if m[0] != "in" or not re.match(r" [^\W\d]", text[m.end() :])] or [
        m for m in marks if re.match(" (reader|door|gate|lane)", text[m.end() :])
    ]
    if not marks or re.search(r"\b(in|entry) ?[/& -] ?(out|exit)\b", text):
        return UNSAID, text, ""
    return LEAVING[marks[-1][0]], text[: marks[-1].start()], text[marks[-1].end() :]


def _tells_directions(cells: list[str], *, one_side_will_do: bool) -> bool:
    """`Main Entrance` and `Fire Exit` are doors, and `Gate (Out)` is a side of one.

    So are `North Entry` and `North Exit`, or `East (Entry)` and `West (Exit)`, where both come.
    """
    sides: dict[str, set[int]] = {}
    for cell in set(cells):
        way, before, after = _mark(cell[:LONGEST_LABEL])
        if way == UNSAID:
            continue
        is_apart = SET_APART.search(before) and not re.search(r"[^\W\d]", after)
        is_side = before and (is_apart or before.endswith(" "))
        if one_side_will_do and is_side and NEVER_A_DOOR.search(cell.lower()):
            return True
        door = "" if is_apart else re.sub(r"[\W\d]", "", before + after)
        sides.setdefault(door, set()).add(way)
    return {IN, OUT} in sides.values()
