"""Which swipes opened the door, and which way people went."""

import pytest

from nightfleet_core.tables import table
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.travel.records.reading import DoorFile
from tests.tables.builders import door, refusal, write


def swipes(folder, header, cells):
    """Each row has a person of its own, numbered from 0."""
    rows = (f"{n},2024-03-04 08:00,{cell}\n" for n, cell in enumerate(cells))
    return write(folder, f"Person ID,Time,{header}\n" + "".join(rows))


def passed(path, **options):
    return [int(event[1]) for event in door(path, **options)[0]]


def events(path, **options):
    [chunk] = DoorFile(path, ReadOptions(**options)).events()
    return chunk


@pytest.mark.parametrize(
    ("header", "opened", "refused"),
    [
        ("事件类型", "正常通过", "禁止通过"),
        ("通行结果", "通过", "未通过"),
        ("状态", "允许通行", "不允许通行"),
        ("事件", "合法卡认证通过", "无此卡号"),
        ("結果", "許可", "不許可"),
        ("Event", "Access Granted", "Access not granted"),
        ("Event", "Normal Verify Open", "Anti-Passback"),
        ("Event Type", "Fingerprint", "Unknown card"),
        ("Result", "Successful", "Unsuccessful"),
        ("Result", "ACCESS_OK", "NO_ACCESS"),
        ("Result", "TRUE", "FALSE"),
        ("Status", "Check In", "Denied"),
        ("Ereignis", "Zutritt gewährt", "Kein Zutritt"),
        ("Ergebnis", "berechtigt", "nicht berechtigt"),
        ("Résultat", "Accès autorisé", "Accès non autorisé"),
        ("Evento", "Acceso concedido", "Acceso denegado"),
        ("Событие", "Доступ разрешен", "Доступ запрещен"),
        ("Access", "Granted", "Denied"),
        ("Access", "1", "0"),
        ("Action", "Unlock", "Deny"),
        ("Transaction", "Valid Access", "Void Card"),
        ("Response", "Pass", "Fail"),
        ("Remark", "Normal", "Card expired"),
        ("Deny Reason", "", "Schedule"),
        ("Error", "false", "true"),
        ("Door Opened", "1", "0"),
        ("Zutritt", "ja", "nein"),
        ("判定", "OK", "NG"),
        ("Événement", "Accès valide", "Carte expirée"),
        ("Access", "1E+00", "０"),
        ("Access", "Yes", "No"),
        ("Verify Mode", "Card", "Invalid card"),
        ("Type", "Entry", "Entry denied"),
        ("Granted", "1.0", "0.0"),
        ("Denied", "0", "1"),
        ("是否通过", "是", "否"),
        ("Anything else", "Admitted", "Rejected"),
        ("Event", "Tapped", "Denied"),
        ("Event,Result", "Tapped,Success", "Waved,Failed"),
        ("Result,Event", "OK,Card", "OK,Expired card"),
        ("Result", "Success", "Permit revoked"),
        ("Result", "Access granted by operator", "Insufficient permission"),
        ("Description", "Disabled entrance", "Access denied: Disabled entrance"),
        ("Description", "Refuse store", "Accès refusé"),
        ("Type", "Disabled resident", "Disabled card"),
        ("Remark", "Card expires 2026", "Card has expired"),
        ("备注", "东门", "卡已过期"),
    ],
)
def test_a_refused_swipe_is_no_event(tmp_path, header, opened, refused):
    path = swipes(tmp_path, header, [opened, refused, opened, opened, opened])
    assert passed(path) == [0, 2, 3, 4]
    assert "as the door did not open: line 3." in door(path)[1]


@pytest.mark.parametrize(
    ("header", "opened", "refused"),
    [
        ("Status", "1", "0"),
        ("Result", "0", "17"),
        ("Swipe Result", "1", "0"),
        ("Error Code", "0", "16"),
        ("Händelse", "Godkänd", "Nekad"),
        ("Event", "Granted", "Punch interval too short"),
        ("Event", "Prošel", "Zamítnuto"),
        ("Event", "Granted", "Locked out"),
        ("Access", "0", "1"),
        ("Access", "1", "held"),
    ],
)
def test_an_outcome_that_is_not_known_is_asked_about(tmp_path, header, opened, refused):
    path = swipes(tmp_path, header, [opened, refused, opened])
    assert f'column "{header}" may say whether the door opened' in refusal(door, path)
    assert passed(path, outcome_code=(f"{opened}=opened", f"{refused}=refused")) == [0, 2]
    assert passed(path, column=("outcome=",)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("header", "usual", "unclear"),
    [
        ("Result", "Success", "Outside allowed hours"),
        ("Result", "Success", "Permit withdrawn"),
        ("Result", "Success", "Unapproved"),
        ("Result", "Granted", "Door forced open"),
        ("结果", "成功", "允许时段外"),
        ("Result", "Denied", "Timeout"),
        ("Result", "Denied", "Offline"),
        ("Event", "Denied", "Timeout"),
        ("Event", "Denied", "Outside allowed hours"),
        ("Description", "Main gate", "Access denied at the lobby"),
        ("Description", "Main gate", "Forbidden City"),
        ("Reader", "Main gate", "Failsworth Road"),
        ("Type", "Resident", "Disabled"),
    ],
)
def test_part_of_a_verdict_is_asked_about_however_often_it_comes(tmp_path, header, usual, unclear):
    path = swipes(tmp_path, f"Door,{header}", [f"A,{usual}", f"A,{unclear}"] * 20)
    assert f'"{unclear.lower()}"' in refusal(door, path)
    for meaning, count in (("opened", 40), ("refused", 20)):
        assert len(passed(path, outcome_code=(f"{usual}=opened", f"{unclear}={meaning}"))) == count


