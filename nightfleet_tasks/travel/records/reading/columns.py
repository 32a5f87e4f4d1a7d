"""The usual names of a door file's columns, and which of them names the household."""

import re

from nightfleet_core.tables.column_names import Roles, bare, key, names
from nightfleet_core.tables.table import Table
from nightfleet_core.tables.time_columns import TIME_ROLES, TimeColumns

# Outcomes whose name is a question, so that 1 and 0 answer it.
YES_COLUMNS = names(
    "granted access_granted is_granted allowed is_allowed access_allowed admitted authorized "
    "authorised accepted valid is_valid success is_success successful passed is_passed is_pass "
    "permitted opened door_opened unlocked is_open is_opened "
    "是否通过 是否成功 是否有效 是否开门 是否放行 是否允许 是否允许通过 是否允许通行"
)
NO_COLUMNS = names("denied access_denied is_denied refused rejected failed 是否拒绝")

ROLES: Roles = {
    "household": names(
        "household_id household household_no household_number resident_id person_id person_no "
        "personnel_id user_id employee_id employee_no member_id enroll_number en_no ac_no "
        "haushalt 人员编号 工号 "
        "住户编号 户号 用户编号 人员ID 用户ID 住户ID 员工编号 考勤号码 resident person user "
        "staff_id staff_no employee_number cardholder_id personalnummer "
        # The door reads the access card, whatever other cards a person holds.
        "access_card_no access_card_number access_card_id access_card 门禁卡号 "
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
        "direction in_out in_out_status entry_exit 出入 进出 方向 进出方向 出入方向 出入类型 "
        "进出类型 进出状态 出入状态 richtung sens sentido type"
    ),
    "outcome": names(
        "outcome result access_result event_result verify_result verification_result "
        "authentication_result open_result access_status pass_status event_status ergebnis "
        "résultat resultado esito resultaat результат 通行结果 验证结果 认证结果 识别结果 开门结果 "
        "刷卡结果 比对结果 结果 結果 通行状态 开门状态 通行情况 判定 결과 risultato uitkomst wynik "
        "výsledek sonuç tulos eredmény rezultat decision verdict pass_fail"
    )
    + YES_COLUMNS
    + NO_COLUMNS
    + names(
        "event_type event event_name event_description ereignis événement evento событие "
        "händelse hendelse hændelse gebeurtenis zdarzenie událost olay 이벤트 イベント "
        "事件类型 事件類型 事件 事件名称 事件描述 status statut estado stato статус 状态 狀態 상태"
    ),
    "gender": names("gender sex 性别 geschlecht genero sexo sexe"),
    "age": names("age age_years 年龄 alter edad"),
    "born": names(
        "born birth_date date_of_birth birthday dob birth_year year_of_birth 出生日期 出生年月 "
        "出生年份 生日 geburtsdatum geburtsjahr"
    ),
    **TIME_ROLES,
}
CARD = re.compile(
    r"(card|badge|fob|tag|rfid|token|credential|karten|ausweis|carte|tarjeta|卡)"
    r"(no|nr|num|number|nummer|id|uid|code|号|号码|编号)$"
)


def household_column(table: Table, when: TimeColumns | None) -> int:
    column = table.find("household")
    if column is None and table.given("household") is None:
        column = _card(table) if table.has_header else _before_the_time(table, when)
    if column is None:
        raise table.missing("household", "household_id")
    return column


def is_own_layout(table: Table) -> bool:
    return {"householdid", "openedtime"} <= set(map(key, table.names))


def _card(table: Table) -> int | None:
    """The only column that holds some kind of card's number."""
    cards = [c for c, name in enumerate(table.names) if CARD.search(key(bare(name)))]
    filled = [column for column in cards if table.sample(column)]
    return filled[0] if len(filled) == 1 else None


def _before_the_time(table: Table, when: TimeColumns | None) -> int | None:
    """With no header: an id and the time, as in ZKTeco's attlog.dat, or a name and its id."""
    if when is None or when.day not in ((1,), (2,)):
        return None
    if when.day == (1,):
        return 0
    samples = [table.sample(0), table.sample(1)]
    ids = [column for column, cells in enumerate(samples) if all(map(str.isdecimal, cells))]
    pairs = set(zip(*samples, strict=False))
    is_one_to_one = all(len(set(cells)) == len(pairs) for cells in samples)
    # Pairs that never repeat may be a row's number and a name.
    return ids[0] if len(ids) == 1 and is_one_to_one and 1 < len(pairs) < len(samples[0]) else None
