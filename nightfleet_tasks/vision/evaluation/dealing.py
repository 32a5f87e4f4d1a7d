"""Deals one set of images to devices in true groups, and deals it again at each drift."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.seeds import Rng, rng_for
from nightfleet_core.study import Dealing
from nightfleet_core.values import Array
from nightfleet_tasks.vision.records.copies import Copy
from nightfleet_tasks.vision.records.images import Images, Records
from nightfleet_tasks.vision.records.pixels import (
    Shape,
    common_shape,
    fit,
    shape_of,
    shrink,
    stack,
    turn,
)
from nightfleet_tasks.vision.records.reading.labelled_images import Split
from nightfleet_tasks.vision.records.reading.source import open_images
from nightfleet_tasks.vision.settings import VisionSettings

DEFAULT_DEVICES = 40
MIN_HAND = 20  # images, of which a tenth are held out
DRIFTING_SHARE = 0.3  # of the devices, at each drift

_TEST_ONE_IN = 5


@dataclass(frozen=True)
class ImageSet(Records):
    """A whole set, with its images for testing."""

    test: Images
    test_rows: Array  # where each test image stands in its file
    labels_as_read: tuple[int | str, ...]  # for each class
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Hand(ImageSet):
    """What one device was dealt."""

    source: ImageSet
    group: int
    drifts: int  # how many lie before this deal


@dataclass(frozen=True)
class Dealer:
    """Deals a set of images to simulated devices, in groups that differ."""

    source: ImageSet
    dealing: Dealing
    settings: VisionSettings
    seed: int

    @property
    def groups(self) -> int:
        alike = self.dealing.split == "iid" or self.dealing.difference == 0
        return 1 if alike else self.dealing.groups

    def default_devices(self) -> int:
        """Fewer for a small set, so that each device has a few batches."""
        most = min(DEFAULT_DEVICES, len(self.source.images) // (3 * MIN_HAND))
        return max(most, self.groups)

    def deal(self, devices: int, drifts: int = 0) -> dict[str, Hand]:
        """No two hands of one deal share an image, for training or for testing."""
        self._check(devices)
        source, groups = self.source, self._groups_after(devices, drifts)
        rng = rng_for(self.seed, "deal", drifts)
        training = list(self._rows(source.images, groups, self.settings.device_images, rng))
        if (least := min(map(len, training))) < MIN_HAND:
            raise Refusal(
                f"Dealt to {devices} devices, the {len(source.images):,} training images leave "
                f"one with {least}, and each needs {MIN_HAND}. Give fewer --devices or --groups."
            )
        testing = self._rows(source.test, groups, self.settings.test_images, rng)
        digits = max(2, len(str(devices)))
        return {
            f"device-{number:0{digits}}": self._hand(int(group), rows, np.sort(test), drifts, rng)
            for number, (group, rows, test) in enumerate(
                zip(groups, training, testing, strict=True), 1
            )
        }

    def describe(self, group: int) -> str:
        if self.groups == 1:
            return "all images alike"
        if self.dealing.split == "rotation":
            return f"turned by {self._degrees(group):.3g}°"
        names = [self.source.classes[place] for place in self._classes(group)]
        return ", ".join(names) if len(names) <= 4 else f"{names[0]} to {names[-1]}"

    def _check(self, devices: int) -> None:
        if devices < self.groups:
            raise Refusal(
                f"{devices} devices cannot form {self.groups} groups. "
                "Give more --devices or fewer --groups."
            )
        if self.dealing.split == "labels" and self.groups > (count := len(self.source.classes)):
            raise Refusal(
                f"A split by labels gives each group classes of its own, and there are {count} "
                f"for {self.groups} groups. Give --groups {count} or fewer, or --split rotation."
            )
        if devices > len(self.source.images) // MIN_HAND:
            raise Refusal(
                f"The {len(self.source.images):,} training images are too few for {devices:,} "
                f"devices, since each needs {MIN_HAND}. Give fewer --devices, or more images."
            )

    def _groups_after(self, devices: int, drifts: int) -> Array:
        """At a drift, pairs of devices swap groups. So every group keeps its size."""
        rng = rng_for(self.seed, "groups")
        groups = rng.permutation(np.arange(devices) % self.groups)
        for _ in range(drifts if self.groups > 1 else 0):
            unmoved = np.ones(devices, bool)
            for _ in range(max(1, round(DRIFTING_SHARE * devices / 2))):
                one = rng.choice(np.flatnonzero(unmoved))
                other = rng.choice(np.flatnonzero(unmoved & (groups != groups[one])))
                groups[[one, other]] = groups[[other, one]]
                unmoved[[one, other]] = False
        return groups

    def _rows(self, images: Images, groups: Array, most: int, rng: Rng) -> Iterator[Array]:
        """Each device's rows: some of its group's own classes, and the rest from a common pile."""
        own_share = self.dealing.difference if self.dealing.split == "labels" else 0.0
        owned, common = np.split(rng.permutation(len(images)), [round(own_share * len(images))])
        piles: dict[int, Array] = {}
        for group in range(self.groups):
            pile = owned[np.isin(images.labels[owned], self._classes(group))]
            members = np.flatnonzero(groups == group)
            piles |= dict(zip(members, np.array_split(pile, len(members)), strict=True))
        for device, rest in enumerate(np.array_split(common, len(groups))):
            sources = ((piles[device], own_share), (rest, 1 - own_share))
            count = min(most, *(round(len(rows) / share) for rows, share in sources if share))
            own = piles[device][: round(own_share * count)]
            yield np.concatenate([own, rest[: count - len(own)]])

    def _hand(self, group: int, rows: Array, test: Array, drifts: int, rng: Rng) -> Hand:
        source = self.source
        return Hand(
            classes=source.classes,
            images=self._as_seen(source.images.take(rows), group, rng),
            test=self._as_seen(source.test.take(test), group, rng),
            test_rows=source.test_rows[test],
            labels_as_read=source.labels_as_read,
            notes=source.notes,
            source=source,
            group=group,
            drifts=drifts,
        )

    def _as_seen(self, images: Images, group: int, rng: Rng) -> Images:
        """Under rotation, an image that does not show its group is turned as a random group's."""
        if self.dealing.split != "rotation":
            return images
        shows_group = rng.random(len(images)) < self.dealing.difference
        like = np.where(shows_group, group, rng.integers(self.dealing.groups, size=len(images)))
        pixels = np.empty_like(images.pixels)
        for each in np.unique(like):
            pixels[like == each] = turn(images.pixels[like == each], self._degrees(each))
        if images.copies is None or self.dealing.groups == 1:
            return Images(pixels, images.labels, images.copies)
        turns = zip(images.copies, map(self._degrees, like.tolist()), strict=True)
        return Images(pixels, images.labels, np.array([copy.turned(by) for copy, by in turns]))

    def _degrees(self, group: int) -> float:
        return group * 360 / max(4, self.dealing.groups)

    def _classes(self, group: int) -> Array:
        return np.array_split(np.arange(len(self.source.classes)), self.groups)[group]


