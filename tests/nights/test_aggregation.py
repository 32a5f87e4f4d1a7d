"""Secure and robust aggregation, against the plain mean."""

from dataclasses import replace

import numpy as np
import pytest

from edge_agent.training.trainer import Trainer
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.update import Update
from nightfleet_core.models.weights import flat, unpack
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import MemoryBlobs
from nightfleet_core.sums.secure_sum import Party
from tests.nights.scenes import Fleet, toy_job

TEN = [f"device-{number}" for number in range(10)]


def weights_after(fleet, **job):
    night = fleet.run_night(toy_job(**job))
    assert night.state == "released", night.reason
    return flat(fleet.served(night.took_part[0]).weights)


def uneven(devices=TEN, **options):
    fleet = Fleet(devices=devices, **options)
    for name, records in fleet.records.items():
        records.size = 10**7 * (1 + int(name.rpartition("-")[2]) % 7)
    return fleet


def losing(kind, devices):
    return lambda device, message: [] if device in devices and isinstance(message, kind) else None


@pytest.mark.parametrize("method", ["fedavg", "fedstgd"])
def test_a_secure_night_reaches_the_plain_ones_weights(method):
    secure = weights_after(uneven(), method=method, aggregation="secure")
    np.testing.assert_allclose(
        secure, weights_after(uneven(), method=method, aggregation="mean"), atol=1e-5
    )


@pytest.mark.parametrize("step", [m.Trained, m.Dealt, m.Concealed, m.Revealed])
def test_three_of_ten_may_drop_out_at_any_step(step):
    fleet = uneven(faults=losing(step, TEN[:3]))
    secure = weights_after(fleet, rounds=1, aggregation="secure", deadline_seconds=5)
    plain = weights_after(
        uneven(TEN if step is m.Revealed else TEN[3:]), rounds=1, aggregation="mean"
    )

    np.testing.assert_allclose(secure, plain, rtol=0, atol=2e-7)
    assert len({order.turn for order in fleet.sent(m.Train)}) == 1, "no round was done again"


@pytest.mark.slow
def test_a_large_fleet_talks_to_neighbours_only_and_survives_thirty_percent_dropping():
    many = [f"device-{number}" for number in range(100)]
    fleet = uneven(many, faults=losing(m.Concealed, many[:30]))
    secure = weights_after(fleet, rounds=1, aggregation="secure", deadline_seconds=5)

    np.testing.assert_allclose(secure, weights_after(uneven(many[30:]), rounds=1), atol=1e-6)
    assert {len(order.peers) for order in fleet.sent(m.Deal)} == {80}


def test_when_half_drop_out_the_round_is_done_again_without_them():
    fleet = uneven(faults=losing(m.Concealed, TEN[:5]))
    night = fleet.run_night(toy_job(rounds=1, deadline_seconds=5, quorum=0.3))
    assert (night.took_part, len({order.turn for order in fleet.sent(m.Train)})) == (
        tuple(TEN[5:]),
        2,
    )
    assert {each.summed for each in fleet.sent(m.Reveal, TEN[5], round=1)} == {tuple(TEN[6:])}


def test_a_sum_over_two_devices_is_refused_by_each_device():
    with pytest.raises(Refusal, match="would not hide"):
        Party("east").deal({"west": Party("west").keys})


def test_a_device_never_gives_up_both_secrets_of_a_peer():
    parties = {name: Party(name) for name in TEN[:5]}
    boxes = {
        name: each.deal({k: v.keys for k, v in parties.items()}) for name, each in parties.items()
    }
    party = parties[TEN[0]]
    party.conceal([np.zeros(4, "<u4")], {name: boxes[name][TEN[0]] for name in TEN[1:5]})
    party.reveal(TEN[1:5])
    with pytest.raises(Refusal, match="out of turn"):
        party.reveal(TEN[2:5])


def test_a_secure_exchange_that_loses_a_device_gives_up_one_batch_and_goes_on():
    fleet = uneven(TEN[:5])
    number = fleet.start_night(toy_job("fedstgd", aggregation="secure"))
    fleet.run_until_sent(m.Part, TEN[0], round=1, index=3)
    fleet.kill_agent(TEN[0])
    night = fleet.finish_night(number)

    assert (night.state, list(night.absences)) == ("released", [TEN[0]])
    assert [bool(each.keys) for each in fleet.sent(m.Sum, TEN[1], round=1)].count(True) == 2
    assert night.by_round[3]["loss"] < night.by_round[0]["loss"] / 2


