import json

import pytest

from benchmarks.one_night import train
from nightfleet_core.errors import Refusal
from nightfleet_core.reports.elements import Dots
from nightfleet_core.study import TrainedFleet
from nightfleet_tasks.travel.evaluation.study import TravelStudy
from tests.travel.builders import (
    ask,
    backtested,
    day,
    device,
    random_trips,
    read,
    travel,
    trip,
    untrained,
    write,
)

STUDY = TravelStudy(travel())


@pytest.mark.slow
def test_federating_beats_habit_and_training_alone_on_the_synthetic_fleet(tmp_path):
    records = read(STUDY.synthesise(tmp_path, seed=0))
    test_from = STUDY.default_test_from(records)
    federated, alone = (
        STUDY.backtest(
            train(STUDY.task, STUDY, records, method=name, test_from=test_from), test_from
        )
        for name in ("fedavg", "local")
    )

    figures = STUDY.report(federated, [alone]).figures

    accuracy = figures["accuracy"]
    assert accuracy["fedavg"] > accuracy["local"] > accuracy["tuned_habit"] > accuracy["habit"]
    assert accuracy["fedavg"] > accuracy["habit"] + 0.1
    assert all(village.startswith("synthetic-") for village in figures["communities"])
    json.dumps(figures, allow_nan=False)


@pytest.mark.slow
def test_the_plain_model_learns_the_slot_from_the_days_before(tmp_path):
    rows = [trip(f"{n}", offset, 6 + 4 * (n % 3)) for n in range(30) for offset in range(30)]
    study = TravelStudy(travel(plain=True, history_days=3, slot_edges="8,12"))
    records = read(write(tmp_path / "a.csv", rows))
    trained = train(study.task, study, records, method="fedavg", test_from=day(28))
    predicted = list(study.predictions(study.backtest(trained, day(28))))
    assert len(predicted) == 60
    assert all(slot == int(household) % 3 for _, household, _, slot, _ in predicted)


@pytest.fixture
def turned(tmp_path):
    """Ann goes at 07:00 for a month, then at 13:00. Bo keeps to 07:00. Cy comes on the last day."""
    rows = [trip("ann", offset, 7 if offset < 30 else 13, "work") for offset in range(50)]
    rows += [trip("bo", offset, 7, "farm") for offset in range(50) if offset != 48]
    return read(write(tmp_path / "a.csv", [*rows, trip("cy", 49, 22, "farm")]))


def test_predictions_have_a_row_for_each_test_day_with_a_trip(turned):
    assert list(STUDY.predictions(backtested(turned, untrained(), day(48)))) == [
        ("east", "ann", "2024-02-18", 3, "13:00"),
        ("east", "ann", "2024-02-19", 3, "13:00"),
        ("east", "bo", "2024-02-19", 1, "07:00"),
        ("east", "cy", "2024-02-19", 1, "07:00"),
    ]


def test_each_use_is_scored_beside_its_baselines(turned):
    figures = STUDY.report(backtested(turned, untrained(), day(48)), []).figures
    uses = figures["uses"]
    assert figures["accuracy"] == {"fedavg": 3 / 4, "tuned_habit": 3 / 4, "habit": 1 / 4}
    assert uses["going_out"]["as_a_week_earlier"] == 1 / 4
    assert uses["departures"]["as_a_week_earlier"] == 2 / 12
    assert uses["destination"]["model"] == 3 / 4
    assert (uses["reminders_precision"]["model"], uses["reminders_recall"]["model"]) == (3 / 4, 1)
    assert uses["time"] == {"model": 3 / 4, "faded_counts": 3 / 4, "usual_time": 2 / 4}
    assert uses["window"]["model"] == 3 / 4


def test_a_village_without_a_model_is_answered_by_the_rules_and_named(turned):
    tested = STUDY.backtest(TrainedFleet("local", False, {"east": turned}, {}, {}), day(48))
    assert len(list(STUDY.predictions(tested))) == 4
    assert "no model: east" in STUDY.report(tested, []).summary[-1]


def test_a_test_period_without_trips_is_refused(turned):
    with pytest.raises(Refusal, match="earlier --test-from"):
        backtested(turned, untrained(), day(50))


def test_villages_are_dealt_out_whole(tmp_path):
    sizes = {"a": 9, "b": 5, "c": 3}
    rows = [trip("ann", n, 7, village=name) for name, size in sizes.items() for n in range(size)]
    records = read(write(tmp_path / "a.csv", rows))

    assert list(STUDY.partition(records, None)) == ["a", "b", "c"]
    assert [list(hand) for hand in STUDY.partition(records, 2).values()] == [["a"], ["b", "c"]]
    with pytest.raises(Refusal, match="3 villages to 4 devices"):
        STUDY.partition(records, 4)


def test_the_sample_question_has_an_answer(tmp_path):
    path = write(tmp_path / "a.csv", random_trips(0) + random_trips(1, village="west"))
    assert ask(device(path), **STUDY.sample_question(read(path))).date == day(30)


def test_a_register_is_not_taken_for_door_records(tmp_path):
    with pytest.raises(Refusal, match="is a register"):
        read(write(tmp_path / "residents.csv", [("ann", 30)], ("household_id", "age")))


def test_a_device_reports_four_residents_and_with_a_release_a_forecast(tmp_path):
    db = device(write(tmp_path / "a.csv", random_trips(0)))
    bare, served = (travel().device_report(db, release) for release in (None, untrained()))

    assert sum(isinstance(part, Dots) for part in bare[-1].parts) == 4
    assert {one.title for one in served} - {one.title for one in bare} == {
        "Forecast for village east, Wednesday 2024-01-31"
    }
    assert "no door records" in travel().device_report(device(), None)[0].parts[0].text
