"""A private round: one step along the people's clipped gradients, summed under Gaussian noise."""

import secrets
from collections.abc import Iterable

import numpy as np

from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.privacy.budget import noise_multiplier
from nightfleet_core.values import Array, Arrays

_DRAWS = 4  # One draw alone leaves gaps between floats, which can give the sum away.


def noisy_step(
    weights: Arrays, gradients: Iterable[Arrays], people: int, recipe: Recipe, rho: float
) -> Arrays:
    """`gradients` holds one for each person."""
    total = clipped_sum(gradients, weights, recipe.clip_norm)
    spread, rate = noise_multiplier(rho) * recipe.clip_norm, recipe.noisy_rate / recipe.clip_norm
    stepped = {}
    for name, array in weights.items():
        noisy = total[name] + spread * secure_normal(array.size).reshape(array.shape)
        stepped[name] = (array - rate * noisy / people).astype(np.float32)
    return stepped


def clipped_sum(gradients: Iterable[Arrays], like: Arrays, norm: float) -> Arrays:
    total = {name: np.zeros(array.shape) for name, array in like.items()}
    for gradient in gradients:
        parts = {name: gradient[name].astype(np.float64) for name in total}
        length = np.sqrt(sum(np.vdot(part, part) for part in parts.values()))
        if np.isfinite(length):  # or one person's records could show, by spoiling the sum
            for name, part in parts.items():
                total[name] += part * (norm / max(length, norm))
    return total


def secure_normal(size: int) -> Array:
    """From the operating system's randomness, by Box and Muller."""
    bits = np.frombuffer(secrets.token_bytes(16 * _DRAWS * size), np.uint64) >> np.uint64(11)
    radius, angle = (bits.reshape(2, _DRAWS, size) + 1.0) / 2**53
    draws = np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)
    return np.asarray(draws.sum(0) / np.sqrt(_DRAWS))
