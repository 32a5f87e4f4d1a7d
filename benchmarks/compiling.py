"""Seconds to compile each shipped task's default model from an empty cache, beside `import torch`.

Each compile starts a new process, as a first night does. Name tasks to time only those.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from export.cache import compiled
from nightfleet.typical_costs import SHIPPED_TASKS, typical_blueprint

REPEATS = 3
# As the compiler's process does it, with no search for garbage and no orderly end.
IMPORT_TORCH = "import gc, os; gc.disable(); import torch; os._exit(0)"


def seconds_to_import_torch() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", IMPORT_TORCH], check=True)
    return time.perf_counter() - start


def seconds_to_compile(task: str) -> float:
    blueprint = typical_blueprint(task, {})
    with tempfile.TemporaryDirectory() as os.environ["NIGHTFLEET_CACHE"]:
        start = time.perf_counter()
        compiled(blueprint, seed=0)
        return time.perf_counter() - start


def spelled(seconds: tuple[float, ...]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def main() -> None:
    tasks = sys.argv[1:] or SHIPPED_TASKS
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    seconds_to_compile(tasks[0])  # leaves Python's bytecode, and torch's files in memory
    print(f"| task | compiling, median of {REPEATS} (spread) | `import torch` |\n|---|---|---|")
    for task in tasks:
        runs = [(seconds_to_compile(task), seconds_to_import_torch()) for _ in range(REPEATS)]
        compiling, importing = map(spelled, zip(*runs, strict=True))
        print(f"| {task} | {compiling} | {importing} |", flush=True)


if __name__ == "__main__":
    main()