def test_a_rare_unknown_event_among_refusals_is_asked_about(tmp_path):
    assert '"held"' in refusal(door, swipes(tmp_path, "Event", ["Denied", "Denied", "Held"]))


def test_naming_the_refusals_is_enough_where_one_other_value_is_left(tmp_path):
    assert passed(swipes(tmp_path, "Status", "101"), outcome_code=("0=refused",)) == [0, 2]


def test_a_code_far_down_the_file_is_asked_about_too(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_BYTES", 1000)
    assert '"1", "0"' in refusal(door, swipes(tmp_path, "Status", "1" * 300 + "0"))
    assert len(passed(swipes(tmp_path, "Access", "1" * 300 + "0"))) == 300


def test_one_code_throughout_is_a_door_that_opened_but_a_lone_zero_may_not_be(tmp_path):
    assert len(passed(swipes(tmp_path, "Status", "0" * 10))) == 10
    assert "--outcome-code" in refusal(door, swipes(tmp_path, "Status", "0"))


def test_the_outcomes_of_rows_that_name_nobody_need_no_answer(tmp_path):
    rows = "7,2024-03-04 08:00,Tapped\n,2024-03-04 08:01,Tamper alarm\n"
    assert passed(write(tmp_path, "person,time,event\n" + rows)) == [7]


@pytest.mark.parametrize(
    ("header", "cells"), [("Access", "01211"), ("Verify Mode", "10111"), ("Access", ["pin", "fob"])]
)
def test_ways_of_access_are_no_outcomes(tmp_path, header, cells):
    assert len(set(events(swipes(tmp_path, header, cells)).access)) == len(set(cells))


def test_our_own_column_of_access_is_never_a_flag(tmp_path):
    rows = "".join(f"7,2024-03-04 08:0{n},{way}\n" for n, way in enumerate("11110"))
    assert events(write(tmp_path, "household_id,opened_time,access\n" + rows)).access[-1] == "0"


def test_a_wrong_outcome_code_is_refused(tmp_path):
    path = swipes(tmp_path, "Door", "A")
    assert "takes VALUE=opened" in refusal(door, path, outcome_code=("1=maybe",))
    assert "--column outcome=NAME" in refusal(door, path, outcome_code=("1=opened",))


@pytest.mark.parametrize(
    ("header", "way_in", "way_out"),
    [
        ("门禁点", "柳苑一栋[进门]", "柳苑一栋[出门]"),
        ("门禁点", "东门（进）", "西门（出）"),
        ("门禁点", "东门入口", "东门出口"),
        ("门禁点", "东出入口-进", "东出入口-出"),
        ("Door", "Main Entrance - In", "Main Entrance - Out"),
        ("Door", "Fire Exit (Entry)", "Lobby (Exit)"),
        ("Door", "North Entry", "North Exit"),
        ("Door", "GATE1_IN", "GATE2_OUT"),
        ("Tür", "Tor 1 Eingang", "Tor 1 Ausgang"),
        ("Door,Reader", "East,Entrance Card Reader1", "East,Exit Card Reader2"),
        ("Door,Type", "East IN,Normal", "East OUT,Normal"),
        ("Status", "C/In", "C/Out"),
        ("Direction", "Entrée", "Sortie"),
        ("Door", "MainGateIn", "MainGateOut"),
        ("设备名称", "大门入口人脸机", "大门出口人脸机"),
        ("Puerta", "Entrada norte", "Salida norte"),
        ("Attendance Status", "Check-in", "Check-out"),
    ],
)
def test_a_direction_is_read_wherever_it_stands(tmp_path, header, way_in, way_out):
    assert events(swipes(tmp_path, header, [way_in, way_out])).leaving.tolist() == [0, 1]


@pytest.mark.parametrize("name", ["二栋[出门]", "Gate (Out)", "Door-1-Out", "GATE_OUT"])
def test_one_row_is_enough_where_the_direction_is_plain(tmp_path, name):
    assert events(swipes(tmp_path, "Door", [name])).leaving.tolist() == [1]


def test_a_door_that_is_called_an_exit_gives_no_direction_unless_the_user_says_so(tmp_path):
    doors = ["Main Entrance", "Fire Exit", "Door in lobby", "Berlin", "东出入口", "Gate In/Out"]
    doors.append("Block A - Entrance")
    path = swipes(tmp_path, "Door", doors)
    assert events(path).leaving.tolist() == [-1] * 7
    told = events(path, column=("direction=Door",))
    assert (told.leaving.tolist(), told.place) == ([0, 1, -1, -1, -1, -1, 0], doors)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Category", ["Normal", "Disabled"]),
        ("Department", ["Refuse collection", "Parks"]),
        ("Result,Card state", ["Granted,Valid", "Granted,Expired"]),
        ("Zutritt", ["Tor 1", "Tor 2"]),
        ("Description", ["Disabled entrance", "Refuse store"]),
        ("Door,Reader", ["A,Main gate", "B,Refuse store"]),
        ("Door,Reader", ["A,Main gate", "B,Permit office"]),
        ("Type", ["Resident", "Disabled resident"]),
        ("Remark", ["", "Card expires 2026"]),
        ("Area", ["Walk - In", "Lobby"]),
    ],
)
def test_a_column_about_something_else_gives_no_refusal_and_no_direction(tmp_path, header, cells):
    assert events(swipes(tmp_path, header, cells)).leaving.tolist() == [-1, -1]
