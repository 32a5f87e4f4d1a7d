"""What a device brings to a night: its offer and its dataset."""

import random
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from export.cache import compiled
from nightfleet_core.errors import Refusal
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.seeds import rng_for
from nightfleet_tasks.travel.evaluation.study import TravelStudy
from nightfleet_tasks.travel.training import dataset as dataset_module
from tests.travel.builders import (
    HEADER,
    TERMS,
    day,
    device,
    random_trips,
    read,
    scrambled,
    travel,
    trip,
    write,
)


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def contents(dataset):
    return joined(dataset.batches(rng_for(0), rng_for(1))), joined(dataset.held_out())


def daily(days):
    return [trip("ann", offset, 7) for offset in range(days)]


def dataset_of(tmp_path, rows, **settings):
    task = travel(**settings)
    return task.dataset(task.load(device(write(tmp_path / "a.csv", rows))), TERMS)


@pytest.mark.parametrize("settings", [{}, {"training_days": 9}, {"held_out_from": day(190)}])
def test_a_device_trains_on_what_the_simulation_does_whatever_the_order(tmp_path, settings):
    rows = random_trips(1, days=230, residents=4) + random_trips(2, 70, village="west", start=160)
    rows = [(*row, ("in", "out", "out", "")[index % 4]) for index, row in enumerate(rows)]
    rows += [(*trip("a newcomer", 225, 9, "a new place"), "out")]
    people = [("east", "home-1", "F", 61, ""), ("west", "home-1", "", "", 1990)]
    write(tmp_path / "residents.csv", people, (*HEADER[:2], "gender", "age", "born"))
    task = travel(**settings)
    study = TravelStudy(task)
    records = study.before(read(write(tmp_path / "a.csv", rows, (*HEADER, "direction"))), day(220))

    events, register = study.write(records, tmp_path / "device")
    header, *lines = events.read_text().splitlines()
    random.Random(0).shuffle(lines)
    halves = [tmp_path / "odd.csv", tmp_path / "even.csv"]
    for start, half in enumerate(halves):
        half.write_text("\n".join([header, *lines[start::2]]))
    loaded = task.load(device(halves[0], register, halves[1]))

    assert task.offer(loaded) == task.offer(records)
    assert_equal(contents(task.dataset(loaded, TERMS)), contents(task.dataset(records, TERMS)))


@pytest.mark.parametrize(
    ("days", "settings", "training", "held_out"),
    [
        (7, {}, 6, 1),
        (14, {}, 11, 3),
        (60, {}, 53, 7),
        (60, {"training_days": 20, "held_out_days": 10}, 20, 10),
        (60, {"held_out_from": day(15)}, 15, 45),
    ],
)
def test_the_newest_days_are_held_out(tmp_path, days, settings, training, held_out):
    trained_on, kept_back = contents(dataset_of(tmp_path, daily(days), **settings))
    earlier_days = trained_on["histograms"][:, 0].sum(1), kept_back["histograms"][:, 0].sum(1)
    assert sorted(earlier_days[0]) == list(range(days - held_out - training, days - held_out))
    assert earlier_days[1].tolist() == list(range(days - held_out, days))


def test_too_little_history_says_how_much_is_needed(tmp_path):
    records = read(write(tmp_path / "a.csv", daily(4)))
    with pytest.raises(Refusal, match="fewer than the 7 days"):
        travel().offer(records)
    with pytest.raises(Refusal, match="needs 6 days with door records before 2024-01-03"):
        travel(held_out_from=day(2)).offer(records)
    with pytest.raises(Refusal, match="fewer than the 7 days"):
        travel().offer(travel().load(device()))


def test_a_door_that_logs_only_arrivals_is_told_of_the_direction_setting(tmp_path):
    path = write(tmp_path / "a.csv", [(*row, "in") for row in daily(14)], (*HEADER, "direction"))
    with pytest.raises(Refusal, match="Set direction=both"):
        travel().offer(read(path))
    assert travel(direction="both").offer(read(path)).examples


def test_stray_dates_cost_no_memory_and_stay_out_of_the_offer(tmp_path):
    strays = [("east", "ann", f"{year}-05-05 07:00:00", "gate") for year in (1985, 2093)]
    crowd = [(village, f"home-{n}", *rest) for village, _, *rest in daily(30) for n in range(20)]
    records = travel().load(device(write(tmp_path / "a.csv", crowd + strays)))

    tracemalloc.start()
    dataset = travel().dataset(records, TERMS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    offer = travel().offer(records)
    assert (offer.first, offer.last) == (day(0), day(29))
    assert dataset.examples <= 20 * 26
    assert peak < 4e6


@pytest.mark.parametrize("most", [dataset_module.MAX_DAYS_OUT, 1000])
def test_weights_restore_the_true_share_of_days_out(tmp_path, monkeypatch, most):
    monkeypatch.setattr(dataset_module, "MAX_DAYS_OUT", most)
    rows = random_trips(3, days=40, residents=200)
    rows += [trip(f"home-{resident}", 0, 12) for resident in range(200)]
    days_out = len({(household, time[:10]) for _, household, time, _ in rows})

    examples = joined(contents(dataset_of(tmp_path, rows)))

    went = examples["slot"].sum()
    assert went == pytest.approx(min(days_out, most), abs=40)
    assert went / examples["weight"].sum() == pytest.approx(days_out / (200 * 40), abs=0.02)


def test_targets_are_the_first_slot_every_trip_and_the_first_place(tmp_path):
    last = [trip("ann", 6, 9, "zoo"), trip("ann", 6, 17), trip("ann", 6, 18)]
    _, held_out = contents(dataset_of(tmp_path, daily(6) + last))
    assert held_out["slot"].tolist() == [[0, 0, 1, 0, 0, 0]]
    assert held_out["trips"].tolist() == [[0, 0, 1, 0, 2, 0]]
    assert held_out["place"].tolist() == [[0, 0, 0, 0, 1]]


def test_the_loss_that_decides_a_release_is_the_one_that_was_trained(tmp_path):
    dataset = dataset_of(tmp_path, random_trips(4))
    batch, weights = next(dataset.held_out()), scrambled().weights
    engine = OnnxEngine(compiled(travel().blueprint(TERMS), 0).graphs)

    measured = dataset.measure(batch, engine.run("predict", weights, batch))

    assert_allclose(measured["loss"].mean(), engine.run("train", weights, batch)["loss"], rtol=1e-3)
    assert_equal(np.isnan(measured["accuracy"]), ~batch["slot"].any(1))


def test_the_plain_models_baseline_is_right_as_often_as_a_blind_guess(tmp_path):
    dataset = dataset_of(tmp_path, daily(14), plain=True)
    batch = joined(dataset.held_out())
    assert_allclose(dataset.measure(batch, dataset.baseline(batch))["accuracy"], 1 / 6)
