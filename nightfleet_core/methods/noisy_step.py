"""A private round: one step along the people's clipped gradients, summed under Gaussian noise."""

import secrets
from collections.abc import Iterable

import numpy as np

from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.privacy.budget import noise_multiplier
from nightfleet_core.values import Array, Arrays

_DRAWS = 4  # One draw alone leaves gaps between floats, which can give the sum away.
_PEOPLE_PER_NOISE = 20  # with so many for each unit of the noise multiplier, a step is halved


def noisy_step(
    weights: Arrays,
    gradients: Iterable[Arrays],
    people: int,
    recipe: Recipe,
    rho: float,
    progress: float,
) -> Arrays:
    """`gradients` holds one for each person. The steps shrink as the night's `progress` nears 1."""
    total = clipped_sum(gradients, weights, recipe.clip_norm)
    spread = noise_multiplier(rho) * recipe.clip_norm
    share = damping(people, rho) * recipe.rate_at(progress) / recipe.rate
    rate = share * recipe.noisy_rate / recipe.clip_norm
    stepped = {}
    for name, array in weights.items():
        noisy = total[name] + spread * secure_normal(array.size).reshape(array.shape)
        stepped[name] = (array - rate * noisy / people).astype(np.float32)
    return stepped


def damping(people: int, rho: float) -> float:
    """The share of a full step to take. It reads only what is public, so it costs nothing.

    Every device adds the same noise, however few its people. Undamped, the small ones would
    drown what the large ones learn, and a small fleet would end far worse than it began.
    """
    return 1 / (1 + (_PEOPLE_PER_NOISE * noise_multiplier(rho) / people) ** 2)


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
