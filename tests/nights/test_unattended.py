"""What a fleet does by itself about slow, unfit, wrong and doubled devices."""

from dataclasses import replace

import pytest

from coordinator.home.database import KEPT_RELEASES
from coordinator.members import members
from edge_agent.home.database import KEPT_RELEASES as KEPT_ON_A_DEVICE
from nightfleet.simulation.fleet import Packet
from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from tests.nights.scenes import DEVICES, Fleet, calm, same_models, toy_job

TEN = [f"device-{number}" for number in range(10)]


def slow(*devices, seconds=500):
    return lambda name, message: (
        [seconds] if name in devices and isinstance(message, m.Trained) else None
    )


def test_a_sampled_round_asks_spares_and_waits_for_no_straggler():
    fleet = Fleet(slow(TEN[0]), devices=TEN)
    night = fleet.run_night(toy_job(rounds=8, sample=4, spare=0.5))

    asked = [{name for name in TEN if fleet.sent(m.Train, name, round=n)} for n in range(1, 9)]
    assert {len(each) for each in asked} == {6}
    assert set.union(*asked) == set(TEN)
    assert set(night.heard_by_round.values()) == {4}
    assert (night.state, night.absences, fleet.now < 10) == ("released", {}, True)


def test_a_slow_device_costs_one_deadline_and_then_gets_a_higher_ratio():
    fleet = Fleet(slow("west"))
    night = fleet.run_night(toy_job(rounds=6, deadline_seconds=60))
    assert night.late == ("west",)
    assert fleet.now < 70

    fleet.faults = slow()
    night = fleet.run_night(toy_job())
    assert (night.ratios["west"], night.limits["west"]) == (0.15, "missed deadlines")
    assert night.pruned == {"west": 0} and "Ratio 0.15 prunes nothing" in night.reason
    assert fleet.store.device("west").least_ratios == {"toys": 0.1}, "and is let down again"


def test_an_unfit_device_declines_before_it_fetches_anything_and_still_gets_the_release():
    fleet = Fleet()
    number = fleet.start_night(toy_job())
    fleet.run_until_sent(m.Offered, "west")
    fleet.hindrances["west"] = "It is on battery."
    fleet.run_until_sent(m.Score)
    assert not fleet.sent(m.Want, "west")

    assert fleet.finish_night(number).absences == {"west": "It is on battery."}
    assert fleet.releases()["west"] == 1


@pytest.mark.parametrize(
    ("aggregation", "cause"), [("secure", "its training can make"), ("mean", "the usual size")]
)
def test_an_update_of_a_wild_size_is_left_out_and_named(aggregation, cause, monkeypatch):
    def wild(self, device, weights, honest=FedAvg.train):
        update = yield from honest(self, device, weights)
        factor = 1000 if device.name == "west" else 1
        return replace(update, weights={k: v * factor for k, v in update.weights.items()})

    others = calm(devices=DEVICES[:3], aggregation=aggregation)
    monkeypatch.setattr(FedAvg, "train", wild)
    fleet = Fleet()

    assert cause in fleet.run_night(toy_job(aggregation=aggregation)).absences["west"]
    assert same_models(fleet, others)


def test_an_incredible_number_of_examples_is_left_out_and_named():
    fleet = Fleet()
    fleet.records["west"].size = 10**12
    assert "more than it holds" in fleet.run_night(toy_job()).absences["west"]


def test_a_release_is_tried_on_a_few_devices_before_any_serves_it():
    fleet = Fleet(devices=TEN)
    fleet.run_night(toy_job())
    kinds = [type(message) for _, message in fleet.carried]

    assert kinds.count(m.Tried) == 3
    assert max(at for at, kind in enumerate(kinds) if kind is m.Tried) < kinds.index(m.Serve)


@pytest.mark.parametrize(("too_slow", "state"), [(DEVICES, "held"), (["east"], "released")])
def test_a_device_that_misses_its_latency_keeps_the_old_release(too_slow, state):
    fleet = calm()
    for name in too_slow:
        fleet.kill_agent(name)
        fleet.places[name] = replace(fleet.places[name], latency_ms=1e-9)
        fleet.start_agent(name)
    night = fleet.run_night(toy_job())

    assert night.state == state
    assert "ms to answer" in night.absences["east"]
    assert fleet.releases() == {name: 1 if name in too_slow else 2 for name in DEVICES}


def test_two_jobs_share_a_fleet_one_night_after_the_other():
    fleet = Fleet()
    numbers = [fleet.start_night(toy_job().with_(name=name)) for name in ("toys", "more")]
    first, second = map(fleet.finish_night, numbers)

    assert first.ended_at <= second.started_at
    assert set(fleet.places["west"].store.serving()) == {"toys", "more"}


def test_a_job_with_a_tag_asks_only_devices_that_have_it():
    fleet = Fleet()
    for name in ("east", "west"):
        members.tag(fleet.store, name, ["coast", "old"])
    night = fleet.run_night(toy_job(tags=["coast"], quorum=1))

    assert night.took_part == ("east", "west")
    assert fleet.releases() == {"east": 1, "west": 1, "north": None, "south": None}