def test_no_secure_message_correlates_with_its_senders_summary_or_holds_a_weight(monkeypatch):
    monkeypatch.setattr(MemoryBlobs, "keep_only", lambda *_: None)
    plain, secure = uneven(TEN[:4]), uneven(TEN[:4])
    plain.run_night(toy_job("fedstgd", aggregation="mean"))
    secure.run_night(toy_job("fedstgd", aggregation="secure"))

    def summaries(fleet, kind, first):
        parts = (each for each in fleet.sent(m.Part, TEN[0]) if each.index >= first)
        return np.concatenate([np.frombuffer(each.payload, kind) for each in parts])

    seen, true = summaries(secure, "<i8", 1), summaries(plain, "<f4", 0)
    assert abs(np.corrcoef(seen, true)[0, 1]) < 5 / np.sqrt(len(true))
    assert not any(
        Update.unpack(secure.blobs.get(e.update)).weights for e in secure.sent(m.Trained)
    )


@pytest.mark.parametrize("factor", [-10, 10])
@pytest.mark.parametrize("aggregation", ["clipped", "trimmed", "median"])
def test_two_of_ten_cannot_drag_a_robust_aggregation(aggregation, factor, monkeypatch):
    def attack(self, device, weights, honest=FedAvg.train):
        update = yield from honest(self, device, weights)
        if device.name not in TEN[:2]:
            return update
        spoiled = {k: weights[k] + factor * (v - weights[k]) for k, v in update.weights.items()}
        return replace(update, weights=spoiled)

    clean = weights_after(Fleet(devices=TEN), rounds=1, aggregation="mean")
    monkeypatch.setattr(FedAvg, "train", attack)

    def error(aggregation):
        fleet, found = Fleet(devices=TEN), []
        fleet._on_night = lambda night: found.append(
            night.lineup.shared and fleet.blobs.get(night.lineup.shared)
        )
        fleet.run_night(toy_job(rounds=1, aggregation=aggregation))
        return np.linalg.norm(flat(unpack(found[-1])) - clean)

    assert error(aggregation) < error("mean") / 4


@pytest.mark.parametrize("options", [{"devices": 3}, {"sample": 3}, {"quorum": 1}], ids=str)
def test_a_restart_in_the_middle_of_a_secure_sum_does_not_cost_the_night(options):
    fleet = uneven(TEN[: options.pop("devices", 10)])
    number = fleet.start_night(toy_job(aggregation="secure", **options))
    fleet.run_until_sent(m.Deal, round=2)
    name = next(name for name in fleet.places if fleet.sent(m.Deal, name, round=2))
    fleet.kill_agent(name)
    fleet.start_agent(name)

    assert len(fleet.finish_night(number).heard_by_round) == 3


@pytest.mark.parametrize("devices", [3, 10, 30])
def test_compressed_changes_add_up_to_the_mean_within_their_rounding(devices):
    names = [f"device-{number}" for number in range(devices)]
    fleet = uneven(names)
    secure = weights_after(fleet, rounds=1, compress=True)
    plain = weights_after(uneven(names), rounds=1, aggregation="mean")

    order = fleet.sent(m.Conceal)[0]
    assert order.width == (1 if devices <= 24 else 2)
    np.testing.assert_allclose(secure, plain, atol=0.04)


def test_summed_scores_are_those_of_the_plain_night():
    secure, plain = (uneven().run_night(toy_job(aggregation=way)) for way in ("secure", "mean"))
    assert secure.reason == plain.reason
    for after, metrics in plain.by_round.items():
        assert secure.by_round[after] == pytest.approx(metrics, rel=1e-4)
    assert (secure.by_device, len(plain.by_device)) == ({}, 10)


def test_a_device_names_its_own_update_when_training_cannot_have_made_it(monkeypatch):
    def spoil(self, device, weights, honest=FedAvg.train):
        update = yield from honest(self, device, weights)
        factor = 100 if device.name == TEN[0] else 1
        return replace(update, weights={k: factor * v for k, v in update.weights.items()})

    monkeypatch.setattr(FedAvg, "train", spoil)
    night = uneven().run_night(toy_job())
    assert (night.state, list(night.absences)) == ("released", TEN[:1])
    assert "times what its training can make" in night.absences[TEN[0]]


@pytest.mark.parametrize(("aggregation", "squares"), [("mean", 0), ("median", 1e12)])
def test_one_devices_scores_do_not_release_a_bad_model(aggregation, squares, monkeypatch):
    def lying(self, order, tonight, honest=Trainer._score):
        reply = yield from honest(self, order, tonight)
        lie = m.Tally(count=1, total=-1e6, squares=squares)
        return reply.with_(excess_loss=lie) if self._place.device == TEN[0] else reply

    monkeypatch.setattr(Trainer, "_score", lying)
    fleet = Fleet(devices=TEN)
    for records in fleet.records.values():
        records.mislabelled = True
    assert fleet.run_night(toy_job(aggregation=aggregation)).state == "held"
