"""Whole nights on synthetic pumps, and what a device then answers."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

import nightfleet
from coordinator.jobs.jobs import make_job
from edge_agent.serving.releases import stored_release
from export.converters.conversion import Conversion
from nightfleet.experiment import Experiment
from nightfleet.exporting import Export
from nightfleet.results import write_results
from nightfleet.simulation.fleet import SimulatedFleet
from nightfleet_core.errors import Refusal
from nightfleet_core.models.runtime import Session
from nightfleet_core.records.imports import scratch
from nightfleet_core.reports.html import render
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.series.evaluation.synthetic import ROWS, write_pumps
from nightfleet_tasks.series.serving.answers import SeriesQuestion
from nightfleet_tasks.series.task import Series
from nightfleet_tasks.series.training.calibration import Calibration, kept_with
from nightfleet_tasks.series.training.terms import SeriesTerms
from tests.fleet.shell import run

TRAIN_ROWS = 1000


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def experiment(data, **settings):
    made = Experiment("series", None, {"train_rows": TRAIN_ROWS, **settings}, rounds=3, seed=0)
    made.read(data, ReadOptions())
    return made


@pytest.fixture(scope="module")
def pumps(tmp_path_factory):
    return write_pumps(tmp_path_factory.mktemp("pumps") / "pumps.csv", seed=0)


@pytest.fixture(scope="module")
def night(pumps):
    made = experiment(pumps, ignore="anomaly")
    chosen = made.simulate("fedavg")
    write_results(pumps.parent, made, chosen, [])
    return made, chosen


def device(night, folder, rows, name="site-1/pump-1"):
    """The records of a device that holds one pump's first rows, under that name."""
    made, _ = night
    db, pump = scratch(Series.migrations), replace(made.records[0].take(slice(rows)), name=name)
    for file in made.study.write((pump,), folder):
        Series.ingest(db, file, ReadOptions())
    return db


def test_a_secure_night_finds_the_faults_and_scores_every_test_row(night, pumps):
    report = json.loads((pumps.parent / "report.json").read_text())
    assert (report["state"], report["aggregation"]) == ("released", "secure")
    assert report["f1"]["fedavg"] > 0.75 > report["f1"]["simple baseline"]
    assert report["false_alarms"]["fedavg"] < 0.08
    assert "anomaly" not in report["sensors"]

    labels = [row["anomaly"] for row in rows_of(pumps) if row["device"] == "site-2"]
    rows = [row for row in rows_of(pumps.parent / "predictions.csv") if row["device"] == "site-2"]
    assert list(rows[0]) == ["device", "row", "score", "alarm"]
    expected = [*range(TRAIN_ROWS, ROWS), *range(ROWS + TRAIN_ROWS, 2 * ROWS)]
    assert [int(row["row"]) for row in rows] == expected
    assert np.mean([row["alarm"] == labels[int(row["row"])] for row in rows]) > 0.85


def test_no_label_reaches_a_device_and_no_scale_leaves_one(night):
    made, chosen = night
    early = made.study.before(made.records, made.test_from)
    assert {len(each) for each in early} == {TRAIN_ROWS}
    assert not any("anomaly" in each.columns for each in early)
    assert chosen.night.terms.details.keys() == {"sensors", "classes"}
    notes = chosen.trained.served["site-1"].private.notes
    assert list(notes["machines"]) == ["site-1/pump-1", "site-1/pump-2"]


def test_a_device_answers_as_its_backtest_did_and_says_why(night, tmp_path):
    made, chosen = night
    served, tested = chosen.trained.served["site-1"], chosen.backtest.machines[0]
    for rows, has_alarm in ((1200, False), (1290, True)):
        db = device(night, tmp_path, rows)
        answer = made.task.predict(db, served, SeriesQuestion(), None)
        [reading] = answer.machines
        assert reading.score == pytest.approx(tested.said[rows - 1 - TRAIN_ROWS], rel=1e-4)
        assert (answer.alarm, reading.is_provisional) == (has_alarm, False)
    assert reading.sensor == "pressure"
    assert made.records[0].time_of(1250) <= reading.since <= made.records[0].time_of(1260)
    assert "alarm since" in render("", "", made.task.device_report(db, served))
    with pytest.raises(Refusal, match='no machine "other"'):
        made.task.predict(db, served, SeriesQuestion(machine="other"), None)


def test_an_export_with_a_machines_scale_takes_its_readings_as_they_are(night):
    made, chosen = night
    name, served = next(iter(chosen.trained.served.items()))
    machine, terms = chosen.trained.records[name][0], SeriesTerms.of(served.terms)
    scales = made.task.scales(served.terms, (machine,))
    file = Conversion(1, 13, scales).applied_to(served.file(), served.layout)

    scale = Calibration.of(machine, terms, made.task.settings).scale
    rows = machine.take(slice(served.layout.inputs["window"].shape[-1]))
    scaled = served.run({"window": np.nan_to_num(scale.scaled(rows, terms.sensors)).T[None]})
    readings = np.array([rows.numbers(sensor) for sensor in terms.sensors])
    readings = np.where(np.isnan(readings), np.array(scale.centres)[:, None], readings)
    found = Session(file).run({"window": readings[None]})["prediction"]
    assert np.allclose((found - scale.centres) / scale.spreads, scaled["prediction"], atol=1e-3)
    with pytest.raises(Refusal, match="--scale-by FILE"):
        made.task.scales(served.terms, None)
    with pytest.raises(Refusal, match="A scale needs 50 rows"):
        made.task.scales(served.terms, (rows,))


