"""What a device checks before it serves a release."""

from dataclasses import replace

import numpy as np
import pytest

from edge_agent.serving.releases import check_release, stored_release
from nightfleet_core.errors import Refusal
from tests.nights.scenes import calm


@pytest.fixture(scope="module")
def installed():
    place = calm(devices=["east"]).places["east"]
    return stored_release(place.store.serving()["toys"], place.blobs, place.store)


def changed(installed, **changes):
    return replace(installed, served=replace(installed.served, **changes))


def test_a_release_is_timed_against_the_profiles_budget(installed):
    check_release(installed, None)
    check_release(installed, 10_000)
    with pytest.raises(Refusal, match=r"takes [\d.]+ ms to answer.*allows 1e-06 ms"):
        check_release(installed, 1e-6)


@pytest.mark.parametrize("value", [np.nan, 3e38])
def test_a_release_that_is_not_finite_or_overflows_is_refused(installed, value):
    weights = {name: np.full_like(each, value) for name, each in installed.served.weights.items()}
    with pytest.raises(Refusal, match="not finite"):
        check_release(changed(installed, weights=weights), None)


def test_a_release_that_does_not_load_is_refused(installed):
    with pytest.raises(Refusal, match="cut short"):
        check_release(changed(installed, graph=installed.served.graph[:-9]), None)
