"""Reads the checkpoint that a job starts from, of which the coordinator keeps its own copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, deserialize

from coordinator.records import Job, Start
from export.cache import compiled
from nightfleet_core.errors import Refusal
from nightfleet_core.models.state_dict import started_from
from nightfleet_core.models.weights import pack, unpack
from nightfleet_core.plugins import make_task
from nightfleet_core.storage.blobs import MAX_BLOB_BYTES, Blob, Blobs
from nightfleet_core.terms import UNDATED, Terms
from nightfleet_core.values import Array, Json
from nightfleet_core.workdays import look_up_calendar

_FLOATS = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
_WHOLE = {"BOOL": "?", "U8": "u1", "I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8"}
_PICKLES = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_HOW = 'safetensors.torch.save_model(module, "start.safetensors")'


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in float32, and what a job says of it."""

    start: Start
    data: bytes

    @classmethod
    def read(cls, file: Path | None, without: Sequence[str] = ()) -> "Checkpoint | None":
        if file is None:
            if without:
                raise Refusal("--start-without leaves out part of a checkpoint. Add --start-from.")
            return None
        arrays = {name: _array(file, name, **each) for name, each in _tensors_in(file)}
        _check_size(file, len(data := pack(arrays)))
        parts = tuple(sorted({part.strip().rstrip(".") for part in without}))
        return cls(Start(file=file.name, weights=Blob.of(data), without=parts), data)

    def check_against(self, job: Job) -> bool:
        """Refuse one that does not fit. False if the model is known only once devices are asked."""
        task = make_task(job.task, job.settings)
        if not task.has_fixed_model:
            return False
        terms = Terms(seed=job.seed, calendar=look_up_calendar(None, UNDATED, UNDATED))
        try:
            blueprint = task.blueprint(terms)
        except (LookupError, ValueError):  # a user's subclass reads its terms after all
            return False
        model = compiled(blueprint, job.seed)
        started_from(model, unpack(self.data), self.start.without, self.start.file)
        return True

    def keep_in(self, blobs: Blobs) -> None:
        blobs.flush([blobs.put(self.data)])


def _tensors_in(file: Path) -> list[tuple[str, Json]]:
    if not file.is_file():
        what = "a folder or a device" if file.exists() else "not there"
        raise Refusal(f"{file} is {what}. Give a safetensors file, such as from {_HOW}.")
    try:
        _check_size(file, file.stat().st_size)
        data = file.read_bytes()
    except OSError as error:
        raise Refusal(f"Cannot read {file}: {error.strerror}.") from error
    try:
        tensors: list[tuple[str, Json]] = deserialize(data)  # type: ignore[no-untyped-call]
    except SafetensorError as error:
        if data.startswith(_PICKLES) and data[8:9] != b"{":
            raise Refusal(
                f"{file} is a pickle or an archive, as from torch.save. Opening one can run code, "
                f"so nightfleet does not. Load it where you trust it, and save it by {_HOW}."
            ) from error
        raise Refusal(
            f"{file} is not a whole safetensors file ({error}). "
            f"Fetch it again, or make it by {_HOW}."
        ) from error
    if not tensors:
        raise Refusal(f"{file} holds no weights. Make it by {_HOW}.")
    return tensors


def _check_size(file: Path, size: int) -> None:
    if size > MAX_BLOB_BYTES:
        raise Refusal(
            f"{file} takes {size / 2**20:,.0f} MiB or more, and a model may take "
            f"{MAX_BLOB_BYTES // 2**20} MiB in float32. Give a smaller one."
        )


def _array(file: Path, name: str, dtype: str, shape: list[int], data: bytes) -> Array:
    if dtype == "BF16":  # which NumPy lacks: it is the upper half of a float32
        bits: Array = np.frombuffer(data, "<u2").astype("<u4") << 16
        return bits.view("<f4").reshape(shape)
    if dtype in _WHOLE:
        return np.frombuffer(data, _WHOLE[dtype]).reshape(shape)
    if dtype not in _FLOATS:
        raise Refusal(
            f"{name} in {file} is {dtype}. Call .float() on the module, and save it again."
        )
    with np.errstate(over="ignore"):  # what overflows is refused by name, as not finite
        return np.frombuffer(data, _FLOATS[dtype]).astype(np.float32).reshape(shape)
