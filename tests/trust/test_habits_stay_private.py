"""The hours at which a home is left, read from the LSTM's input weights, on synthetic records."""

import numpy as np
import pytest

from coordinator.jobs.jobs import make_job
from nightfleet.simulation.fleet import SimulatedFleet
from nightfleet_core.methods.update import Update
from nightfleet_core.models.weights import unpack
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol import wire
from nightfleet_core.storage.blobs import MemoryBlobs
from tests.travel.builders import read, trip, write

HOURS, OTHER_HOURS = [7, 12, 17, 21], [3, 9, 14, 19]


@pytest.fixture(autouse=True)
def every_file_is_kept(monkeypatch):
    monkeypatch.setattr(MemoryBlobs, "keep_only", lambda *_: None)


def night_of(folder, devices, households, hours, away=(), **options):
    """Device 0 has one household, which leaves at these hours. All else is drawn by chance."""
    rng, records, heard = np.random.default_rng(0), {}, []
    for device in range(devices):
        habits = (
            [rng.choice(24, 4, replace=False) for _ in range(households)] if device else [hours]
        )
        rows = [
            trip(f"home-{number}", offset, hour + 0.5, village=f"v{device}")
            for number, habit in enumerate(habits)
            for offset in range(28)
            for hour in rng.choice(np.array(habit, float), 2, replace=False)
            if device or offset not in away
        ]
        records[f"device-{device}"] = read(write(folder / "doors.csv", rows))

    def network(packet):
        heard.append((packet.device, packet.is_upward, wire.decode(packet.data)))
        return [0]

    fleet = SimulatedFleet(records, network=network)
    night = fleet.run_night(
        make_job("doors", "travel", options.pop("method", None), {}, 3, **options)
    )
    fleet.orders = [message for _, is_upward, message in heard if not is_upward]
    told = [message for name, is_upward, message in heard if is_upward and name == "device-0"]
    return fleet, night, told


def moved_by_hour(before, after):
    return np.abs(after["lstm.from_input"] - before["lstm.from_input"]).sum((0, 1))[-24:]


def test_an_update_in_the_clear_tells_the_hours(tmp_path):
    fleet, _, told = night_of(tmp_path, 3, 1, HOURS, aggregation="mean")
    *_, update = (fleet.blobs.get(each.update) for each in told if isinstance(each, m.Trained))
    *_, start = (each.weights for each in fleet.orders if isinstance(each, m.Train))
    moved = moved_by_hour(unpack(fleet.blobs.get(start)), Update.unpack(update).weights)
    assert sorted(np.argsort(moved)[-4:]) == HOURS


@pytest.mark.parametrize("method", ["fedavg", "mscfl"])
@pytest.mark.parametrize("devices", [1, 2, 3, 10])
def test_by_default_a_few_households_send_the_same_whatever_they_do(tmp_path, devices, method):
    def told_by(hours, away):
        told = night_of(tmp_path, devices, 1, hours, away, method=method)[2]
        return [each for each in told if isinstance(each, m.Offered | m.Trained | m.Concealed)]

    assert told_by(HOURS, ()) == told_by(OTHER_HOURS, range(14, 28)) != []


@pytest.mark.parametrize("method", ["fedavg", "mscfl"])
def test_a_sum_over_enough_residents_does_not_tell_one_households_hours(tmp_path, method):
    ranks = []
    for hours in (HOURS, OTHER_HOURS):
        fleet, night, told = night_of(tmp_path, 10, 3, hours, method=method)
        models = (unpack(fleet.blobs.get(each)) for each in (night.untrained, night.lineup.shared))
        ranks.append(np.argsort(np.argsort(moved_by_hour(*models)))[HOURS].mean())
        *_, trained = (each for each in told if isinstance(each, m.Trained))
        update = Update.unpack(fleet.blobs.get(trained.update))
        assert (update.weights, update.extras, trained.metrics) == ({}, {}, {})
        assert (night.lineup.home, len(night.took_part)) == (set(), 10)
    assert ranks[0] < 18, "of 0 to 23; in the clear it is 21.5"
