import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.one_night import release_onto
from edge_agent.serving import readers
from edge_agent.serving.shelf import Shelf, no_fleet
from nightfleet.local_fleet import NIGHTFLEET
from tests.day.sites import Site
from tests.travel.builders import day, trip

D28, D29 = str(day(28)), str(day(29))


def doors(days, residents=12):
    """Each keeps to an hour of their own, on four days of five."""
    return [
        trip(f"home-{resident}", offset, 6 + resident + rng.uniform(0, 2))
        for offset in days
        for rng in [np.random.default_rng(offset)]
        for resident in range(residents)
        if resident == 11 or rng.random() < 0.8
    ] + [trip("late", offset, 23.5) for offset in days]


def worked_out(answer, rows):
    slots = {household: int(time[11:13]) // 4 for _, household, time, _ in rows}
    departures = np.bincount([*slots.values()], minlength=6)
    return {
        "mae": pytest.approx(np.abs(answer.departures - departures).mean(), abs=1e-4),
        "bias": pytest.approx(sum(answer.departures) / len(rows) - 1, abs=1e-4),
        "reminders": len(answer.reminders),
        "right_reminders": sum(slots.get(its.household) == its.slot for its in answer.reminders),
    }


def part_of(card):
    return {name: card[name] for name in ("mae", "bias", "reminders", "right_reminders")}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return Site.after_a_night(tmp_path_factory.mktemp("travel"), "travel", doors(range(28)))


@pytest.fixture
def site(trained, tmp_path):
    return trained.copy(tmp_path)


def test_each_day_of_a_batch_is_scored_as_it_would_have_been_answered(site):
    first = site.ask(date=D28)
    newcomer = [trip("new", 29, 9)]
    site.ingest(doors([28, 29]) + newcomer)
    cards = site.days()
    assert list(cards) == [D28, D29]
    assert part_of(cards[D28]) == worked_out(first, doors([28]))
    assert part_of(cards[D29]) == worked_out(site.ask(date=D29), doors([29]) + newcomer)
    assert 0 < cards[D28]["right_reminders"] < cards[D28]["reminders"]
    assert cards[D28]["baseline_accuracy"] > 0.5


def test_times_and_windows_are_scored_as_they_were_told(site):
    rows = doors([28])
    told = [(site.ask(household=name, date=D28), time[11:16]) for _, name, time, _ in rows]
    site.ingest(rows)
    gaps = [
        (np.datetime64(f"{D28}T{time}") - np.datetime64(f"{D28}T{answer.time}")).astype(int)
        for answer, time in told
    ]
    card = site.days()[D28]
    assert 0 < card["time_accuracy"] == np.mean([-30 <= gap < 30 for gap in gaps]) < 1
    assert card["coverage"] == np.mean([its.window[:5] <= at < its.window[6:] for its, at in told])


def test_a_day_is_not_scored_until_it_is_whole(site):
    rows = doors([28])
    site.ingest(rows[:3])
    assert site.days() == {}
    site.ingest(rows[3:])
    assert list(site.days()) == [D28]


def test_late_records_rescore_a_day_without_changing_its_forecast(site):
    answer = site.ask(date=D28)
    site.ingest(doors([28]))
    before = site.days()
    late = [trip(f"visitor-{number}", offset, 9) for number in range(5) for offset in (27, 28)]
    number = site.ingest(late)
    assert part_of(site.days()[D28]) == worked_out(answer, doors([28]) + late[1::2])
    site.run("undo", number, "--yes")
    assert site.days() == before


def test_a_forgotten_household_leaves_the_forecasts_and_the_scores(site):
    site.ingest(doors([28]))
    before, held = site.days()[D28], site.count("forecasts")
    site.run("forget", "--household", "home-11")
    assert site.count("forecasts") == held - 1
    after = site.days()[D28]
    assert (after["choices"], after["reminders"]) == (
        before["choices"] - 1,
        before["reminders"] - 1,
    )

    site.run("remove", "travel", "--from", D28, "--yes")
    assert (site.days(), site.count("forecasts")) == ({}, 0)


@pytest.mark.slow
def test_a_release_that_comes_before_most_have_left_is_the_one_scored_for_that_day(trained, site):
    site.ingest([*doors([28]), trip("home-0", 29, 0.5)])
    release_onto(site.home, trained.job, trained.fleet)
    site.ingest(doors([29]))
    made_by = {
        date: [its["release"] for its in card["releases"]] for date, card in site.days().items()
    }
    assert made_by == {D28: [1], D29: [2]}


@pytest.fixture
def ask_again(site, monkeypatch):
    """Asks one shelf, which keeps its connection, and holds the answer against a new shelf's."""
    monkeypatch.setattr(readers, "LINGER_SECONDS", 60)
    shelf, question = Shelf(site.home), {"household": "home-2", "date": D29}

    def ask():
        answer = shelf.predict("travel", None, question, no_fleet)
        assert answer == site.ask(**question)
        return answer

    ask.shelf = shelf
    return ask


def test_a_kept_connection_follows_an_import_an_undo_and_another_programs_forget(site, ask_again):
    first = ask_again()
    number = site.ingest(doors([28]))
    assert ask_again() != first
    site.run("undo", number, "--yes")
    assert ask_again() == first

    forget = ["agent", "forget", "--household", "home-3", "--home", site.home.folder]
    done = subprocess.run([*NIGHTFLEET, *forget], check=True, capture_output=True, text=True)
    assert ask_again() != first
    assert "bytes remain" not in done.stderr
    assert not any(b"home-3" in each.read_bytes() for each in site.home.folder.glob("records/*"))


def test_a_kept_connection_follows_a_new_release_and_a_copy_that_is_put_back(site, ask_again):
    file, first = site.home.records_file("travel"), ask_again()
    installed = ask_again.shelf.choose("travel", None)
    ask_again.shelf.publish(
        "travel", replace(installed, served=replace(installed.served, release=9))
    )
    assert ask_again.shelf.predict("travel", None, {}, no_fleet).release == 9
    ask_again.shelf.publish("travel", installed)

    (elsewhere := site.home.folder.parent / "elsewhere").mkdir()
    other = site.copy(elsewhere)
    other.ingest(doors([28]))
    other.home.records_file("travel").replace(file)
    assert ask_again() != first


def test_the_connection_is_closed_soon_after_the_last_question(site, monkeypatch):
    monkeypatch.setattr(readers, "LINGER_SECONDS", 0.05)
    site.ask()
    deadline = time.monotonic() + 30
    while [*site.home.folder.glob("records/*-wal")]:
        assert time.monotonic() < deadline
        time.sleep(0.01)
