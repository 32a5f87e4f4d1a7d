"""Weather, holidays, events and closures as records: how they are read, kept and taken back."""

from datetime import date

import numpy as np
import pytest

from nightfleet_core.errors import Refusal
from nightfleet_core.records import imports, sourced
from nightfleet_core.records.upkeep import Selection
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.clock import DAY, as_time
from nightfleet_tasks.traffic.records.reading import CounterFile
from nightfleet_tasks.traffic.task import Traffic
from tests.traffic.builders import change, database, device, ingest, owner, seconds, traffic

EVER = [(0, seconds("2090-01-01"))]


def saved(folder, text, name="given.csv"):
    (folder / name).write_text(text.replace(" | ", "\n") + "\n", encoding="utf-8")
    return folder / name


def spelt(conditions):
    return sorted(
        f"{station or '*'} {as_time(since):%m-%d %H:%M} {as_time(until):%m-%d %H:%M} "
        f"{name}={word if np.isnan(number) else f'{number:g}'}"
        for name, station, spans in conditions.each()
        for since, until, _, number, word in zip(*spans, strict=True)
    )


def held(db):
    return spelt(store.read(db, EVER).conditions)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "time,rain_mm | 2025-03-04 08:00,1.5 | 2025-03-04 09:00,0",
            ["* 03-04 08:00 03-04 09:00 rain_mm=1.5", "* 03-04 09:00 03-04 12:00 rain_mm=0"],
        ),
        ("Datum;Regen | 14.03.2025;1,250", ["* 03-14 00:00 03-15 00:00 regen=1.25"]),
        ("date,holiday | 2025-05-01,May Day", ["* 05-01 00:00 05-02 00:00 holiday=may day"]),
        (
            "date,name | 2025-05-01,Fair | 2025-05-02,Fair",
            ["* 05-01 00:00 05-02 00:00 name=fair", "* 05-02 00:00 05-03 00:00 name=fair"],
        ),
        (
            "station,from,to,closed | a,2025-03-04,2025-03-05,yes"
            " | ,2025-03-08 10:00,2025-03-09 00:00,1",
            ["* 03-08 10:00 03-09 00:00 closed=yes", "a 03-04 00:00 03-06 00:00 closed=yes"],
        ),
        ("from,to,event | 2025-03-04 19:00,,Match", ["* 03-04 19:00 03-04 22:00 event=match"]),
        (
            "date,start,end,event,attendance | 2025-03-04,19:00,01:00,Gig,900",
            ["* 03-04 19:00 03-05 01:00 attendance=900", "* 03-04 19:00 03-05 01:00 event=gig"],
        ),
        (
            "time,count,holiday,weather | 2025-03-04 08:00,5,Carnival,Rain"
            " | 2025-03-04 08:00,5,None,Mist | 2025-03-04 09:00,6,None,",
            [
                "* 03-04 00:00 03-05 00:00 holiday=carnival",
                "* 03-04 08:00 03-04 11:00 weather=mist + rain",
            ],
        ),
        (
            "station_id,time,in,rain,closed | a,2025-03-04 08:00,5,T,0 | b,2025-03-04 08:00,0,T,1",
            ["* 03-04 08:00 03-04 11:00 rain=t", "b 03-04 08:00 03-04 08:01 closed=yes"],
        ),
        (
            "date,condition_fare | 2025-03-04,1 | 2025-03-05,2.5",
            ["* 03-04 00:00 03-05 00:00 fare=1", "* 03-05 00:00 03-06 00:00 fare=2.5"],
        ),
        ("time,Snow Hill,Rain Street | 2025-03-04 08:00,5,6", []),
    ],
)
def test_conditions_are_read_with_no_options(tmp_path, text, expected):
    ingest(db := database(), saved(tmp_path, text))
    assert held(db) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("from,to,event | 2025-03-04 19:00,2025-03-04 18:00,x", "not after the start"),
        ("from,to,event | 2025-03-04,soon,x", 'line 2 has "soon"'),
        ("station,from,to | a,2025-03-04,2025-03-05", 'add a column "closed"'),
        ("date,event | 2025-03-04,", "blank throughout"),
        (f"date,{','.join(f'rain {n}' for n in range(65))} | 2025-03-04{',1' * 65}", "limit is 64"),
    ],
)
def test_a_file_that_is_unclear_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(Refusal, match=cause):
        CounterFile(saved(tmp_path, text), ReadOptions())


