"""Weights that travel as rounded changes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nightfleet_core.compression import compress
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.update import Update
from nightfleet_core.models.changes import Change
from nightfleet_core.models.graphs import Layer, Layout
from nightfleet_core.models.pruning import prune
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.courier import Courier
from nightfleet_core.storage.blobs import MemoryBlobs
from tests.nights.scenes import Fleet, same_models, toy_job

LAYOUT = Layout(
    inputs={}, outputs={}, layers={"only": Layer(units=4, incoming={"w": 0}, outgoing={})}
)
HALF = {"only": np.array([True, False, True, False])}
ZEROS = {"w": np.zeros((4, 5000), np.float32)}
NOISE = {"w": np.random.default_rng(0).normal(size=(4, 5000)).astype(np.float32)}


def compressed_night(*faults, method="fedavg"):
    fleet = Fleet(*faults)
    return fleet, fleet.start_night(toy_job(method, compress=True))


@settings(derandomize=True, deadline=None)
@given(
    arrays(
        np.float32,
        st.sampled_from([(), (0,), (7,), (3, 4)]),
        elements=st.floats(-(2.0**100), 2.0**100, width=32),
    )
)
def test_a_change_reads_back_as_it_was_rounded(array):
    rounded = Change.near({"w": array}, 4)
    assert np.array_equal(Change.unpack(rounded.pack(), {"w": array})["w"], rounded["w"])
    assert (np.abs(rounded["w"] - array) <= np.abs(array).max(initial=0) / 7.9 + 1e-29).all()


@pytest.mark.parametrize(
    "data", [b"", b"junk", compress(bytes(5)), compress(bytes(10**7))], ids=len
)
def test_a_change_of_another_size_is_refused(data):
    with pytest.raises(Refusal, match="does not fit"):
        Change.unpack(data, ZEROS)


def test_an_update_takes_under_three_bits_for_each_kept_weight():
    data, unsent = Update(prune(NOISE, LAYOUT, HALF), HALF).compress(ZEROS, Change(), LAYOUT)
    assert len(data) < 10_000 * 3 / 8
    assert not unsent["w"][~HALF["only"]].any()


def test_what_rounding_leaves_out_goes_with_later_updates():
    update, unsent, total = Update(prune(NOISE, LAYOUT, HALF), HALF), Change(), 0
    for _ in range(20):
        data, unsent = update.compress(ZEROS, unsent, LAYOUT)
        total += Update.expand(data, ZEROS, LAYOUT).weights["w"]
    assert np.abs(total - 20 * update.weights["w"]).max() < 0.6  # one update's error, not twenty


@pytest.mark.parametrize("method", ["fedavg", "fedstgd"])
def test_only_the_first_weights_travel_whole(method):
    fleet, number = compressed_night(method=method)
    night = fleet.finish_night(number)

    fetched = {want.blob for want in fleet.sent(m.Want, "east")}
    models = {order.weights for order in fleet.sent(m.Train | m.Serve, "east")}
    assert night.state == "released"
    assert len(models) == 4
    assert fetched & models == {night.untrained}


def test_a_second_night_fetches_no_graph_and_no_whole_model():
    fleet, number = compressed_night()
    kit = fleet.finish_night(number).kit
    fleet.carried.clear()
    fleet.run_night(toy_job(compress=True))

    models = {order.weights for order in fleet.sent(m.Train | m.Serve)}
    assert not {want.blob for want in fleet.sent(m.Want)} & {*kit.graphs.values(), *models}


def test_restarts_change_no_weight():
    calm, number = compressed_night()
    calm.finish_night(number)
    fleet, number = compressed_night()
    fleet.run_until_sent(m.Trained, "west", round=2)
    fleet.kill_agent("west"), fleet.kill_coordinator()
    fleet.start_coordinator(), fleet.start_agent("west")

    assert fleet.finish_night(number).state == "released"
    assert same_models(fleet, calm)


def test_a_patch_that_gives_other_weights_is_replaced_by_the_whole_file():
    fleet, _ = compressed_night()
    fleet.run_until_sent(m.Train, "east", round=2)
    [order] = fleet.sent(m.Train, "east", round=2)
    [patch] = order.patches
    order = order.with_(patches=(patch.with_(change=fleet.blobs.put(b"junk")),))
    held = MemoryBlobs()
    held.put(fleet.blobs.get(patch.base))
    sender, receiver, arrived = Courier(fleet.blobs), Courier(held), []

    sender.send("east", order)
    while packets := sender.take_packets():
        arrived += [each for _, packet in packets for each in receiver.receive("hub", packet, 0)]
        for _, packet in receiver.take_packets():
            sender.receive("east", packet, 0)
    assert [each.turn for each in arrived] == [order.turn]
    assert held.has(order.weights)


def test_graphs_travel_once_to_a_device_that_two_jobs_share():
    fleet, first = Fleet(), toy_job()
    night = fleet.run_night(first)
    other = m.Kit(plan=night.kit.plan, graphs={"train": night.untrained})
    [order, *_] = fleet.sent(m.Train, "east")
    rules = fleet._agents["east"].endpoint.rules
    rules.receive(order.with_(turn=m.Turn(99, 0, 1), kit=other), fleet.now)
    assert {*night.kit.graphs.values()} <= {*rules.needed_blobs()}
