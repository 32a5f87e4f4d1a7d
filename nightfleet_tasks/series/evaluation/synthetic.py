"""Made-up pumps, for `demo` and for tests."""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from nightfleet_core.seeds import Rng, rng_for
from nightfleet_core.values import Array, Arrays

DEVICES, PUMPS, ROWS = 4, 2, 1500
SENSORS = ("flow", "pressure", "current", "vibration", "temperature")

_START, _STEP = datetime(2025, 3, 3, 6), timedelta(seconds=10)
_FAULT_ROWS = 60


def write_pumps(path: Path, seed: int) -> Path:
    """Each pump's last fifth has two faults. `state` and `power` can serve as targets."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["device", "machine", "time", *SENSORS, "power", "state", "anomaly"])
        for number in range(DEVICES * PUMPS):
            rng = rng_for(seed, "pump", number)
            names = f"site-{number // PUMPS + 1}", f"pump-{number % PUMPS + 1}"
            columns = pump(rng, first_fault=number)
            for row, cells in enumerate(zip(*columns.values(), strict=True)):
                pause = timedelta(hours=2) * (row >= ROWS // 2)
                cells = tuple("" if cell != cell else cell for cell in cells)
                writer.writerow([*names, _START + row * _STEP + pause, *cells])
    return path


def pump(rng: Rng, first_fault: int) -> Arrays:
    """Pumps follow one law, each at a level and on a scale of its own."""
    steps = np.arange(ROWS)
    is_high = np.repeat(rng.permutation(ROWS // 60) % 2, 60) > 0
    load = _lagged(is_high * 2.0 - 1, 0.7) + 0.5 * np.sin(steps / 6 + rng.uniform(0, 6))
    signals = {
        "flow": load,
        "pressure": -0.8 * load,
        "current": load + 0.2 * load**2,
        "vibration": 0.4 * np.sin(steps * np.where(is_high, 1.1, 0.5)),
        "temperature": 0.4 * _lagged(load, 0.95) + steps / ROWS,
        "power": np.roll(load, 2) + 0.3 * load**2,
    }
    noisy = {name: its + rng.normal(0, 0.08, ROWS) for name, its in signals.items()}
    is_faulty = np.zeros(ROWS, int)
    for kind, start in enumerate((ROWS - 250, ROWS - 110), first_fault):
        is_faulty[rows := slice(start, start + _FAULT_ROWS)] = 1
        if kind % 4 == 0:  # a leak
            noisy["pressure"][rows] -= 0.7
        elif kind % 4 == 1:  # a worn bearing
            noisy["vibration"][rows] += rng.normal(0, 0.6, _FAULT_ROWS)
        elif kind % 4 == 2:  # a stuck sensor
            noisy["flow"][rows] = noisy["flow"][start]
        else:  # a motor that drags
            noisy["current"][rows] += np.linspace(0.3, 1.5, _FAULT_ROWS)
    columns = {}
    for name, values in noisy.items():
        scaled = (rng.uniform(20, 80) + rng.uniform(1, 4) * values).round(3)
        columns[name] = np.where(rng.random(ROWS) < 0.005, np.nan, scaled)
    return columns | {"state": np.where(is_high, "high", "low"), "anomaly": is_faulty}


def _lagged(values: Array, inertia: float) -> Array:
    return np.convolve(values, (1 - inertia) * inertia ** np.arange(100))[: len(values)]
