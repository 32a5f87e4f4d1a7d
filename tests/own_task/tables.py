"""Two small table tasks, and synthetic files for them."""

import numpy as np

from nightfleet_tasks.table.task import TableSettings, TableTask

HEADER = "time,flow,head,power (kW)"


class Pumps(TableTask):
    name = "pumps"
    features = ("flow", "head")
    target = "power"


class Logged(Pumps):
    """For an entry point, whose name must not be that of the example."""

    name = "logged"


class Tangled(Pumps):
    name = "tangled"
    network = "tests.own_task.tangled:build"


class Faults(TableTask):
    name = "faults"
    features = ("flow", "head")
    target = "state"
    classes = ("sound", "broken")


PUMPS = Pumps(TableSettings())


def readings(count=100, seed=0, start=0):
    numbers = np.random.default_rng(seed).uniform((20, 10, 2), (120, 60, 20), (count, 3)).round(2)
    hours = np.datetime64("2024-03-01T00:00") + 60 * np.arange(start, start + count)
    return [[str(hour), *row] for hour, row in zip(hours, numbers.tolist(), strict=True)]


def csv(folder, rows, header=HEADER):
    path = folder / f"{len(list(folder.iterdir()))}.csv"
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def powers(device):
    return sorted(device.task.load(device.db).targets.tolist())


def powers_of(rows):
    return sorted(row[-1] for row in rows)
