from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import make_task
from nightfleet_core.study import Dealing
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.vision.evaluation.dealing import ImageSet
from nightfleet_tasks.vision.evaluation.study import VisionStudy
from nightfleet_tasks.vision.records.images import Images
from nightfleet_tasks.vision.records.pixels import Shape, fit, turn
from tests.vision.builders import noise, npz


def numbered(count):
    """Each image has its row in its middle, which no quarter turn moves, and one white corner."""
    pixels = np.zeros((count, 5, 5, 3), np.uint8)
    pixels[:, 2, 2, 0], pixels[:, 2, 2, 1] = np.divmod(np.arange(count), 256)
    pixels[:, 0, 0] = 255
    return Images(pixels, np.arange(count) % 10)


def rows_of(images):
    return (images.pixels[:, 2, 2, :2].astype(int) @ [256, 1]).tolist()


def quarter_turns(images):
    return images.pixels[:, [0, 4, 4, 0], [0, 0, 4, 4], 2].argmax(1)


DIGITS = tuple("0123456789")
WHOLE = ImageSet(DIGITS, numbered(6000), numbered(1000), np.arange(1000), DIGITS, ())


def study(seed=0, **dealing):
    return VisionStudy(make_task("vision", {}), Dealing(**dealing), seed)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    split=st.sampled_from(["rotation", "labels", "iid"]),
    groups=st.integers(1, 4),
    devices=st.integers(4, 60),
    difference=st.sampled_from([0, 0.2, 0.75, 1]),
    round_=st.integers(1, 9),
)
def test_no_two_devices_share_an_image_and_each_keeps_its_label(
    split, groups, devices, difference, round_
):
    dealer = study(split=split, groups=groups, difference=difference, drift_every=2)
    hands = dealer.partition(WHOLE, devices)
    hands |= dealer.drift(hands, round_)

    assert len(hands) == devices
    for part, most in (("images", 500), ("test", 250)):
        dealt = [getattr(hand, part) for hand in hands.values()]
        rows = [row for images in dealt for row in rows_of(images)]
        assert len(set(rows)) == len(rows)
        assert [row % 10 for row in rows] == [label for images in dealt for label in images.labels]
        assert all(0 < len(images) <= most for images in dealt)
    assert all(rows_of(hand.test) == hand.test_rows.tolist() for hand in hands.values())


def test_by_default_forty_devices_see_four_quarter_turns():
    hands = study().partition(WHOLE, None)
    assert list(hands) == sorted(hands) == [f"device-{number:02}" for number in range(1, 41)]
    assert Counter(hand.group for hand in hands.values()) == dict.fromkeys(range(4), 10)
    for hand in hands.values():
        assert (len(hand.images), len(hand.test)) == (150, 25)
        assert {*quarter_turns(hand.images), *quarter_turns(hand.test)} == {hand.group}


def test_a_split_by_labels_gives_each_group_its_own_classes():
    classes = [{0, 1, 2}, {3, 4, 5}, {6, 7}, {8, 9}]
    for hand in study(split="labels").partition(WHOLE, 8).values():
        assert set(hand.images.labels) == set(hand.test.labels) == classes[hand.group]


@pytest.mark.parametrize("dealing", [{"split": "iid"}, {"split": "labels", "difference": 0}])
def test_images_dealt_alike_make_one_true_group(dealing):
    for hand in study(**dealing).partition(WHOLE, 8).values():
        assert (hand.group, len(set(hand.images.labels))) == (0, 10)
        assert not quarter_turns(hand.images).any()


