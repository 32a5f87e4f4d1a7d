"""The package that `task new` writes."""

import keyword
import re
from pathlib import Path

from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import installed

_PROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{name}-task"
version = "1"

[project.entry-points."nightfleet.tasks"]
{name} = "{name}_task.task:{title}"
"""

_TASK = '''\
"""What is learned. Devices import this file, so it must not import torch."""

from nightfleet_tasks.table.task import TableTask


class {title}(TableTask):
    name = "{name}"
    version = 1  # raise it with any change here, so that older devices sit out and say why

    features = ("temperature", "humidity")  # your table's columns of numbers
    target = "state"  # the column to predict
    classes = ("off", "on")  # what it may be; delete this line if it is a number

    network = "{name}_task.network:build"
'''

_NETWORK = '''\
"""The torch model. Only the coordinator imports this file."""

from torch import nn


def build(inputs: int, outputs: int) -> nn.Module:
    """Any torch module. Its hidden layers are pruned on the devices that need it."""
    return nn.Sequential(
        nn.Linear(inputs, 32),
        nn.ReLU(),
        nn.Linear(32, 32),
        nn.ReLU(),
        nn.Linear(32, outputs),
    )
'''


def write_template(name: str, folder: Path) -> None:
    if not re.fullmatch("[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or keyword.iskeyword(name.title()):
        raise Refusal(f'"{name}" cannot name a task. Use lower-case letters, digits and _.')
    if name in installed("task"):
        raise Refusal(f"A task called {name} is installed already. Choose another name.")
    if folder.exists() and any(folder.iterdir()):
        raise Refusal(f"{folder} is not empty, and it is unchanged. Give another --out.")
    (package := folder / f"{name}_task").mkdir(parents=True)
    files = {
        folder / "pyproject.toml": _PROJECT,
        package / "__init__.py": "",
        package / "task.py": _TASK,
        package / "network.py": _NETWORK,
    }
    for path, text in files.items():
        path.write_text(text.format(name=name, title=name.title().replace("_", "")))
