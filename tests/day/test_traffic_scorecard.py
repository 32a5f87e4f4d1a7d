from dataclasses import replace

import numpy as np
import pytest

from benchmarks.one_night import release_onto
from edge_agent.records.backup import back_up, restore
from edge_agent.records.retention import drop_old_records
from edge_agent.serving.shelf import Shelf, no_fleet
from nightfleet_core.day.choice import Choice
from nightfleet_core.task import PeerSum
from nightfleet_tasks.traffic.records.clock import as_seconds
from nightfleet_tasks.traffic.serving import keeping
from tests.day.sites import D14, D15, D16, RECORDS, Site, during, steps_of
from tests.traffic.builders import keeping as only
from tests.traffic.builders import scaled, seconds, with_counts


def errors_of(answers, records, date):
    """The absolute errors of these answers for one day, from nothing but them and the records."""
    return [
        abs(each.prediction - series.counts[at[0], records.channels.index(each.channel)])
        for answer in answers
        for each in answer.forecasts
        if str(each.time.date()) == date
        and (
            at := np.flatnonzero(
                (series := records.series[each.station]).times == as_seconds(each.time)
            )
        ).size
    ]


@pytest.fixture(scope="module")
def lived(trained, tmp_path_factory):
    """A day whose steps came one by one, with the answer that was given before each."""
    site, answers = trained.copy(tmp_path_factory.mktemp("lived")), []
    keeper, shelf = site.keeper(), Shelf(site.home)
    for step in steps_of(during(14, 15)):
        answers.append(shelf.predict("traffic", None, {}, no_fleet))
        site.ingest(step)
        keeper.keep_up()
    return site, answers


def test_the_scorecard_holds_the_error_of_what_a_device_would_have_answered(lived):
    site, answers = lived
    [(date, card)] = site.days().items()
    errors = errors_of(answers, RECORDS, D14)
    assert (date, card["values"]) == (D14, len(errors))
    assert card["mae"] == pytest.approx(np.mean(errors), abs=1e-4)
    assert 0.5 < card["coverage"] < 1 and 5 < card["baseline_mae"] < 12
    assert [each["release"] for each in card["releases"]] == [1]


@pytest.mark.parametrize("files", [[["a", "b"]], [["a"], ["b"]]])
def test_a_day_that_comes_in_files_scores_as_if_it_had_come_live(lived, site, files):
    for stations in files:
        site.ingest(during(14, 15).of(stations))
        site.days()
    ours, live = site.days()[D14], lived[0].days()[D14]
    assert ours["values"] == live["values"]
    assert ours["mae"] == pytest.approx(live["mae"], rel=0.02 if files[1:] else 1e-5)


def test_a_forecast_never_rests_on_what_later_readings_revealed(trained, tmp_path):
    """The first count of a crowd is set aside until the next bears it out."""
    crowd, kept = with_counts(during(14, 15), "a", f"{D14}T12:00", [900, 950], readings=2), []
    for name, end in (("early", "13:00"), ("late", "15:00")):
        site = trained.copy(tmp_path / name)
        site.ingest(only(crowd, lambda times, end=end: times < seconds(f"{D14}T{end}")))
        site.days()
        with site.home.records(Shelf(site.home).choose("traffic", None).task) as db:
            query = "SELECT numbers FROM forecasts WHERE start = ?"
            rows = db.execute(query, [seconds(f"{D14}T13:00")]).fetchall()
            kept.append(np.frombuffer(b"".join(its for (its,) in rows), "<f4"))
    np.testing.assert_allclose(*kept, atol=0.011)


def test_an_answer_that_peers_helped_with_is_the_one_that_is_scored(site, monkeypatch):
    keeper, [step, *_] = site.keeper(), steps_of(during(14, 15))
    installed = keeper._shelf.choose("traffic", None)
    monkeypatch.setattr(type(installed), "why_alone", None)
    alone = site.ask()
    total = np.abs(np.random.default_rng(0).normal(0, 300, 160)).astype(np.float32)
    helped = keeper.predict("traffic", None, {}, lambda *_: PeerSum(total, 3))
    site.ingest(step)
    assert errors_of([helped], step, D14) != errors_of([alone], step, D14)
    assert site.days(keeper)[D14]["mae"] == pytest.approx(
        np.mean(errors_of([helped], step, D14)), abs=1e-4
    )


