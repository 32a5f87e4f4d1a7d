"""Secure aggregation with the shipped tasks, pruned models and groups."""

import numpy as np
import pytest

from coordinator.rules.phases import survey
from edge_agent.serving.releases import stored_release
from nightfleet.experiment import Experiment
from nightfleet.simulation.fleet import AMPLE, SimulatedFleet
from nightfleet_core.methods.update import Update
from nightfleet_core.models.weights import flat, unpack
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.storage.blobs import MemoryBlobs
from nightfleet_core.sums.fixed_point import decode_change, encode_change, unit_for
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.terms import Terms
from tests.fleet.doors import write_doors


def night_of(
    experiment, aggregation, ratios=(0,), devices=None, lose=lambda device, message: False
):
    by_device, carried = experiment.study.partition(experiment.records, devices), []

    def network(packet):
        carried.append((packet.device, message := wire.decode(packet.data)))
        return [] if lose(packet.device, message) else [0]

    fleet = SimulatedFleet(
        {
            name: experiment.study.before(own, experiment.test_from)
            for name, own in by_device.items()
        },
        network=network,
        profiles={
            name: AMPLE.with_(least_ratio=ratios[at % len(ratios)])
            for at, name in enumerate(by_device)
        },
    )
    return (
        fleet,
        fleet.run_night(experiment.job.with_(aggregation=aggregation, deadline_seconds=900)),
        carried,
    )


def weights_of(fleet, blob):
    return flat(unpack(fleet.blobs.get(blob)))


@pytest.fixture
def travel(tmp_path, monkeypatch):
    monkeypatch.setattr(MemoryBlobs, "keep_only", lambda *_: None)
    experiment = Experiment("travel", None, {}, rounds=1, seed=0)
    experiment.read(write_doors(tmp_path / "doors.csv", *"abcde"), ReadOptions())
    return experiment


def test_no_upload_of_a_secure_travel_night_correlates_with_its_senders_update(travel):
    plain, night, clear = night_of(travel, "mean")
    secure, _, hidden = night_of(travel, "secure")
    start = unpack(plain.blobs.get(night.untrained))
    uploads = {device: each for device, each in hidden[::-1] if isinstance(each, m.Concealed)}

    assert len(uploads) == 5
    for device, reply in ((name, each) for name, each in clear if isinstance(each, m.Trained)):
        change = Update.unpack(plain.blobs.get(reply.update)).change_from(start, night.layout)
        seen = np.frombuffer(secure.blobs.get(uploads[device].update), "<i4", change.size)
        assert abs(np.corrcoef(seen, change)[0, 1]) < 5 / np.sqrt(len(seen))
        unpadded = encode_change(change, 1e-9, 4, np.random.default_rng(0)).view("<i4")
        assert np.corrcoef(unpadded, change)[0, 1] > 0.99, "but for pads"


def test_a_weight_that_too_few_kept_is_left_out_and_the_rest_is_the_plain_mean(travel):
    ratios = (0, 0, 0.5, 0.5, 0.5)
    (plain, theirs, carried), (secure, ours, _) = (
        night_of(travel, way, ratios) for way in ("mean", "secure")
    )
    start = unpack(plain.blobs.get(ours.untrained))
    updates = [
        Update.unpack(plain.blobs.get(e.update)) for _, e in carried if isinstance(e, m.Trained)
    ]
    is_thin = sum(update.kept_of(start, ours.layout) for update in updates) < 3

    assert 0.2 < is_thin.mean() < 0.8
    expected = np.where(is_thin, flat(start), weights_of(plain, theirs.lineup.shared))
    np.testing.assert_allclose(weights_of(secure, ours.lineup.shared), expected, rtol=0, atol=2e-7)
    order = (place := secure.places["a"]).store.serving()["travel"]
    served = flat(stored_release(order, place.blobs, place.store).served.weights)
    assert (served != flat(start))[is_thin].mean() > 0.9, "each device keeps its own"


def test_a_drop_out_that_would_expose_a_weight_gets_no_share_revealed(travel):
    def lose(device, message):
        return device == "a" and isinstance(message, m.Concealed)

    _, night, carried = night_of(travel, "secure", (0, 0, 0, 0.5, 0.5), lose=lose)
    kinds = [type(message) for _, message in carried]

    assert night.heard_by_round == {1: 4}
    assert m.Train in kinds[kinds.index(m.Conceal) : kinds.index(m.Reveal)], "it was done again"


@pytest.mark.parametrize(
    ("task", "devices", "settings"),
    [("vision", 8, {"epochs": 1}), ("traffic", 3, {"round_steps": 4})],
)
def test_groups_and_exchanges_reach_the_plain_weights(
    task, devices, settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(MemoryBlobs, "keep_only", lambda *_: None)
    # Floors also decide which of traffic's examples go without peers.
    monkeypatch.setattr(survey, "Terms", lambda **terms: Terms(**terms | {"has_floors": True}))
    dealing = {"groups": 2} if task == "vision" else {}
    experiment = Experiment(task, None, settings, rounds=1, seed=0, dealing=dealing)
    experiment.synthesise(tmp_path)
    (plain, theirs, _), (secure, ours, _) = (
        night_of(experiment, way, devices=devices) for way in ("mean", "secure")
    )

    assert (ours.absences, ours.lineup.groups) == ({}, theirs.lineup.groups)
    assert len(set(ours.lineup.models())) == (2 if task == "vision" else 1)
    for a, b in zip(ours.lineup.models(), theirs.lineup.models(), strict=True):
        np.testing.assert_allclose(weights_of(secure, a), weights_of(plain, b), atol=1e-4)


@pytest.mark.parametrize("devices", [1, 2, 3, 10])
def test_no_summary_leaves_a_default_traffic_night_unpadded_or_below_the_floor(devices, tmp_path):
    experiment = Experiment("traffic", None, {"round_steps": 2}, rounds=1, seed=0)
    experiment.synthesise(tmp_path)
    carried = night_of(experiment, experiment.job.aggregation, devices=devices)[2]
    parts = [each.payload for _, each in carried if isinstance(each, m.Part) and each.index]

    assert bool(parts) == (devices >= 3)
    for part in parts:  # without pads, the highest byte of each number is only its sign
        assert np.isin(np.frombuffer(part, np.uint8)[7::8], (0, 255)).mean() < 0.1


@pytest.mark.parametrize(("devices", "width"), [(24, 1), (8000, 2), (10**6, 4)])
def test_the_largest_changes_of_the_most_devices_do_not_overflow(devices, width):
    rng = np.random.default_rng(0)
    shares, unit = rng.dirichlet(np.ones(devices)), unit_for(1, devices, width)
    for sign in (1, -1):
        total = encode_change(sign * shares, unit, width, rng).sum(dtype=f"<u{width}")
        assert decode_change(total.reshape(1), unit)[0] == pytest.approx(sign, abs=0.06)