def test_the_difference_is_the_share_of_images_that_must_show_the_group():
    turned = study(groups=2, difference=0.4).partition(WHOLE, 4).values()
    by_label = study(split="labels", groups=2, difference=0.4).partition(WHOLE, 4).values()
    shares = [np.mean(quarter_turns(hand.images) == hand.group) for hand in turned]
    shares += [np.mean(hand.images.labels // 5 == hand.group) for hand in by_label]
    assert shares == pytest.approx([0.4 + 0.6 / 2] * 8, abs=0.06)


def test_with_drift_every_five_rounds_twelve_of_forty_change_group_before_round_six():
    dealer = study(drift_every=5)
    hands, moved = dealer.partition(WHOLE, 40), {}
    for round_ in range(1, 12):
        changed = dealer.drift(hands, round_)
        moved[round_] = sum(hand.group != hands[name].group for name, hand in changed.items())
        hands |= changed
        assert not dealer.drift(hands, round_), "asking twice changes nothing"

    assert {round_: count for round_, count in moved.items() if count} == {6: 12, 11: 12}
    assert all(set(quarter_turns(hand.test)) == {hand.group} for hand in hands.values())


@settings(derandomize=True, max_examples=60, deadline=None)
@given(groups=st.integers(2, 7), spare=st.integers(0, 12), seed=st.integers(0, 9))
def test_a_drift_moves_some_devices_and_keeps_every_group_its_size(groups, spare, seed):
    dealer = study(seed, split="labels", groups=groups, drift_every=1)
    hands = dealer.partition(WHOLE, groups + spare)
    before, after = ([hand.group for hand in h.values()] for h in (hands, dealer.drift(hands, 2)))
    assert before != after
    assert sorted(before) == sorted(after)


def test_the_seed_decides_the_deal_and_central_gets_just_what_was_dealt():
    def dealt(seed):
        hands = study(seed).partition(WHOLE, 4).values()
        return [row for hand in hands for row in rows_of(hand.images)]

    assert dealt(1) == rows_of(study(1).pool(WHOLE, 4).images) != dealt(2)


@pytest.mark.parametrize(
    ("dealing", "devices", "cause"),
    [
        ({"split": "labels", "groups": 11}, 40, "there are 10 for 11 groups"),
        ({}, 3, "3 devices cannot form 4 groups"),
        ({}, 10**9, "too few for 1,000,000,000 devices"),
        ({"split": "labels"}, 300, "leave one with 16"),
    ],
)
def test_a_deal_that_cannot_be_made_is_refused(dealing, devices, cause):
    with pytest.raises(Refusal, match=cause):
        study(**dealing).partition(WHOLE, devices)


def test_oblong_images_are_made_square_only_to_be_turned(tmp_path):
    path = npz(tmp_path, x_train=noise(500, 8, 18), y_train=np.arange(500) % 2)
    for split, shape in (("rotation", (12, 12, 1)), ("iid", (8, 18, 1))):
        dealer = study(split=split, groups=6)
        hands = dealer.partition(dealer.read(path, ReadOptions()), None)
        assert [hand.images.pixels.shape[1:] for hand in hands.values()] == [shape] * 6


def test_a_set_without_a_test_part_is_tested_on_a_fifth_that_no_device_trains_on(tmp_path):
    images = numbered(500)
    whole = study().read(npz(tmp_path, x=images.pixels, y=images.labels), ReadOptions())
    assert rows_of(whole.test) == whole.test_rows.tolist()
    assert len(whole.test) == 100
    assert sorted(rows_of(whole.test) + rows_of(whole.images)) == list(range(500))


@pytest.mark.parametrize("degrees", [45, 72, 180, 300])
def test_any_angle_turns_an_image_as_pillow_does(degrees):
    image = noise(21, 21)
    expected = np.asarray(Image.fromarray(image).rotate(degrees, Image.Resampling.BILINEAR))
    turned = turn(image[None, ..., None], degrees)[0, ..., 0]
    assert abs(turned.astype(int) - expected)[4:-4, 4:-4].max() <= 1


def test_shrinking_averages_areas_and_grey_weighs_the_colours():
    image = np.array([[[255, 0, 0], [0, 255, 0], [0, 0, 90]]], np.uint8)
    assert fit(image[None], Shape(1, 2, 3)).tolist() == [[[[170, 85, 0], [0, 85, 60]]]]
    assert fit(image[None], Shape(1, 3, 1)).ravel().tolist() == [76, 150, 10]
