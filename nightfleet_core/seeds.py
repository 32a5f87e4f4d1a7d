"""Randomness that is the same on every machine and in every order of arrival."""

import hashlib
import json

import numpy as np

Rng = np.random.Generator


def rng_for(*purpose: str | int) -> Rng:
    """A generator that depends on nothing but its purpose, such as a seed, device and round."""
    digest = hashlib.sha256(json.dumps(purpose).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
