"""How the baselines group whole updates, given as the rows of a matrix.

Each works from the rows' inner products: the same groups, many times faster than from the rows.
"""

import contextlib

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.cluster.vq import ClusterError, kmeans2
from scipy.spatial.distance import squareform

from nightfleet_core.seeds import Rng
from nightfleet_core.values import Array

_STARTS = 10
_TINY = 1e-12


def by_k_means(rows: Array, number: int, rng: Rng) -> Array:
    return _k_means(_principal_coordinates(rows), number, rng)


def by_ward(rows: Array, number: int, rng: Rng) -> Array:
    if len(rows) < 2:
        return np.zeros(len(rows), int)
    products = rows @ rows.T
    squares = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    tree = linkage(np.sqrt(squareform(squares, checks=False).clip(min=0)), "ward")
    return np.asarray(fcluster(tree, number, "maxclust") - 1)


def by_decomposed_cosines(rows: Array, number: int, rng: Rng) -> Array:
    """k-means on each row's cosines to the top singular vectors, one for each group."""
    coordinates = _principal_coordinates(rows)
    lengths = np.linalg.norm(coordinates, axis=1, keepdims=True)
    return _k_means(coordinates[:, :number] / (lengths + _TINY), number, rng)


def cosines(rows: Array, row: Array) -> Array:
    return np.asarray(rows @ row / (np.linalg.norm(rows, axis=1) * np.linalg.norm(row) + _TINY))


def _principal_coordinates(rows: Array) -> Array:
    """The rows along their singular vectors, largest first, which keeps every distance."""
    squares, directions = np.linalg.eigh((rows @ rows.T).astype(np.float64))
    return np.asarray((directions * np.sqrt(squares.clip(min=0)))[:, ::-1])


def _k_means(points: Array, number: int, rng: Rng) -> Array:
    """The best of several starts by k-means++."""
    number = min(number, len(np.unique(points.round(6), axis=0)))
    best, least = np.zeros(len(points), int), np.inf
    for _ in range(_STARTS):
        with contextlib.suppress(ClusterError):  # a start that leaves a group empty
            centres, groups = kmeans2(points, number, minit="++", missing="raise", rng=rng)
            if (inertia := ((points - centres[groups]) ** 2).sum()) < least:
                best, least = groups, inertia
    return best
