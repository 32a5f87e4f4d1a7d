"""The child process that compiles. An order comes on standard input; a fault is its last line."""

import gc
import json
import os
import sys
import threading
from pathlib import Path

from export.cache.entries import CacheEntry
from nightfleet_core.models.graphs import Blueprint


def main() -> int:
    gc.disable()  # it would spend a second searching torch's modules, in a process this brief
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    blueprint = Blueprint.model_validate_json(order["blueprint"])
    try:
        fill(CacheEntry(Path(order["folder"]), order["seed"]), blueprint, order["seed"])
    except Exception as error:
        from export.tracing.faults import explain

        sys.stdout.flush()
        print("\n" + explain(error), flush=True)
        return 1
    return 0


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def fill(entry: CacheEntry, blueprint: Blueprint, seed: int) -> None:
    # Imported late, so that the parent is watched during the seconds that this takes.
    from export.tracing.spared_imports import expect_no_distributed_tensors, without_dynamo

    expect_no_distributed_tensors()
    with without_dynamo():
        _fill(entry, blueprint, seed)


def _fill(entry: CacheEntry, blueprint: Blueprint, seed: int) -> None:
    from export.building.declared import build, frozen_weights, shared_weights
    from export.cache.provenance import built_from_outside_data, digest_of

    if entry.may_be_stale or not entry.has_graphs():
        # Graphs serve every seed, so none may shape them.
        if blueprint.files is None:
            model, is_from_outside = built_from_outside_data(lambda: build(blueprint, seed=0))
        else:  # the fingerprint covers them
            model, is_from_outside = build(blueprint, seed=0), False
        if is_from_outside or entry.may_be_stale:
            entry.note_outside_data(digest_of(model))
        if not entry.has_graphs():
            from export.compiler import compile_model

            entry.save_graphs(compile_model(model))
    model = build(blueprint, seed)
    entry.save_weights(shared_weights(model), frozen_weights(model))


if __name__ == "__main__":
    os._exit(main())  # unloading torch in good order would take another half second
