"""What the exchange promises, through the shipped method and the compiled graphs."""

import numpy as np
import pytest

from export.cache import compiled
from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.fedstgd.train import FedSTGD
from nightfleet_core.methods.method import Step
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.seeds import rng_for
from nightfleet_tasks.traffic.evaluation.scores import figures
from nightfleet_tasks.traffic.evaluation.synthetic import synthetic_metro
from tests.traffic.builders import keeping, owner, simulate, terms, together, traffic


def in_step(runs, backward=True):
    """Drive each device's generator, answering it with the sum of what the others yielded."""
    answers, results, exchanges = [None] * len(runs), [], 0
    while not results:
        sent = []
        for run, answer in zip(runs, answers, strict=True):
            try:
                sent.append(run.send(answer))
            except StopIteration as stop:
                results.append(stop.value)
        exchanges += 1
        answers = [(sum(sent) - own) * (backward or exchanges == 1) for own in sent]
    return results


@pytest.mark.parametrize("last_hour_only", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_gradients_of_uneven_owners_add_up_to_the_central_one(last_hour_only):
    task, _ = traffic(last_hour_only=last_hour_only)
    shares = [range(1), range(1, 8), range(8, 45), range(45, 80)]
    owners = [owner([f"s{n}" for n in share], seed=share.start) for share in shares]
    owners[1] = keeping(owners[1], lambda times: times // 3600 % 31 > 8)
    agreed = terms(task, **{str(number): its for number, its in enumerate(owners)})
    model = compiled(task.blueprint(agreed), 0)
    engine, rng = OnnxEngine(model.graphs), np.random.default_rng(0)
    # The output layers start at zero, which would hide every path through the exchange.
    shared = {name: its + rng.normal(0, 0.05, its.shape) for name, its in model.weights.items()}
    private = {
        name: rng.normal(0, 0.1, (80, *its.row_shape)) for name, its in model.layout.private.items()
    }

    def gradients(method, records, share):
        batch = next(task.dataset(records, agreed).batches(rng_for("own"), rng_for("shared")))
        batch["present"][:] = 1
        weights = shared | {name: its[share] for name, its in private.items()}
        return method.gradients(engine, weights, Step(batch, rate=0, with_peers=True))

    [central] = in_step([gradients(FedAvg(), together(*owners), range(80))])

    def largest_difference(backward):
        runs = [gradients(FedSTGD(), *each) for each in zip(owners, shares, strict=True)]
        parts = in_step(runs, backward)
        joined = {name: sum(part[name] for part in parts) for name in shared}
        joined |= {name: np.concatenate([part[name] for part in parts]) for name in private}
        return max(
            np.linalg.norm(joined[name] - its) / np.linalg.norm(its)
            for name, its in central.items()
        )

    assert largest_difference(backward=True) < 1e-3
    assert largest_difference(backward=False) > 0.1


@pytest.fixture(scope="module")
def lagged():
    metro = synthetic_metro(seed=0)
    (_, chosen), (_, rival) = (simulate(metro, name, rounds=20) for name in ("fedstgd", "fedavg"))
    return figures(chosen, [rival])


@pytest.mark.slow
def test_the_exchange_beats_fedavg_by_15_percent_on_a_synthetic_lag(lagged):
    assert lagged["methods"]["fedstgd"]["mae"] <= 0.85 * lagged["methods"]["fedavg"]["mae"]


@pytest.mark.slow
def test_devices_without_their_peers_are_little_worse_than_those_that_never_had_any(lagged):
    assert lagged["alone"]["mae"] <= 1.1 * lagged["methods"]["fedavg"]["mae"]


@pytest.mark.slow
def test_the_interval_covers_about_four_test_values_in_five(lagged):
    assert 0.75 <= lagged["interval"]["coverage"] <= 0.85
