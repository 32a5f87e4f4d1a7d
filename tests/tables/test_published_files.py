"""Real exports, and a small file for each of their faults, give their known answers."""

import json

import pytest

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.records.reading import CounterFile
from nightfleet_tasks.traffic.task import Traffic
from nightfleet_tasks.travel.records.reading import DoorFile
from nightfleet_tasks.travel.task import Travel
from tests.tables.builders import door

FACTS = ("events", "residents", "stations", "interval_minutes", "first", "last", "total")


def answers_in(folder):
    answers = json.loads((folder / "ANSWERS.json").read_text("utf-8"))
    assert answers
    return answers.items()


def test_every_sample_export_gives_its_answer(shared_data):
    folder = shared_data / "forms"
    for name, answer in answers_in(folder):
        task = Travel if "events" in answer else Traffic
        if "ambiguous" in answer:
            with pytest.raises(Refusal, match="--counts cumulative"):
                task.inspect(folder / name, ReadOptions())
        else:
            facts = task.inspect(folder / name, ReadOptions()).facts
            assert {fact: facts[fact] for fact in answer} == answer, name


def test_every_small_file_gives_its_answer(shared_data):
    folder = shared_data / "forms/small"
    for name, answer in answers_in(folder):
        task = {"travel": Travel, "traffic": Traffic}[answer["task"]]
        flags = answer.get("flags", [])
        given = {flag[2:]: value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
        facts = task.inspect(folder / name, ReadOptions(**given)).facts
        known = [fact for fact in FACTS if fact in answer]
        assert [facts[fact] for fact in known] == [answer[fact] for fact in known], name
        if "exits" in answer:
            [events] = DoorFile(folder / name, ReadOptions()).events()
            assert (events.leaving == 1).sum() == answer["exits"], name


@pytest.mark.parametrize(
    ("name", "station"),
    [
        ("montreal_bikes.csv", "Côte-Sainte-Catherine"),
        ("small/stacked_header.csv", "Mill Path bikes OUT"),
        ("small/totals_per_mode.csv", "501"),
    ],
)
def test_stations_are_spelled_right(shared_data, name, station):
    assert station in CounterFile(shared_data / "forms" / name, ReadOptions()).stations


def test_places_are_spelled_right(shared_data):
    events, _ = door(shared_data / "forms/synthetic_hikvision_gbk.csv")
    assert all("门" in place for *_, place in events)


def test_the_small_register_matches_its_door_records(shared_data):
    folder = shared_data / "forms/small"
    residents = DoorFile(folder / "register_other_key.csv", ReadOptions()).register()
    events, _ = door(folder / "household_accesscardno.csv")
    assert {resident.household for resident in residents} == {event[1] for event in events}
