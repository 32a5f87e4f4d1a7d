"""What `nightfleet model check` finds out about a user's torch module."""

import importlib
import math
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path

import torch

from edge_agent.training.stepping import Stepping
from export.building.declared import check_model
from export.checking.check import finite_example, gradient_error
from export.compiler import compile_model
from export.running.parts import parts_of, training
from export.tracing.faults import explain
from export.units.layers import pruning_of
from export.wrapped import Checked
from firmware_profiles.fitting import fit_step
from firmware_profiles.profile import shipped_profiles
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.optimiser import AdamW, Recipe
from nightfleet_core.models.graphs import GRADIENT, Compiled
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.models.statistics import statistics_in, without_statistics
from nightfleet_core.models.weights import named
from nightfleet_core.seeds import rng_for
from nightfleet_core.storage.blobs import MAX_BLOB_BYTES
from nightfleet_core.values import Arrays, Json

_RATE = 1e-4
_TIMED_SECONDS, _MOST_TIMINGS = 0.3, 50


@dataclass(frozen=True)
class Examined:
    """A module that compiles, with what was measured on one batch."""

    model: Checked
    compiled: Compiled
    batch: int
    gradient_error: float
    step_ms: float
    torch_step_ms: float

    def document(self) -> Json:
        pruning, weights = pruning_of(self.model), list(self.model.parameters())
        return {
            "gradient_error": self.gradient_error,
            "prunable_share": pruning.share,
            "step_ms": self.step_ms,
            "torch_step_ms": self.torch_step_ms,
            "batch": self.batch,
            "weights": sum(each.numel() for each in weights if each.requires_grad),
            "frozen_weights": sum(each.numel() for each in weights if not each.requires_grad),
            "idle": [name.removeprefix("network.") for name in self.compiled.layout.idle],
            "layers": {name: layer.units for name, layer in pruning.layers.items()},
            "left_whole": dict(pruning.left_out),
            "profiles": {
                each.name: asdict(fit_step(self.compiled, self.batch, each))
                for each in shipped_profiles()
            },
        }

    def file(self) -> bytes:
        """A standalone ONNX file of the module in `eval()` mode."""
        weights = self.compiled.frozen | self.compiled.weights
        return assemble(self.compiled.graphs["release"], weights, {})


def examine(name: str, shape: tuple[int, ...], ids: int | None, batch: int) -> Examined:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    try:
        model = build(name, shape, ids)
        return _measure(model, compile_model(model), batch)
    except Exception as error:
        raise Refusal(f'Cannot compile "{name}": {explain(error)}') from error


def build(name: str, shape: tuple[int, ...], ids: int | None) -> Checked:
    model = Checked(_function_called(name)(), shape, ids)
    check_model(model)
    parts = parts_of(model)
    for kind, tensors in (("shared", parts.changing), ("frozen", parts.frozen)):
        if (size := sum(each.nbytes for each in tensors.values())) > MAX_BLOB_BYTES:
            raise Refusal(
                f"its {kind} weights take {size / 2**20:,.0f} MiB, and a fleet carries files of "
                f"up to {MAX_BLOB_BYTES // 2**20} MiB. Use a smaller network."
            )
    return model


def _measure(model: Checked, compiled: Compiled, batch: int) -> Examined:
    """On the module's own weights, and on inputs of a kind that it gives finite results for."""
    engine = OnnxEngine(compiled.graphs, frozen=compiled.frozen.copy)
    arrays, results = finite_example(model, compiled.weights, {"batch": batch}, ["train"])
    error = gradient_error(engine.run("train", compiled.weights, arrays), results["train"])
    ours = _milliseconds(_our_step(compiled, engine, arrays))
    with training(model):
        theirs = _milliseconds(_torchs_step(model, arrays))
    return Examined(model, compiled, batch, error, ours, theirs)


def _function_called(name: str) -> Callable[[], object]:
    """A module of the working folder counts as installed, and so does a path to a file."""
    module, _, function = name.rpartition(":")
    if not module or not function:
        raise Refusal("name it as MODULE:FUNCTION, such as my_model:build.")
    folder = Path.cwd()
    if module.endswith(".py") or "/" in module:
        folder, module = Path(module).resolve().parent, Path(module).stem
    sys.path.insert(0, str(folder))
    try:
        found = reduce(getattr, function.split("."), importlib.import_module(module))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise Refusal(f"there is no module {module}, in {folder} or installed.") from error
    if isinstance(found, torch.nn.Module):
        return lambda: found
    if not callable(found):
        raise Refusal(f"{function} is no function. Name one that returns a torch module.")
    return found


def _our_step(compiled: Compiled, graphs: OnnxEngine, arrays: Arrays) -> Callable[[], None]:
    rng = rng_for("noise") if compiled.layout.draws else None
    engine = Stepping(graphs, rng, statistics_in(compiled.weights))
    optimiser = AdamW(without_statistics(compiled.weights), Recipe(_RATE, 0.01), (), {})

    def step() -> None:
        results = engine.run("train", optimiser.weights | engine.statistics, arrays)
        optimiser.step(named(GRADIENT, results), _RATE)

    return step


def _torchs_step(model: Checked, arrays: Arrays) -> Callable[[], None]:
    batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
    trained = [each for each in model.parameters() if each.requires_grad]
    optimiser = torch.optim.AdamW(trained, _RATE)
    for each in trained:
        each.grad = torch.zeros_like(each)
    optimiser.step()  # which sets up its moments

    def step() -> None:
        optimiser.zero_grad()
        model.loss(model(batch), batch).backward()  # type: ignore[no-untyped-call]
        for each in trained:
            if each.grad is not None and each.grad.is_sparse:
                each.grad = each.grad.to_dense()
        optimiser.step()

    return step


def _milliseconds(step: Callable[[], None]) -> float:
    """The quickest of some steps, in CPU time. Each side has had its first step before."""
    best, total = math.inf, 0.0
    for count in range(_MOST_TIMINGS):
        if count and total > _TIMED_SECONDS:
            break
        started = time.process_time()
        step()
        total += (taken := time.process_time() - started)
        best = min(best, taken)
    return 1000 * best
