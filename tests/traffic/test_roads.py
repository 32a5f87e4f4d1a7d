"""Speeds and their like as channels, and links that cross owners. All roads here are made up."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from coordinator.jobs.jobs import make_job
from nightfleet.simulation.train import run_night
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import PeerSum
from nightfleet_tasks.traffic.evaluation.scores import figures
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.channel_kinds import kind_of
from nightfleet_tasks.traffic.records.clock import DAY, HOUR
from nightfleet_tasks.traffic.records.series import Records, Series
from nightfleet_tasks.traffic.training.borders import named_by, slots_for, tag_of
from nightfleet_tasks.traffic.training.grid import Grid, on_grid
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from tests.traffic.builders import (
    agreement,
    change,
    database,
    device,
    ingest,
    keeping,
    owner,
    simulate,
    terms,
    traffic,
)
from tests.traffic.test_serving import ask

TASK, _ = traffic()
NOON = "2025-03-15T12:00:00"
LINKS = (("a", "c"), ("b", "d"))
EVER = [(0, 2**40)]


def road():
    """Speeds that wander. Those of `c` and `d` follow `a` and `b` one step later."""
    times = owner(days=range(14), minutes=30).series["a"].times
    shocks = np.random.default_rng(0).normal(0, 3, (2, times.size + 1))
    wander = np.array([np.convolve(its, 0.9 ** np.arange(40))[: its.size] for its in shocks]) + 60
    speeds = dict(zip("abcd", [*wander[:, 1:], *wander[:, :-1]], strict=True))
    series = {
        name: Series(times, its[:, None].round(2).astype("f")) for name, its in speeds.items()
    }
    return Records(("speed",), series, LINKS, shared=LINKS)


@pytest.fixture(scope="module")
def roads(tmp_path_factory):
    trained, tested = simulate(road(), devices=2, rounds=8)
    west, east = trained.served.values()
    dbs = [device(its, tmp_path_factory.mktemp("owner")) for its in trained.records.values()]
    return SimpleNamespace(west=west, east=east, tested=tested, west_db=dbs[0], east_db=dbs[1])


def readings_of(db):
    return store.read(db, EVER)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("speed", ["speed", "AvgSpeed", "v (km/h)", "平均车速"]),
        ("occupancy", ["occupancy %", "Belegung", "占有率"]),
        ("time", ["travel_time_s", "JourneyTime", "行程时间"]),
        ("count", ["inflow", "speeding", "speed_violations", "overtime"]),
    ],
)
def test_a_channels_name_tells_its_kind(kind, names):
    assert {kind_of(name) for name in names} == {kind}


def test_shorter_readings_are_averaged_unless_they_are_counts(file):
    rows = [f"a,2025-03-03T08:{30 * n:02},10,{40 + 20 * n},0.{n + 1},{90 + n}" for n in (0, 1)]
    ingest(db := database(), file("station_id,time,flow,speed,occupancy,travel_time", *rows))
    channels = ["flow", "speed", "occupancy", "travel_time"]
    flows = on_grid(readings_of(db), Grid(interval=HOUR, offset=0), channels)
    assert flows.counts[0, 0] == pytest.approx([20, 50, 0.15, 90.5])


@pytest.mark.parametrize("offsets", [("", ""), ("+02:00", "+01:00")])
def test_the_hour_that_comes_twice_does_not_double_a_speed(file, offsets):
    rows = [f"a,2025-10-26T02:00{its},{10 + n},{40 + 20 * n}" for n, its in enumerate(offsets)]
    counts = file("station_id,time,flow,speed", *rows)
    ingest(db := database(), counts, timezone="Europe/Berlin")
    assert readings_of(db).series["a"].counts.tolist() == [[21, 50]]


def test_the_model_beats_both_rules_and_gains_from_a_link_across_owners(roads):
    found = figures(roads.tested, [])
    maes = {name: its["mae"] for name, its in found["methods"].items()}
    assert maes["fedstgd"] < maes["last value"] < maes["usual day"]
    tested = roads.tested
    followers = np.s_[tested.whole, 2:, 0]
    errors = [
        np.nanmean(abs(its - tested.truth)[followers]) for its in (tested.forecast, tested.alone)
    ]
    assert errors[0] < 0.8 * errors[1]


def test_a_device_hears_by_day_what_it_heard_in_the_simulation(roads):
    def ask_west(key):
        return PeerSum(TASK.summary(roads.west_db, roads.west, key), devices=1)

    answer = ask(roads.east_db, roads.east, ask_west, time=NOON)
    tested = {tuple(row[:4]): row[4] for row in roads.tested.predictions()}
    assert (answer.alone, len(answer.forecasts)) == (False, 8)
    for each in answer.forecasts:
        key = each.station, each.time.isoformat(), each.step, each.channel
        assert each.prediction == pytest.approx(tested[key], abs=0.01)
    assert answer.in_words().startswith("Values per 30 minutes")


def test_a_station_falls_silent_as_soon_as_its_owner_stops_sharing(roads, tmp_path, file):
    def told(db):
        summary = TASK.summary(db, roads.west, NOON)
        assert TASK.crowd_in(summary) == 2
        return np.count_nonzero(summary[0, 16:].reshape(-1, 2).any(axis=1))

    db = device(road().of("ab"), tmp_path / "west")
    assert told(db) == 2
    notes = ingest(db, file("from,to,share", "c,a,No", "a,c,yes", "b,d,")).notes
    assert told(db) == 1
    assert "Links that this device shares: 1." in " ".join(notes)
    assert not any("not used" in note for note in notes)
    ingest(db, file("from,to,share", "b,d,0.0"))
    assert told(db) == 0


def test_a_link_crosses_only_if_both_owners_share_it(tmp_path, file):
    def named(east_links):
        db = device(replace(road(), links=(), shared=()).of("cd"), tmp_path / "east")
        ingest(db, east_links)
        east = TASK.load(db)
        agreed = agreement(TASK, west=road().of("ab"), east=east).details
        return set(agreed["named"]), TASK.offer(east).details["shared"]

    assert named(file("from_station,to_station", "a,c", "b,d")) == (set(), [])
    assert named(file("from,to,Share", "a,c,YES", "a,d,yes"))[0] == {tag_of("a"), tag_of("c")}
    with pytest.raises(Refusal, match="neither yes nor no"):
        named(file("from,to,share", "a,c,0.4"))


def test_a_name_that_two_owners_claim_is_not_shared():
    offers = {"x": [("a", "b")], "y": [("b", "a")]}
    assert named_by(offers) == ("a", "b")
    assert named_by(offers | {"z": [("a", "b")]}) == ()
    with pytest.raises(Refusal, match="the limit is 1,999"):
        slots_for(2000, channels=2)


def test_counts_keep_their_model_and_an_absent_owner_changes_none():
    assert TASK.blueprint(terms(TASK, west=owner())).builder.endswith(":Flow")
    tonight = terms(TASK, west=road())
    carried = TASK.carry_over(tonight.details, tonight.details | {"slots": 60})
    assert (TrafficTerms.of(tonight).slots, carried["slots"]) == (20, 60)


@pytest.mark.parametrize("is_periodic", [False, True])
def test_a_first_release_faces_the_better_rule(is_periodic):
    records = road()
    if is_periodic:
        times = records.series["a"].times
        speeds = (50 + 20 * np.sin(8 * np.pi * (times % DAY) / DAY))[:, None].astype("f")
        records = replace(records, series={"a": Series(times, speeds)})
    dataset = TASK.dataset(records, terms(TASK, west=records))
    batch = next(iter(dataset.held_out()))
    losses = [
        dataset.measure(batch, outputs)[LOSS].mean()
        for outputs in ({"forecast": batch["last"]}, {"forecast": batch["usual"]})
    ]
    faced = dataset.measure(batch, dataset.baseline(batch))[LOSS].mean()
    assert faced == pytest.approx(losses[is_periodic]) and faced < losses[not is_periodic]


def test_an_occupancy_weighs_as_much_as_a_count_and_gaps_leave_no_nan():
    records = owner(channels=("flow", "occupancy"))
    for series in records.series.values():
        series.counts[:, 1] /= 2000
        series.counts[::3, 1] = series.counts[100:120] = np.nan
    dataset = TASK.dataset(records, terms(TASK, west=records))
    batches = list(dataset.batches(*[np.random.default_rng(0)] * 2))
    assert all(np.isfinite(array).all() for batch in batches for array in batch.values())
    weighed = sum((its["share"] * its["unit"]).reshape(-1, 2).sum(axis=0) for its in batches)
    assert 0.3 < weighed[1] / weighed[0] < 3


def test_pruned_owners_with_gaps_other_steps_and_new_names_still_forecast(tmp_path):
    records, (task, study) = road(), traffic(round_steps=2)
    times, speeds = records.series["b"].times, records.series["b"].counts
    series = {"b": Series(times[::2], speeds[::2])}
    series |= keeping(records.of("c"), lambda at: at // HOUR % 7 > 0).series
    records = replace(records, series={**records.series, **series})
    settings = {"round_steps": 2}
    job = make_job("road", "traffic", "fedstgd", settings, 1, fleet_only=True, aggregation="mean")
    _, trained = run_night(job, study, records, study.default_test_from(records), 2, (0.25, 0.5))
    (west, east), (own, _) = trained.served.values(), trained.records.values()
    assert {its.weights["gate.weight"].shape[1] for its in (west, east)} == {32, 48}

    db = device(own, tmp_path)
    before = ask(db, west, time=NOON).forecasts
    assert {(each.station, each.minutes) for each in before} == {("a", 30), ("b", 60)}
    assert np.count_nonzero(task.summary(db, west, NOON)[0, 16:].reshape(-1, 2).any(axis=1)) == 1
    change(db, "rename", "station", "a", "a2")
    change(db, "rename", "channel", "speed", "avg_speed")
    after = ask(db, west, time=NOON).forecasts
    assert [each.prediction for each in after] == [each.prediction for each in before]
    assert not task.summary(db, west, NOON)[0, 16:].any(), "the others know it by its old name"


def test_a_shared_link_that_found_no_match_is_named(roads, tmp_path, file):
    db = device(road().of("ab"), tmp_path / "west")
    assert not ask(db, roads.west, time=NOON).cautions
    links = file("from,to,share", "b,D,yes")
    assert "this file shares: 1." in " ".join(TASK.inspect(links, ReadOptions()).notes)
    ingest(db, links)
    [caution] = ask(db, roads.west, time=NOON).cautions
    assert caution.startswith('A shared link of "b" does not cross')


def test_a_report_adds_no_speed_to_a_count(file):
    rows = [f"a,2025-03-03T08:{30 * n:02},10,{40 + 20 * n},1{n}%" for n in (0, 1)]
    ingested = ingest(db := database(), file("station_id,time,flow,speed,occupancy", *rows))
    assert any('"occupancy", whose cells are not plain' in note for note in ingested.notes)
    [table] = TASK.device_report(db, None)[-1].parts
    found = dict(zip(table.header, table.rows[0], strict=True))
    assert (found["Total"], float(found["Mean speed"])) == ("20", 50)
