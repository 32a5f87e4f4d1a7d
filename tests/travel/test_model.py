"""The weights of saved releases keep their meaning."""

import numpy as np
import torch
from numpy.testing import assert_allclose

from nightfleet_tasks.travel.model import TravelModel
from tests.travel.builders import TERMS, scrambled, travel


def test_the_lstms_gates_lie_in_the_order_keep_write_show_new():
    model, weights = TravelModel(**travel().blueprint(TERMS).arguments), scrambled().weights
    model.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
    days = np.random.default_rng(0).random((14, 25), np.float32)

    state = cell = np.zeros(16)
    for day in days:
        gates = weights["lstm.from_input"] @ day + weights["lstm.from_state"] @ state
        gates += weights["lstm.bias"]
        keep, write, show = 1 / (1 + np.exp(-gates[:3]))
        cell = keep * cell + write * np.tanh(gates[3])
        state = show * np.tanh(cell)
    assert_allclose(model.lstm(torch.tensor(days[None])).detach()[0], state, atol=1e-5)
