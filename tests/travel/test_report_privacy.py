"""The report of `simulate` is passed around, so it shows no individual of real records."""

import pytest
from click.testing import CliRunner

from nightfleet.cli import nightfleet
from nightfleet_core.reports.elements import Bars, Dots, Lines, Marks
from nightfleet_tasks.travel.evaluation.study import TravelStudy
from tests.fleet.doors import write_doors
from tests.travel.builders import HEADER, backtested, day, read, travel, trip, untrained, write


def pictures(folder, sizes):
    """Everyone leaves at 07:00 with a card, but for one old loner, at 03:00 with a fob."""
    rows = [
        (*trip(f"home-{n}", offset, 7, village=village), "card")
        for village, size in sizes.items()
        for n in range(size)
        for offset in range(20)
    ]
    rows += [(*trip("loner", offset, 3, village="farm"), "fob-4711") for offset in range(20)]
    write(folder / "residents.csv", [("farm", "loner", 91)], ("village_id", "household_id", "age"))
    records = read(write(folder / "a.csv", rows, (*HEADER, "access")))
    sections = TravelStudy(travel()).report(backtested(records, untrained(), day(17)), []).sections
    drawn = [part for section in sections for part in section.parts]
    return {part.title: part for part in drawn if isinstance(part, Bars | Dots | Lines | Marks)}


def test_a_loner_is_drawn_only_among_others(tmp_path):
    drawn = pictures(tmp_path, {"east": 30, "west": 21})

    assert not any(isinstance(each, Dots) for each in drawn.values())
    for title in ("Slots of first trips", "Accuracy for each community"):
        assert drawn[title].categories == ["east", "farm + west"]
    assert list(drawn["Departures by hour"].series) == ["60 and over or age unknown (1,040 trips)"]
    assert drawn["Ways of access"].categories == ["card"]


def test_a_handful_of_residents_is_not_drawn_at_all(tmp_path):
    assert not pictures(tmp_path, {"east": 2})


@pytest.mark.parametrize("asked", [[], ["--show-individuals"]])
def test_a_page_names_households_only_when_asked_and_then_says_so(tmp_path, asked):
    data = write_doors(tmp_path / "doors.csv", "east", "west")
    line = f"simulate travel --data {data} --out {tmp_path} --rounds 1 --compare none"
    assert CliRunner().invoke(nightfleet, [*line.split(), *asked]).exit_code == 0

    page = (tmp_path / "report.html").read_text()
    assert ("household-" in page, "Do not pass it on" in page) == (bool(asked), bool(asked))