def test_a_renamed_machine_and_sensor_keep_their_limits_until_the_next_night(night, tmp_path):
    made, chosen = night
    db, served = device(night, tmp_path, 1290), chosen.trained.served["site-1"]
    [before] = made.task.predict(db, served, SeriesQuestion(), None).machines
    Series.upkeep.rename(db, "station", before.machine, "east")
    Series.upkeep.rename(db, "channel", before.sensor, "bar")
    [after] = made.task.predict(db, served, SeriesQuestion(), None).machines
    assert after == before.with_(machine="east")


@pytest.fixture(scope="module")
def two_nights(night):
    """Before the second, the pumps run on and lose their sensor of power."""
    made, _ = night
    by_device = made.study.partition(made.records, None)

    def rows_of_device(name, stop, without=()):
        early = [each.take(slice(stop - 400, stop)) for each in by_device[name]]
        kept = [name for name in early[0].columns if name not in without]
        return tuple(replace(m, columns={n: m.columns[n] for n in kept}) for m in early)

    def night_on(stop, without=()):
        for name in by_device:
            fleet.replace_records(name, rows_of_device(name, stop, without))
        ended, store = fleet.run_night(job), fleet.places["site-1"].store
        assert ended.state == "released", ended.reason
        served = stored_release(store.serving()[job.name], fleet.blobs, store).served
        return ended, kept_with(served, "site-1/pump-1").scale

    fleet, job = SimulatedFleet(by_device), make_job("pumps", "series", None, {}, 3)
    return fleet, night_on(400), night_on(1200, without=["power"])


def test_a_second_night_goes_on_from_the_release_and_sets_the_scales_anew(two_nights):
    _, (first, before), (second, after) = two_nights
    assert (second.base.number, second.blueprint) == (first.release, first.blueprint)
    sensors = second.terms.details["sensors"]
    assert after.is_known.tolist() == [name != "power" for name in sensors]
    warming = sensors.index("temperature")
    assert after.centres[warming] > before.centres[warming] + before.spreads[warming]


def test_an_export_tells_of_a_sensor_that_its_file_gives_no_scale(night, two_nights, tmp_path):
    (made, _), (fleet, *_), told = night, two_nights, []
    [file] = made.study.write(fleet.records["site-1"][:1], tmp_path)
    release = fleet.store.current_release("pumps")
    Export(release, fleet.blobs, told.append, scale_by=file).write_to(tmp_path)
    assert "no scale for the places [2] of `window`" in told[0]


def test_a_new_machine_is_judged_once_it_has_enough_rows(night, tmp_path):
    made, chosen = night

    def reading(rows):
        db, served = device(night, tmp_path, rows, "new"), chosen.trained.served["site-1"]
        return made.task.predict(db, served, SeriesQuestion(), None).machines[0]

    assert "its levels need 50" in reading(20).why_not
    assert (reading(1290).alarm, reading(1290).is_provisional) == (True, True)


def test_a_misspelt_label_is_refused_before_it_can_become_a_sensor(pumps):
    with pytest.raises(Refusal, match='names the column "anomalie"'):
        experiment(pumps, ignore="anomalie")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "metric"),
    [
        ({"target": "state"}, "accuracy"),
        ({"target": "power", "loss": "huber"}, "mae"),
        ({"target": "flow", "ahead": 6}, "mae"),
    ],
)
def test_a_class_and_a_number_beat_their_baseline(pumps, tmp_path, settings, metric):
    made = experiment(pumps, **settings)
    chosen = made.simulate("fedavg")
    figures = write_results(tmp_path, made, chosen, []).report[metric]
    errors = {who: 1 - each if metric == "accuracy" else each for who, each in figures.items()}
    assert chosen.night.state == "released"
    assert errors["fedavg"] < 0.7 * errors["simple baseline"]

    db, served = device((made, chosen), tmp_path, 1200), chosen.trained.served["site-1"]
    [reading] = made.task.predict(db, served, SeriesQuestion(), None).machines
    expected = chosen.backtest.machines[0].said[1199 + made.task.settings.ahead - TRAIN_ROWS]
    assert reading.prediction == (
        expected if metric == "accuracy" else pytest.approx(expected, 1e-4)
    )
    assert settings["target"] in render("", "", made.task.device_report(db, served))


@pytest.mark.slow
def test_a_users_autoencoder_trains_and_a_wrong_network_is_refused(pumps):
    def simulate(network):
        return nightfleet.simulate("series", pumps, compare=[], settings={"network": network})

    assert simulate("tests.series.networks:autoencoder").report["f1"]["fedavg"] > 0.75
    with pytest.raises(Refusal, match="must give 6 outputs"):
        simulate("tests.series.networks:too_wide")
    with pytest.raises(Refusal, match="is not installed"):
        simulate("no.such:network")


@pytest.mark.slow
def test_the_demo_runs_real_agents_that_answer_and_draw_their_page(tmp_path):
    said = run("demo", "series", "--rounds", 3, "--out", tmp_path)
    assert "site-1/pump-2 at 2025-03-03T" in said and "No night has learned" not in said
    assert json.loads((tmp_path / "report.json").read_text())["f1"]["fedavg"] > 0.75
    home, page = tmp_path / "fleet/devices/site-1", tmp_path / "device.html"
    run("agent", "report", "--home", home, "--out", page)
    assert "raise an alarm" in page.read_text()


@pytest.mark.slow
def test_skab_is_met_without_its_labels(shared_data):
    data, settings = shared_data / "series/skab.csv.gz", {"train_rows": 400, "ignore": "anomaly"}
    report = nightfleet.simulate("series", data, compare=[], settings=settings).report
    assert report["test_rows"] == 37_401 - 34 * 400
    assert report["f1"]["fedavg"] >= 0.78 and report["false_alarms"]["fedavg"] <= 0.2
