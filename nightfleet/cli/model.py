"""`nightfleet model`"""

import gc
import math
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nightfleet.cli.light_options import json_option
from nightfleet.cli.output import show, table
from nightfleet_core.errors import Refusal
from nightfleet_core.records.wording import counted
from nightfleet_core.values import Json

if TYPE_CHECKING:
    from nightfleet.model_check import Examined

MOST_NUMBERS, MOST_AXES = 2**24, 5  # in one example
_NAMES_SHOWN = 3


@click.group()
def model() -> None:
    """Try a torch module of your own."""


@model.command()
@click.argument("function", metavar="MODULE:FUNCTION")
@click.option("--input", "shape", required=True, help="One example's shape, such as 3,224,224.")
@click.option(
    "--ids", type=click.IntRange(1, 2**31), help="An example holds whole numbers below this."
)
@click.option(
    "--batch", type=click.IntRange(2, 1024), help="Default: 32 examples, or 8 large ones."
)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="A folder for model.onnx."
)
@json_option
def check(
    function: str, shape: str, ids: int | None, batch: int | None, out: Path | None, as_json: bool
) -> None:
    """Tell whether a module compiles, what can be pruned, and what a step costs.

    FUNCTION takes no arguments, and gives a torch module of one input and one output.
    """
    lengths = _shape_from(shape)
    gc.disable()  # it would spend seconds searching torch's modules
    click.get_current_context().call_on_close(gc.enable)
    from nightfleet.model_check import examine
    from nightfleet_tasks.arrays.training import batch_for

    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    with redirect_stdout(sys.stderr):  # the module may print
        found = examine(function, lengths, ids, batch or batch_for(math.prod(lengths)))
    document = found.document()
    if out is not None:
        (out / "model.onnx").write_bytes(found.file())
        document["model"] = str(out / "model.onnx")
    show(document, _in_words(function, found, document), as_json)


def _shape_from(text: str) -> tuple[int, ...]:
    parts = re.split(r"\s*[,x*]\s*|\s+", text.strip("()[], "))
    if not all(re.fullmatch(r"[0-9]{1,9}", part) and int(part) for part in parts):
        raise Refusal(
            f'--input "{text}" is no shape. Give the lengths of one example, without the batch, '
            "such as 3,224,224."
        )
    lengths = tuple(map(int, parts))
    if len(lengths) > MOST_AXES or math.prod(lengths) > MOST_NUMBERS:
        raise Refusal(
            f"An example has at most {MOST_AXES} axes and {MOST_NUMBERS:,} numbers. "
            "Give --input the shape of one example, without the batch."
        )
    return lengths


def _in_words(name: str, found: "Examined", figures: Json) -> str:
    frozen = f", and {figures['frozen_weights']:,} are frozen" * bool(figures["frozen_weights"])
    lines = [
        f"{name} compiles. {figures['weights']:,} weights train{frozen}.",
        f"Its gradients differ from torch's by {found.gradient_error:.1e} of their length.",
        f"A step of {found.batch} examples takes {found.step_ms:.1f} ms here, and "
        f"{found.torch_step_ms:.1f} ms in torch, on one thread.",
        f"{counted(len(figures['layers']), 'layers')} can be pruned, with "
        f"{figures['prunable_share']:.0%} of the weights."
        if figures["layers"]
        else "No layer can be pruned, so every device trains all of it.",
    ]
    by_reason: dict[str, list[str]] = {}
    for layer, why in figures["left_whole"].items():
        by_reason.setdefault(why, []).append(layer)
    lines += [f"  Left whole, {_some(names)}: {why}" for why, names in by_reason.items()]
    if idle := figures["idle"]:
        lines.append(
            f"No gradient reaches {_some(idle)}, so training leaves that alone. "
            "With `requires_grad` off it would travel only once."
        )
    header = ("profile", "step, ms", "memory, MB", "answer, ms", "ratio", "bound by")
    rows = [_row(profile, fit) for profile, fit in figures["profiles"].items()]
    lines += [
        "",
        "Estimates for the whole model, and the smallest ratio that fits:",
        table(header, rows),
    ]
    if "model" in figures:
        lines.append(f"\nThe module in eval() mode: {figures['model']}")
    return "\n".join(lines)


def _row(profile: str, fit: Json) -> list[object]:
    costs = (f"{fit[key]:,.{int(fit[key] < 10)}f}" for key in ("step_ms", "memory_mb", "answer_ms"))
    ratio = "none fits" if fit["ratio"] is None else f"{fit['ratio']:g}"
    return [profile, *costs, ratio, fit["limit"]]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
    return ", ".join(f"`{name}`" for name in names[:_NAMES_SHOWN]) + more