def test_a_correction_rescores_the_same_forecasts_and_its_undoing_brings_the_score_back(
    lived, tmp_path
):
    site, answers = lived[0].copy(tmp_path), lived[1]
    before, corrected = site.days(), scaled(during(14, 15), lambda times: 1.2 + 0 * times)
    number = site.ingest(corrected)
    card = site.days()[D14]
    assert card["mae"] == pytest.approx(np.mean(errors_of(answers, corrected, D14)), abs=1e-4)
    assert card["bias"] < -0.1
    site.run("undo", number, "--yes")
    assert site.days() == before


def test_forecasts_from_an_import_that_was_undone_are_made_again(lived, site):
    number = site.ingest(scaled(during(14, 15), lambda times: 1.5 + 0 * times))
    site.days()
    site.run("undo", number, "--yes")
    assert site.days() == {}
    site.ingest(during(14, 15))
    assert site.days()[D14]["mae"] == pytest.approx(lived[0].days()[D14]["mae"], rel=1e-3)


def test_a_rename_changes_no_score_and_a_removal_takes_the_station_out(lived, tmp_path):
    site, answers = lived[0].copy(tmp_path), lived[1]
    before = site.days()
    site.run("rename", "traffic", "--station", "a", "--to", "north", "--yes")
    site.run("rename", "traffic", "--channel", "in", "--to", "entries", "--yes")
    assert site.days() == before
    site.run("remove", "traffic", "--station", "north", "--yes")
    of_b = [
        each.with_(forecasts=[its for its in each.forecasts if its.station == "b"])
        for each in answers
    ]
    assert site.days()[D14]["mae"] == pytest.approx(
        np.mean(errors_of(of_b, RECORDS, D14)), abs=1e-4
    )
    site.run("remove", "traffic", "--yes")
    assert (site.days(), site.count("forecasts")) == ({}, 0)


@pytest.mark.slow
def test_each_release_is_scored_only_on_days_that_it_has_not_seen(trained, site):
    site.ingest(during(14, 16))
    release_onto(site.home, trained.job, trained.fleet)
    site.ingest(during(16, 17))
    made_by = {
        date: [its["release"] for its in card["releases"]] for date, card in site.days().items()
    }
    assert made_by == {D14: [1], D15: [1], D16: [2]}


@pytest.mark.slow
def test_old_forecasts_go_and_their_scores_stay_as_long_as_the_records(site, monkeypatch, tmp_path):
    monkeypatch.setattr(keeping, "KEPT_DAYS", 3)
    site.ingest(during(14, 20))
    site.days()
    held = site.count("forecasts")
    site.ingest(during(20, 23))
    assert (len(before := site.days()), site.count("forecasts")) == (9, held)

    site.ingest(scaled(during(14, 15), lambda times: 1.1 + 0 * times))
    assert site.days()[D14] == before[D14] | {"outdated": True}
    site.home.settings().path.write_text("[records]\nkeep_days = 5\n")
    drop_old_records(site.home)
    assert list(site.days()) == list(before)[-5:]

    back_up(site.home, tmp_path / "backup.tar.gz")
    restored = restore(tmp_path / "backup.tar.gz", tmp_path / "elsewhere" / "home").home
    assert Site(restored, "traffic").days() == site.days()


def test_a_model_that_stands_in_is_not_scored_for_the_answers_of_the_one_it_replaced(site):
    keeper, installed = site.keeper(), Shelf(site.home).choose("traffic", None)
    keeper.predict("traffic", None, {}, no_fleet)
    assert keeper._answers_of(installed)
    assert not keeper._answers_of(replace(installed, choice=Choice("previous", "")))
