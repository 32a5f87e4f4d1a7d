"""Whether a tile is sound, loose or cracked, from a knock on it. Devices import this: no torch."""

import struct

import numpy as np

from nightfleet import ArrayTask, Port

STATES = ("sound", "loose", "cracked")
KNOCK = struct.Struct("<b64h")  # after "KNOK": each knock's state, or -1, and its 64 samples


class Knocks(ArrayTask):
    name = "knocks"
    inputs = {"wave": Port(shape=("batch", 64), meaning="the samples, from -1 to 1")}
    targets = {"state": Port(shape=("batch", 3), meaning="the probability of each state")}
    model = "knocks_task.model:KnockModel"

    @classmethod
    def read_examples(cls, file):
        if file.read(4) != b"KNOK":
            raise ValueError("it does not start with KNOK")
        for state, *samples in KNOCK.iter_unpack(file.read()):
            wave = {"wave": np.array(samples) / 32768}
            yield wave if state < 0 else wave | {"state": np.eye(3)[state]}

    def measure(self, batch, outputs):
        truth, said = batch["state"], outputs["state"]
        loss = -(truth * np.log(said + 1e-6)).sum(1)
        return {"loss": loss, "accuracy": said.argmax(1) == truth.argmax(1)}

    def describe(self, outputs):  # optional
        return STATES[outputs["state"].argmax()]

    def synthetic_file(self, rng):  # optional
        time, knocks = np.arange(64), [b"KNOK"]
        for state in rng.integers(3, size=1200):
            pitch = rng.normal((0.9, 0.5, 1.4)[state], 0.08)
            wave = np.sin(pitch * time) * np.exp(-time / 30) + rng.normal(0, 0.2, 64)
            knocks.append(KNOCK.pack(state, *(wave * 12000).astype(int)))
        return b"".join(knocks)
