"""A sum of which no part is seen, and that survives drop-outs (Bonawitz et al., 2017).

Each device hides its numbers twice: under pads that cancel in pairs, and under one of its own. It
deals its neighbours shares of both secrets. Of a device whose numbers arrive, they give up the seed
of its own pad; of one that drops out, the key of its pairs. Never both.
"""

import base64
import secrets
from collections.abc import Collection, Mapping, Sequence
from itertools import islice

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from nightfleet_core.errors import Refusal
from nightfleet_core.privacy.floor import FEWEST_IN_A_SUM
from nightfleet_core.protocol.messages import SumKeys
from nightfleet_core.sums import shamir
from nightfleet_core.sums.pads import PairPads, apply_pad, key_for, public_of, shared_with
from nightfleet_core.values import Array

_NONCE = bytes(12)  # each key closes one box


def threshold(holders: int) -> int:
    return holders // 2 + 1


class Party:
    """One device's side of one secure sum.

    It takes each step once, or two answers could be set side by side.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._secrets = [secrets.token_bytes(shamir.SECRET_BYTES) for _ in range(2)]
        self._seed, self._pad_key = _seed_from(self._secrets[0]), _key_from(self._secrets[1])
        self._box_key = X25519PrivateKey.generate()
        self._steps = ["deal", "conceal", "reveal"]
        self._peers: Mapping[str, SumKeys] = {}
        self._shared: dict[str, bytes] = {}  # with each peer, for the boxes of both ways
        self._held: dict[str, bytes] = {}  # of each device, a share of its seed and one of its key
        self.keys = SumKeys(pad=public_of(self._pad_key), box=public_of(self._box_key))

    def deal(self, peers: Mapping[str, SumKeys]) -> dict[str, str]:
        """A box for each peer, which only it can open."""
        self._peers = {name: keys for name, keys in peers.items() if name != self._name}
        holders = sorted({self._name, *peers})
        self._take_step("deal", holders)
        for name, theirs in self._peers.items():
            self._shared[name] = shared_with(self._box_key, theirs.box)
        seeds, keys = (
            shamir.split(secret, len(holders), threshold(len(holders))) for secret in self._secrets
        )
        dealt = {name: seed + key for name, seed, key in zip(holders, seeds, keys, strict=True)}
        self._held = {self._name: dealt.pop(self._name)}
        return {
            name: _as_text(self._lock(name, self.keys).encrypt(_NONCE, shares, None))
            for name, shares in dealt.items()
        }

    def conceal(self, arrays: Sequence[Array], boxes: Mapping[str, str]) -> list[Array]:
        try:
            for name, box in boxes.items():
                lock = self._lock(name, self._peers[name])
                self._held[name] = lock.decrypt(_NONCE, base64.b64decode(box), None)
        except (InvalidTag, KeyError, ValueError) as error:
            raise Refusal("A peer's shares for the secure sum do not open.") from error
        self._take_step("conceal", self._held)
        pairs = PairPads(self._pad_key, [self._peers[name].pad for name in boxes])
        hidden = [each.copy() for each in arrays]
        for index, each in enumerate(hidden):
            apply_pad(np.add, self._seed, each, index)
            pairs.add_to(each, index)
        return hidden

    def reveal(self, summed: Collection[str]) -> dict[str, str]:
        summed = {self._name, *summed} & self._held.keys()
        self._take_step("reveal", summed)
        cut = shamir.SHARE_BYTES
        return {
            name: _as_text(shares[:cut] if name in summed else shares[cut:])
            for name, shares in self._held.items()
        }

    def _lock(self, peer: str, sender: SumKeys) -> ChaCha20Poly1305:
        return ChaCha20Poly1305(key_for(f"box {sender.box}", self._shared[peer]))

    def _take_step(self, step: str, devices: Collection[str]) -> None:
        if self._steps[:1] != [step]:
            raise Refusal("It was asked for a step of the secure sum out of turn.")
        del self._steps[0]
        if len(devices) < max(FEWEST_IN_A_SUM, threshold(len(self._peers) + 1)):
            self._steps = []
            raise Refusal(f"A sum over {len(devices)} devices would not hide its update.")


def uncover(
    totals: Sequence[Array],
    graph: Mapping[str, list[str]],
    keys: Mapping[str, SumKeys],
    summed: Collection[str],
    revealed: Mapping[str, Mapping[str, str]],
) -> bool:
    """Take the pads off `totals`, in place, and say whether the shares were enough.

    `graph` has the neighbours of each device that dealt, and `revealed` each holder's shares.
    """
    for name, near in graph.items():
        partners = [] if name in summed else [keys[peer].pad for peer in near if peer in summed]
        if name not in summed and not partners:
            continue
        if (secret := _secret_of(name, sorted([name, *near]), revealed)) is None:
            return False
        if name in summed:
            for index, total in enumerate(totals):
                apply_pad(np.subtract, _seed_from(secret), total, index)
        else:  # what it would have added, which cancels its partners' pads
            pairs = PairPads(_key_from(secret), partners)
            for index, total in enumerate(totals):
                pairs.add_to(total, index)
    return True


def _secret_of(
    name: str, holders: list[str], revealed: Mapping[str, Mapping[str, str]]
) -> bytes | None:
    shares = (
        (place, base64.b64decode(revealed[holder][name]))
        for place, holder in enumerate(holders, 1)
        if name in revealed.get(holder, ())
    )
    found = dict(islice(shares, needed := threshold(len(holders))))
    return shamir.join(found) if len(found) == needed else None


def _seed_from(secret: bytes) -> bytes:
    return key_for("secure sum", secret)


def _key_from(secret: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_seed_from(secret))


def _as_text(data: bytes) -> str:
    return base64.b64encode(data).decode()
