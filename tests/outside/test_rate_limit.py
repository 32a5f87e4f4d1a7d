"""200 agents, on a broker that drops what exceeds 100 publishes a second on a connection."""

import time

import numpy as np
import pytest

from benchmarks.stand_ins import LEAST_CHANGE, MOST_CHANGE, Crowd, StandIn, pattern
from coordinator.jobs import jobs
from coordinator.members import invites
from edge_agent.home.database import Store
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.models.weights import flat, unpack
from tests.outside.relays import Throttled

AGENTS = 200


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_a_secure_round_takes_in_every_agent(broker, tmp_path):
    with Throttled(broker.port) as front:
        fleet, shared = LocalFleet(tmp_path, f"mqtt://127.0.0.1:{front.port}"), Store(None)
        home, store = fleet.coordinator, fleet.coordinator.store()
        invite = invites.invite(home, "agent", time.time(), count=AGENTS)
        crowd = Crowd(
            [StandIn(home, invite, tmp_path / str(n), shared, False) for n in range(AGENTS)]
        )
        jobs.add(store, job := jobs.make_job("round", "travel", None, {}, 1, paused=True))

        def count(where):
            return store.db.execute(f"select count(*) from {where}").fetchone()[0]

        with fleet:
            greeted = "devices where json_extract(record, '$.hello') is not null"
            joining = crowd.run_until(lambda: count(greeted) == AGENTS)
            number, counts = store.add_night(job).number, front.counts[f"nf-{home.settings.fleet}"]
            before, past = (
                list(counts),
                "nights where is_over or json_extract(record, '$.round') = 2",
            )
            seconds = crowd.run_until(lambda: count(past))
            night, (passed, dropped) = store.night(number), np.subtract(counts, before)
            blobs = home.blobs()
            print(f"\nall heard in {joining:.0f} s; the survey and the round took {seconds:.0f} s")
            print(f"{passed:,} packets passed, {dropped:,} were dropped; {night.heard_by_round}")
            assert night.heard_by_round == {1: AGENTS}, night.reason
            ends = (
                flat(unpack(blobs.get(each))) for each in (night.lineup.shared, night.untrained)
            )
            moved = np.subtract(*ends)
            mean = (LEAST_CHANGE + MOST_CHANGE) / 2 * pattern(moved.size)
            assert np.allclose(moved, mean, rtol=0.2, atol=1e-5), "the agents' mean change"