def test_any_column_can_be_named_a_condition_and_any_left_out(tmp_path):
    file = saved(tmp_path, "station_id,time,in,fare,rain | a,2025-03-04 08:00,5,2.5,1")
    chosen = CounterFile(file, ReadOptions(column=("condition=fare",)))
    assert (chosen.channels, [each.name for each in chosen.conditions]) == (("in",), ["fare"])
    assert not CounterFile(file, ReadOptions(column=("condition=",))).conditions


def test_temperatures_in_the_plain_form_are_weather_only_beside_other_channels(tmp_path):
    file = saved(tmp_path, "station_id,time,temp | a,2025-03-04 08:00,5")
    alone = database()
    assert [ingest(alone, file).kind for _ in range(2)] == ["readings", "readings"]
    assert ingest(device(owner(days=range(2)), tmp_path), file).kind == "conditions"


def test_messages_bring_conditions_and_one_ahead_moves_nothing(tmp_path):
    db = device(owner(days=range(2)), tmp_path)
    for message in (
        '{"station_id": "a", "time": "2025-03-05 00:00", "in": 90, "out": 99, "rain": 2}',
        '{"time": "2025-06-01 00:00", "weather": "Snow"}',
        '{"station_id": "b", "time": "2025-06-02 10:00", "closed": true}',
        '{"station_id": "b", "time": "2025-06-02 15:00", "closed": false}',
    ):
        assert ingest(db, saved(tmp_path, message, "message"), Traffic.ingest_live).added == 1
    assert held(db) == [
        "* 06-01 00:00 06-01 03:00 weather=snow",
        "a 03-05 00:00 03-05 03:00 rain=2",
        "b 06-02 10:00 06-02 15:00 closed=yes",
        "b 06-02 15:00 06-02 18:00 closed=",
    ]
    assert Traffic.holdings(db).newest == date(2025, 3, 5)
    assert Traffic.upkeep.doubts(db) == []


def test_a_cancellation_replaces_an_event_until_it_is_undone(tmp_path):
    db = database()
    ingest(db, saved(tmp_path, "date,event | 2025-03-04,Fair"))
    assert ingest(db, saved(tmp_path, "date,event | 2025-03-04,cancelled")).replaced == 1
    assert held(db) == ["* 03-04 00:00 03-05 00:00 event="]
    for made, left in zip(
        imports.all_imports(db)[::-1], (["* 03-04 00:00 03-05 00:00 event=fair"], []), strict=False
    ):
        with db.atomic():
            sourced.undo(db, Traffic.upkeep.tables(db), made.id)
        assert held(db) == left


def test_conditions_follow_their_station_and_outlast_old_readings_while_they_hold(tmp_path):
    db = device(owner(days=range(10)), tmp_path)
    text = (
        "station,from,to,event | a,2025-03-03,2025-03-03,old | a,2025-03-04,2025-03-20,long"
        " | b,2025-09-01,2025-09-01,ahead"
    )
    ingest(db, saved(tmp_path, text))
    change(db, "rename", "station", "a", "c")
    assert ingest(db, saved(tmp_path, text)).added == 0
    with db.atomic():
        Traffic.drop_old(db, 3)
    assert held(db) == [
        "b 09-01 00:00 09-02 00:00 event=ahead",
        "c 03-04 00:00 03-21 00:00 event=long",
    ]
    change(db, "remove", Selection(station="b"))
    assert held(db) == ["c 03-04 00:00 03-21 00:00 event=long"]


def test_a_simulation_reads_those_beside_its_data_and_hands_them_to_a_device(tmp_path):
    study = traffic()[1]
    [counts] = study.write(owner(days=range(3)), tmp_path)
    saved(tmp_path, "time,temp | 2025-03-04 08:00,-1.125", "weather.csv")
    saved(tmp_path, "station,date,closed | b,2025-04-01,works", "closures.csv")
    saved(tmp_path, "nothing,useful | a,b", "events.csv")
    records = study.read(counts, ReadOptions())
    assert any("events.csv" in note for note in study.notes)
    assert spelt(records.of(["a"]).conditions) == ["* 03-04 08:00 03-04 11:00 temp=-1.125"]
    assert held(device(records, tmp_path / "device")) == spelt(records.conditions)
    assert len(spelt(records.conditions)) == 2


def test_minnesotas_holiday_covers_its_day(shared_data):
    file = CounterFile(shared_data / "forms" / "minnesota_i94.csv", ReadOptions())
    [named] = [each for each in file.conditions if each.name == "holiday" and each.value]
    assert (named.time, named.until - named.time) == (seconds("2017-05-29"), DAY)
    assert sum(each.name == "temp" for each in file.conditions) == 2175
