"""Finds the groups among signatures, and how many there are."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from nightfleet_core.methods.mscfl.separation import NOISES_APART, Cut
from nightfleet_core.methods.mscfl.signature import Signature
from nightfleet_core.seeds import Rng
from nightfleet_core.values import Array

SAMPLE = 1000  # the tree needs every pair, so a larger fleet groups so many and places the rest
_PLACED_AT_ONCE = 256


@dataclass(frozen=True)
class Signatures:
    """The signatures of several devices, one in each row."""

    bits: Array
    noise: Array

    @classmethod
    def of(cls, signatures: Iterable[Signature]) -> "Signatures":
        each = list(signatures)
        return cls(np.stack([one.bits for one in each]), np.array([one.noise for one in each]))

    def __len__(self) -> int:
        return len(self.noise)

    def __getitem__(self, rows: Array) -> "Signatures":
        return Signatures(self.bits[rows], self.noise[rows])


def find_groups(signatures: Signatures, most: int, rng: Rng) -> Array:
    """Cut a Ward tree into `most` groups, then join groups until every two are apart."""
    if len(signatures) > SAMPLE:
        sample = signatures[rng.permutation(len(signatures))[:SAMPLE]]
        return nearest_groups(signatures, sample, find_groups(sample, most, rng))
    if len(signatures) == 1:
        return np.zeros(1, int)
    between = distances(signatures.bits)
    tree = linkage(np.sqrt(squareform(between, checks=False)), "ward")
    cut = Cut(between, signatures.noise, fcluster(tree, most, "maxclust"))
    while (pair := cut.closest_not_apart()) is not None:
        cut = cut.joining(*pair).settled()
    return cut.groups


def nearest_groups(signatures: Signatures, grouped: Signatures, groups: Array) -> Array:
    """For each signature, the group whose centre is nearest."""
    numbers = np.unique(groups)
    centres = np.stack([_centre(grouped.bits[groups == number]) for number in numbers])
    nearest = [
        ((centres**2).sum(1) - 2 * flags @ centres.T).argmin(1) for flags in _flags(signatures.bits)
    ]
    return np.asarray(numbers[np.concatenate(nearest)])


def has_moved(before: Signature, now: Signature) -> bool:
    distance = np.bitwise_count(before.bits ^ now.bits).mean() / 8
    return bool(distance > NOISES_APART * math.hypot(before.noise, now.noise) / math.sqrt(2))


def distances(bits: Array) -> Array:
    """The share of bits in which each two signatures differ."""
    words = np.pad(bits, [(0, 0), (0, -bits.shape[1] % 8)]).view(np.uint64)
    differing = np.zeros((len(words), len(words)), np.float32)
    ones = np.ones(words.shape[1], np.float32)  # a product with them is quicker than a sum
    for gap in range(1, len(words)):
        np.fill_diagonal(differing[gap:], np.bitwise_count(words[gap:] ^ words[:-gap]) @ ones)
    return np.asarray((differing + differing.T) / (8 * bits.shape[1]))


def _centre(bits: Array) -> Array:
    return np.asarray(sum(flags.sum(0) for flags in _flags(bits)) / len(bits))


def _flags(bits: Array) -> Iterator[Array]:
    """A float for each bit takes 32 times the memory, so only a few rows at a time."""
    for start in range(0, len(bits), _PLACED_AT_ONCE):
        yield np.unpackbits(bits[start : start + _PLACED_AT_ONCE], axis=1).astype(np.float32)