def test_a_device_that_is_revoked_in_a_round_counts_no_more():
    fleet = Fleet(slow("east", seconds=5))
    number = fleet.start_night(toy_job(rounds=1))
    fleet.run_until_sent(
        m.Chunk,
        "west",
        blob=(fleet.run_until_sent(m.Trained, "west") or fleet.sent(m.Trained, "west")[0].update),
    )
    fleet.wait(seconds=1)
    members.revoke(fleet.store, "west")
    fleet.reload()
    night = fleet.finish_night(number)

    assert (night.state, night.took_part) == ("released", DEVICES[:3])
    assert fleet.releases()["west"] is None


def test_a_cloned_device_is_named_and_counts_once():
    fleet = calm()
    hello = fleet.sent(m.Hello, "west")[-1]
    for start in ("one", "twin") * 4:
        fleet._send(Packet("west", True, wire.encode(hello.with_(start=start))))
        fleet.wait(seconds=1)

    assert "Two machines use this name" in fleet.store.device("west").all_notices()[0]
    assert set(fleet.run_night(toy_job()).heard_by_round.values()) == {4}


def test_an_agent_of_another_protocol_sits_out_with_the_side_to_upgrade():
    fleet = calm()
    fleet.kill_agent("west")
    number = fleet.start_night(toy_job())
    fleet.run_until_sent(m.Survey, "west", turn=m.Turn(2, 0, 0))
    fleet._deliver(Packet("west", True, b'NF2 {"kind":"hello"}\n'))

    assert "Upgrade the coordinator" in fleet.finish_night(number).absences["west"]
    assert fleet.releases()["west"] == 1


def test_an_older_agent_declines_what_it_does_not_know_and_skips_new_fields():
    fleet = calm()
    survey = fleet.sent(m.Survey, "west")[0]
    needy = survey.with_(turn=m.Turn(8, 0, 0), brief=survey.brief.with_(needs=("telepathy",)))
    for packet in (
        wire.encode(survey.with_(turn=m.Turn(7, 0, 0))).replace(b"{", b'{"colour":"red",', 1),
        wire.encode(needy),
        b'NF1 {"kind":"levitate","turn":[9,0,0]}\n',
    ):
        fleet._deliver(Packet("west", False, packet))

    assert fleet.sent(m.Offered, "west", turn=m.Turn(7, 0, 0))
    assert all("Upgrade this device" in each.reason for each in fleet.sent(m.Declined))
    assert len(fleet.sent(m.Declined)) == 2


def test_thirty_nights_of_two_hundred_rounds_in_all_leave_no_more_files_than_twenty_do():
    fleet, counts = Fleet(devices=["east"]), []
    for _ in range(30):
        fleet.records["east"].name += "!"  # new records, so that each night has something to learn
        fleet._agents["east"].trainer.rest()
        fleet.run_night(toy_job(rounds=7))
        place = fleet.places["east"]
        counts.append((len(fleet.blobs._whole), len(place.blobs._whole)))

    assert fleet.store.current_release("toys").number > KEPT_ON_A_DEVICE
    assert len(fleet.store.releases()) == KEPT_RELEASES
    assert place.store._db["private"].count <= KEPT_ON_A_DEVICE + 2
    assert all(map(int.__le__, counts[-1], map(max, zip(*counts[12:20], strict=True))))


@pytest.mark.parametrize("aggregation", ["secure", "mean"])
def test_a_summary_of_a_wild_size_is_left_out_and_named(aggregation):
    fleet = Fleet()
    number = fleet.start_night(toy_job("fedstgd", rounds=6, aggregation=aggregation))
    fleet.run_until_sent(m.Trained, "west", round=1)
    fleet._agents["west"].trainer._tonight.dataset.x[:] *= 1e9
    night = fleet.finish_night(number)

    assert (night.state, list(night.absences)) == ("released", ["west"])
    assert "far larger than the others" in night.absences["west"]


def test_a_refused_release_travels_once():
    fleet = Fleet()
    fleet.kill_agent("west")
    fleet.run_night(toy_job())
    fleet.places["west"] = replace(fleet.places["west"], latency_ms=1e-9)
    fleet.start_agent("west")
    fleet.wait(seconds=600)

    assert len(fleet.sent(m.Serve, "west")) > 5
    assert len(fleet.sent(m.Chunk, "west", blob=fleet.sent(m.Serve)[0].weights)) == 1


def test_an_upload_that_a_restart_cut_short_is_kept():
    fleet = Fleet()
    fleet.start_night(toy_job())
    fleet.run_until_sent(m.Trained, "west", round=2)
    update = fleet.sent(m.Trained, "west", round=2)[0].update
    fleet.kill_coordinator()
    fleet.blobs.append(update, "west", b"its beginning")
    fleet.start_coordinator()
    fleet._step_coordinator()

    assert fleet.blobs.received(update, "west")
