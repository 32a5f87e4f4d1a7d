from dataclasses import dataclass, replace

import numpy as np
import pytest

from coordinator.jobs import jobs
from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.update import Update
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import MemoryBlobs
from tests.nights.scenes import DEVICES, UNBLURRED, Fleet, calm, same_models, toy_job


def test_a_calm_night_ends_with_every_device_serving_a_better_model():
    fleet = Fleet()
    night = fleet.run_night(toy_job())

    assert (night.state, night.release, night.took_part) == ("released", 1, DEVICES)
    assert night.by_round[3]["loss"] < night.by_round[0]["loss"] / 2
    assert fleet.releases() == dict.fromkeys(DEVICES, 1)
    assert fleet.now < 5, "nobody was waited for"


def test_updates_weigh_by_their_examples(monkeypatch):
    monkeypatch.setattr(MemoryBlobs, "keep_only", lambda *_: None)
    fleet = Fleet(devices=["large", "small"])
    fleet.records["large"].size = 300
    fleet.run_night(toy_job(rounds=1, aggregation="mean"))

    large, small = (
        Update.unpack(fleet.blobs.get(fleet.sent(m.Trained, name)[0].update)).weights
        for name in fleet.places
    )
    for name, released in fleet.served("small").weights.items():
        np.testing.assert_allclose(released, 0.75 * large[name] + 0.25 * small[name], atol=1e-6)
    assert "level" not in large, "private weights stay on the device"


def test_under_local_each_device_serves_what_it_would_have_learned_alone():
    together = calm("local")

    assert same_models(together, calm("fedavg", devices=["east"]))
    assert not same_models(together, calm("fedavg"))


def test_a_round_goes_on_without_a_killed_device_names_it_and_takes_it_back():
    fleet = Fleet()
    number = fleet.start_night(toy_job(rounds=40))
    fleet.run_until_sent(m.Train, "west", round=2)
    fleet.kill_agent("west")
    fleet.run_until_sent(m.Train, "east", round=5)
    assert fleet.now < 30, "it was waited for once, and not until the deadline"
    fleet.start_agent("west")
    night = fleet.finish_night(number)

    assert (night.state, night.absences) == ("released", {"west": "did not answer"})
    assert fleet.sent(m.Trained, "west", round=40)
    assert fleet.releases()["west"] == 1


def test_a_slow_device_that_stays_in_touch_is_waited_for_until_the_deadline():
    def slow_west(seconds):
        return lambda device, message: (
            [seconds] if device == "west" and isinstance(message, m.Trained) else None
        )

    patient, hasty = Fleet(slow_west(200)), Fleet(slow_west(200))
    assert patient.run_night(toy_job(deadline_seconds=300)).absences == {}
    assert same_models(patient, calm())

    night = hasty.run_night(toy_job(deadline_seconds=150))
    assert (night.state, night.absences) == ("released", {"west": "missed the deadline"})
    assert "west" not in night.took_part, "its late update is mixed into no later round"


def test_without_a_quorum_the_night_fails_and_says_who_was_missing():
    fleet = Fleet()
    number = fleet.start_night(toy_job(quorum=0.75, deadline_seconds=60))
    fleet.run_until_sent(m.Train, "west", round=2)
    fleet.kill_agent("south")
    fleet.kill_agent("west")
    night = fleet.finish_night(number)

    assert night.state == "failed"
    assert night.reason == (
        "Round 2 had answers from 2 of 4 devices and needs 3. south, west: did not answer."
    )
    assert set(fleet.releases().values()) == {None}


def test_devices_without_records_do_not_count_against_the_quorum():
    fleet = Fleet()
    for name in DEVICES[1:]:
        fleet.records[name].size = 0
    night = fleet.run_night(toy_job(quorum=1, aggregation="mean"))

    assert (night.state, night.took_part) == ("released", ("east",))
    assert night.absences["west"] == "It has no records."
    assert fleet.releases()["west"] == 1


def test_devices_that_fail_the_survey_do_count_against_the_quorum():
    fleet = Fleet()
    for name in DEVICES[1:]:
        fleet.records[name] = None
    night = fleet.run_night(toy_job())

    assert night.state == "failed"
    assert night.reason.startswith("The survey had answers from 1 of 4 devices and needs 2")


