"""Grouping on signatures and masks that are drawn here, with no model behind them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.methods.groups import clustering_accuracy, renumbered
from nightfleet_core.methods.mscfl import by_masks, by_signature, clustering
from nightfleet_core.methods.mscfl.signature import Signature
from nightfleet_core.methods.mscfl.train import MscflSettings

LINKS = 4000


def drawn(kinds, apart=1.0, noise=0.5, seed=0):
    """`apart` and `noise` are deviations, beside the 1 of what all kinds have in common."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=LINKS) + apart * rng.normal(size=(12, LINKS))
    rng = np.random.default_rng(seed + 1)
    each = []
    for kind in kinds:
        one, other = rng.normal(centres[kind], noise * 2**0.5, (2, LINKS))
        each.append(Signature(np.packbits(one + other > 0), np.mean((one > 0) != (other > 0))))
    return each


def found_in(each):
    rows = clustering.Signatures.of(each)
    return clustering.find_groups(rows, 12, np.random.default_rng(0)).tolist()


def test_accuracy_matches_groups_one_to_one():
    assert clustering_accuracy([0, 0, 1, 1], [7, 7, 3, 3]) == 1
    assert clustering_accuracy([0, 0, 1, 1], [5, 5, 5, 5]) == 0.5
    assert clustering_accuracy([0, 0, 0, 0], [0, 1, 2, 2]) == 0.5
    # Matching the largest overlap first would give 3 of 7.
    assert clustering_accuracy([0, 0, 0, 1, 1, 0, 0], [0, 0, 0, 0, 0, 1, 1]) == 4 / 7


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.integers(0, 11), min_size=1, max_size=40))
def test_clear_groups_of_any_number_and_size_are_found(kinds):
    assert clustering_accuracy(kinds, found_in(drawn(kinds))) == 1


def test_groups_within_their_noise_are_found_when_there_are_enough_devices():
    kinds = [0, 1, 2, 3] * 10
    weak = drawn(kinds, apart=0.5, noise=2)
    assert not clustering.has_moved(weak[0], weak[1]), "the scenario needs weak groups"
    assert clustering_accuracy(kinds, found_in(weak)) == 1


def test_a_real_difference_too_small_to_be_worth_a_model_makes_no_groups():
    slight = drawn([0, 1] * 10, apart=0.12, noise=0.02)
    assert clustering.has_moved(slight[0], slight[1]), "the scenario needs a real difference"
    assert set(found_in(slight)) == {0}


def test_identical_signatures_make_one_group():
    assert found_in(drawn([0]) * 9) == [0] * 9


def test_a_large_fleet_groups_a_sample_and_places_the_rest(monkeypatch):
    monkeypatch.setattr(clustering, "SAMPLE", 30)
    kinds = [0, 1, 2] * 200
    assert clustering_accuracy(kinds, found_in(drawn(kinds))) == 1


def test_distance_is_the_share_of_bits_that_differ():
    flags = np.random.default_rng(0).random((5, 104)) < 0.5
    expected = (flags[:, None] != flags).mean(2)
    assert np.allclose(clustering.distances(np.packbits(flags, axis=1)), expected)


def keep(state, each):
    sent = {f"{number:02}": one for number, one in enumerate(each)}
    return by_signature.keep_groups(*state[:2], sent, 12, np.random.default_rng(0))


def test_a_drift_within_the_noise_is_seen_by_the_nearest_centre():
    kinds, weak = [0, 1] * 10, {"apart": 0.5, "noise": 2}
    before = keep(({}, {}), drawn(kinds, **weak))
    after = keep(before, drawn([1, *kinds[1:]], seed=1, **weak))
    assert after.drifted == ("00",)
    assert after.groups == before.groups | {"00": 1}


def test_a_slow_drift_adds_up_until_it_is_seen():
    [old, new], state, alarms = drawn([0, 1]), keep(({}, {}), drawn([0])), []
    for changed in range(0, LINKS // 8 + 1, 50):
        state = keep(state, [Signature(np.r_[new.bits[:changed], old.bits[changed:]], old.noise)])
        alarms.append(bool(state.drifted))
    assert not any(alarms[:5]) and any(alarms)


@settings(derandomize=True)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=20), st.permutations(range(6)))
def test_the_same_groups_under_other_numbers_get_their_old_numbers_back(groups, shuffled):
    before = {str(device): group for device, group in enumerate(groups)}
    assert renumbered({each: shuffled[group] for each, group in before.items()}, before) == before


def mask(flags):
    return {"layer": np.array([flag == "1" for flag in flags])}


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("00111111", "01001111", 1 / 2),  # of the pruned parts, the smaller has 2 units
        ("11100000", "01000001", 1 / 2),  # the ratios add up to over 1: of the kept parts
        ("11111111", "01001111", 0),
    ],
)
def test_the_papers_similarity_is_the_overlap_over_the_smaller_part(one, other, expected):
    assert by_masks.similarities([mask(one)], [mask(other)]).item() == expected


def test_the_papers_test_fires_from_round_five_when_a_mask_moves_further_than_before():
    state, alarms = ({}, {}), []
    for flags in ["11110000", "11101000", "00010111", "00011011", "00011101", "11100010"]:
        sent = {"east": by_masks.Trail(mask(flags), mask(flags))}
        state = by_masks.keep_groups(*state[:2], sent, MscflSettings(), np.random.default_rng(0))
        alarms.append(state.drifted)
    assert alarms == [(), (), (), (), (), ("east",)]