def read_image_set(path: Path, side: int, square: bool, with_copies: bool = False) -> ImageSet:
    """All images get one shape. Without a part for testing, a fixed fifth becomes that part."""
    with open_images(path) as found:
        classes, notes = found.classes, list(found.notes)
        small, copies = _shrunk(found.train, side, with_copies)
        shape = common_shape(map(shape_of, small))
        if square and shape.height != shape.width:
            shape = shape.squared()
            how = "cropped to squares" if with_copies else f"stretched to {shape.in_words()}"
            notes.append(f"So that they can be turned, images are {how}.")
        train = Images(_fitted(small, shape), found.places(found.train), copies)
        if found.test is not None and len(found.test.labels):
            small, copies = _shrunk(found.test, side, with_copies)
            test = Images(_fitted(small, shape), found.places(found.test), copies)
            rows = np.arange(len(test))
        else:
            is_test = rng_for("test images").permutation(len(train)) % _TEST_ONE_IN == 0
            rows = np.flatnonzero(is_test)
            train, test = train.take(~is_test), train.take(rows)
            notes.append("The set has no test part, so a fixed fifth of its images is tested.")
    return ImageSet(tuple(classes), train, test, rows, tuple(classes.values()), tuple(notes))


def _shrunk(part: Split, side: int, with_copies: bool) -> tuple[Array | list[Array], Array | None]:
    if with_copies:
        pairs = [(shrink(kept.small, side), Copy.of(kept)) for kept in part.kept()]
        return [small for small, _ in pairs], np.array([copy for _, copy in pairs])
    if isinstance(part.images, np.ndarray):
        return fit(part.images, shape_of(part.images).within(side)), None
    return [shrink(image, side) for image in part.images], None


def _fitted(images: Array | list[Array], shape: Shape) -> Array:
    return stack(images, shape) if isinstance(images, list) else fit(images, shape)