def test_the_quorum_stays_a_share_of_the_whole_fleet_all_night():
    fleet = Fleet()
    fleet.kill_agent("south")
    fleet.kill_agent("west")
    number = fleet.start_night(toy_job())
    fleet.run_until_sent(m.Train, "north", round=2)
    fleet.kill_agent("north")

    assert "1 of 2 devices and needs 2" in fleet.finish_night(number).reason


def test_a_coordinator_that_returns_after_the_window_scores_and_trains_no_more():
    fleet = Fleet()
    number = fleet.start_night(toy_job(window_minutes=10))
    fleet.run_until_sent(m.Train, round=3)
    fleet.kill_coordinator()
    fleet.wait(seconds=900)
    fleet.carried.clear()
    fleet.start_coordinator()

    assert fleet.finish_night(number).state == "released"
    assert not fleet.sent(m.Train)


def test_a_cancelled_night_ends_with_those_queued_behind_it_and_the_next_one_runs():
    fleet = Fleet()
    numbers = [fleet.start_night(toy_job(rounds=500, **UNBLURRED)) for _ in range(2)]
    fleet.run_until_sent(m.Train, round=3)
    jobs.cancel(fleet.store, "toys")
    fleet.reload()

    assert {fleet.finish_night(number).reason for number in numbers} == {"It was cancelled."}
    fleet.run_night(toy_job(**UNBLURRED))
    assert same_models(fleet, calm(**UNBLURRED))


def test_a_night_with_no_device_fails_at_once():
    fleet = Fleet(devices=[])
    assert "No device has joined" in fleet.run_night(toy_job()).reason
    assert fleet.now < 5


def test_an_error_in_a_task_is_reported_without_its_text_and_costs_only_that_device():
    fleet = Fleet()
    fleet.records["west"].fault = KeyError("household 4711")
    night = fleet.run_night(toy_job())

    assert night.state == "released"
    assert "KeyError" in night.absences["west"]
    assert "4711" not in night.absences["west"]

    fleet.records["west"].fault = None
    assert fleet.run_night(toy_job()).took_part == DEVICES


@dataclass
class Garbage:
    weights: dict

    def pack(self):
        return b"not weights"


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda w: w | {"own.bias": w["own.bias"] * np.nan}, "not finite"),
        (lambda w: w | {"own.bias": np.zeros(7, np.float32)}, "another shape or type"),
        (lambda w: w | {"extra": w["own.bias"]}, "other names"),
        (None, "not a readable safetensors file"),
    ],
)
@pytest.mark.parametrize("aggregation", ["secure", "mean"])
def test_a_spoiled_update_is_left_out_and_named(spoil, reason, aggregation, monkeypatch):
    aggregation = aggregation if spoil else "mean"  # only there do a device's own bytes travel

    def spoiling(self, device, weights):
        update = yield from honest(self, device, weights)
        if device.name != "west":
            return update
        return replace(update, weights=spoil(update.weights)) if spoil else Garbage(update.weights)

    honest, others = FedAvg.train, calm(devices=DEVICES[:3], aggregation=aggregation)
    monkeypatch.setattr(FedAvg, "train", spoiling)
    fleet = Fleet()
    night = fleet.run_night(toy_job(aggregation=aggregation))

    assert reason in night.absences["west"]
    assert same_models(fleet, others)


def test_the_windows_end_stops_training_and_keeps_what_was_learned():
    fleet = Fleet(lambda device, message: [25] if isinstance(message, m.Trained) else None)
    night = fleet.run_night(toy_job(rounds=10, window_minutes=1))

    assert night.state == "released"
    assert fleet.sent(m.Train, round=3)
    assert (max(night.heard_by_round), night.absences) == (2, {}), "the third round was cut short"


def test_graphs_travel_once_and_old_files_are_removed():
    fleet = calm(nights=2)

    graph = fleet.sent(m.Train)[0].kit.graphs["train"]
    assert len(fleet.sent(m.Chunk, "east", blob=graph, offset=0)) == 1
    assert not any(fleet.blobs.has(reply.update) for reply in fleet.sent(m.Trained))
