import pytest

from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.travel.records.reading import DoorFile, Resident
from tests.tables.builders import door, refusal, write


def register(path, **options):
    file = DoorFile(path, ReadOptions(**options))
    assert file.kind == "register"
    return list(file.register())


def test_a_chinese_report_gives_people_ways_and_directions_but_no_refused_cards(tmp_path):
    report = (
        "门禁记录\n\n卡号,人员编号,姓名,刷卡时间,门禁点,事件类型,开门方式,进/出\n"
        "91,'0057,甲,2024-03-04 08:00:00,东门,认证通过,人脸,出\n"
        "92,,,2024-03-04 08:01:00,东门,无此卡号,刷卡,进\n"
        "93,'0058,乙,2024-03-04 08:02:00,东门,认证失败,密码,进\n"
        "93,'0058,乙,2024-03-04 08:03:00,西门,认证通过,指纹,进\n"
    )
    file = DoorFile(write(tmp_path, report, "gbk"), ReadOptions())
    [events] = file.events()
    assert (events.household, events.place) == (["0057", "0058"], ["东门", "西门"])
    assert (events.access, events.leaving.tolist()) == (["face", "指纹"], [1, 0])
    assert "Left out, as the row names no household: line 5." in file.notes
    assert "Left out, as the door did not open: line 6." in file.notes


def test_an_attendance_log_needs_no_header(tmp_path):
    path = write(tmp_path, "      140\t2024-03-04 06:44:48\t1\t0\t1\t0\r\n")
    assert door(path)[0] == [("", "140", "2024-03-04 06:44:48", "")]


@pytest.mark.parametrize(("user", "household"), [("31", "31"), ("", "0A1E10")])
def test_the_card_stands_in_for_the_person_but_the_row_number_never_does(tmp_path, user, household):
    table = f"RecNo,CreateTime,UserID,CardNo,Status,Type\n1,1709510400,{user},0A1E10,1,Exit\n"
    events, _ = door(write(tmp_path, table), timezone="Asia/Shanghai")
    assert events == [("", household, "2024-03-04 08:00:00", "")]


@pytest.mark.parametrize(
    ("cell", "household"), [("007", "007"), ('="007"', "007"), ("7.0", "7"), ("3.10", "3.10")]
)
def test_ids_stay_text(tmp_path, cell, household):
    assert door(write(tmp_path, f"person,time\n{cell},2024-03-04 08:00\n"))[0][0][1] == household


def test_an_id_that_excel_rounded_is_refused(tmp_path):
    message = refusal(door, write(tmp_path, "person,time\n1.23E+17,2024-03-04 08:00\n"))
    assert 'line 2 has "1.23E+17"' in message and "rounded" in message


def test_a_file_in_which_nobody_is_named_is_refused(tmp_path):
    path = write(tmp_path, "person,time\n,2024-03-04 08:00\n")
    assert "every row was left out" in refusal(door, path)


def test_a_register_maps_genders_and_births_and_keeps_the_unknown_unknown(tmp_path):
    table = (
        "小区,住户编号,性别,年龄,出生日期,登记时间\n"
        "A,1,女,34岁,,2024-01-01 10:00\nA,2,male,,03/04/1961,2024-01-01 10:00\n"
        "B,1,,n/a,31048,2024-01-01 10:00\nB,2,未知,-1,85-03-04,2024-01-01 10:00\n"
    )
    assert register(write(tmp_path, table)) == [
        Resident("A", "1", "F", 34, None),
        Resident("A", "2", "M", None, 1961),
        Resident("B", "1", None, None, 1985),
        Resident("B", "2", None, None, 1985),
    ]


def test_gender_codes_are_asked_about(tmp_path):
    path = write(tmp_path, "household,sex\n7,1\n8,2\n9,0\n")
    assert "--gender-code" in refusal(register, path)
    residents = register(path, gender_code=("1=M", "2=F", "0=unknown"))
    assert [resident.gender for resident in residents] == ["M", "F", None]


def test_an_impossible_age_is_refused(tmp_path):
    assert 'line 2 has "1961"' in refusal(register, write(tmp_path, "household,age\n7,1961\n"))


def test_door_records_with_a_gender_are_no_register(tmp_path):
    path = write(tmp_path, "person,gender,passed at\n7,F,2024-03-04 08:00\n")
    assert door(path)[0] == [("", "7", "2024-03-04 08:00:00", "")]


@pytest.mark.parametrize("name", ["AccessCardNo", "Badge Number", "RFID Tag ID", "Kartennummer"])
def test_any_one_kind_of_card_names_the_household(tmp_path, name):
    assert door(write(tmp_path, f"Seq,{name},time\n1,77,2024-03-04 08:00\n"))[0][0][1] == "77"


def test_a_register_is_keyed_by_the_card_that_the_door_reads(tmp_path):
    [resident] = register(write(tmp_path, "CardNo,Sex,Access Card No\n3,F,77\n"))
    assert resident.household == "77"


@pytest.mark.parametrize(
    ("header", "row", "total"),
    [
        ("household,name,time", "{id},{name},1709539200", "Sum,2,"),
        ("name,household,time", "{name},{id},45355.5", "Sum,2,"),
        ("name,household,time", "{name},{id},20240304080000", "Total,2,"),
    ],
)
def test_a_resident_named_sum_is_no_row_of_totals(tmp_path, header, row, total):
    rows = [row.format(id=7, name="Sum"), row.format(id=8, name="Li")]
    events, notes = door(write(tmp_path, "\n".join([header, *rows, total])), timezone="UTC")
    assert [event[1] for event in events] == ["7", "8"]
    assert "a row of totals: line 4." in notes


@pytest.mark.parametrize(
    "table",
    [
        "household,name,age\n7,Sum,30\n8,Li,40\n,Sum,70",
        "household,name,sex,age\n7,Total,F,30\n8,Li,M,40\n2,Total,,70",
        "household,name,sex,age\n7,Sum,F,\n8,Li,M,40\nИтого,2,,",
        "name,household,sex\nSUM,7,F\nLI,8,M\nSum,2,",
    ],
)
def test_a_register_keeps_its_resident_named_sum(tmp_path, table):
    assert [resident.household for resident in register(write(tmp_path, table))] == ["7", "8"]


@pytest.mark.parametrize("row", ["{name},{id}", "{id},{name}"])
def test_with_no_header_the_id_that_goes_with_a_name_is_the_household(tmp_path, row):
    people = [("Ann", "07"), ("Bo", "08"), ("Ann", "07")]
    rows = (row.format(name=name, id=number) + ",2024-03-04 08:00\n" for name, number in people)
    assert [event[1] for event in door(write(tmp_path, "".join(rows)))[0]] == ["07", "08", "07"]


def test_with_no_header_a_number_that_may_be_a_device_is_asked_about(tmp_path):
    path = write(tmp_path, "Ann,1,2024-03-04 08:00\nBo,1,2024-03-04 08:01\nBo,1,2024-03-04 08:02")
    assert "--column household=NAME" in refusal(door, path)


@pytest.mark.parametrize("other", ["EAST", "east.", "ｅａｓｔ"])
def test_villages_that_are_spelled_alike_are_named(tmp_path, other):
    rows = "".join(f"{name},17,2024-03-04 08:00:00\n" for name in ("east", "west", other))
    file = DoorFile(write(tmp_path, f"village_id,household_id,opened_time\n{rows}"), ReadOptions())
    list(file.events())
    assert sum("count as two villages" in note for note in file.notes) == 1
