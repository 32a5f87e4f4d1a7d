"""The child process that compiles. An order comes on standard input; a fault is its last line."""

import gc
import json
import os
import sys
import threading
import traceback
from pathlib import Path

from export.entries import CacheEntry
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Blueprint


def main() -> int:
    gc.disable()  # it would spend a second searching torch's modules, in a process this brief
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    blueprint = Blueprint.model_validate_json(order["blueprint"])
    try:
        _fill(CacheEntry(Path(order["folder"]), order["seed"]), blueprint, order["seed"])
    except Exception as error:
        sys.stdout.flush()
        print("\n" + " ".join(_explain(error, blueprint).split()), flush=True)
        return 1
    return 0


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _fill(entry: CacheEntry, blueprint: Blueprint, seed: int) -> None:
    # Imported late, so that the parent is watched during the seconds that this takes.
    from export.declared import build, layout_of, shared_weights

    if not entry.has_graphs():
        from export.compiler import compile_graphs

        model = build(blueprint, seed=0)  # graphs serve every seed, so none may shape them
        entry.save_graphs(layout_of(model), compile_graphs(model))
    entry.save_weights(shared_weights(build(blueprint, seed)))


def _explain(error: Exception, blueprint: Blueprint) -> str:
    if isinstance(error, Refusal):
        return str(error)
    cause = f"{type(error).__name__}: {error}".partition("\n")[0]
    notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
    module = sys.modules.get(blueprint.builder.partition(":")[0])
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename == getattr(module, "__file__", None):
            return f"{cause} (line {frame.lineno} of {frame.filename}: {frame.line}){notes}"
    return cause + notes


if __name__ == "__main__":
    os._exit(main())  # unloading torch in good order would take another half second
