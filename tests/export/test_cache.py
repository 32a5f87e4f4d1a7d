import os
import shutil
import signal
import subprocess
import sys
from importlib import invalidate_caches, metadata

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file
from safetensors.torch import load_file

from export.building.declared import build, shared_weights
from export.cache import compiled
from export.cache.fingerprint import fingerprint
from export.cache.provenance import built_from_outside_data
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Blueprint
from tests.export.models import Line

LINE = Blueprint(builder="tests.export.models:Line", arguments={"width": 5})

# Says whether it started a compiler, and whether it came to hold torch.
CALLER = """
import sys
from export.cache import compiled
from nightfleet_core.models.graphs import Blueprint
started = []
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and started.append(1))
compiled(Blueprint.model_validate_json(sys.argv[1]), 1)
print(len(started), "torch" in sys.modules)
"""

LOADS = """
from safetensors.torch import load_file
from tests.export.models import Line
def make():
    state = load_file({file!r})
    model = Line(len(state["slope"]))
    model.load_state_dict(state, strict=False)
    return model
"""

# Compiles a plain model, and then one whose constant makes torch ask for its own compiler.
SPARING = """
import gc, os, sys, tempfile
from pathlib import Path
from export.cache.worker import Blueprint, CacheEntry, fill
gc.disable()
for builder in ("tests.export.models:Pool", "homemade.model:make"):
    with tempfile.TemporaryDirectory() as folder:
        fill(CacheEntry(Path(folder), 0), Blueprint(builder=builder, arguments={}), 0)
    print(*(f"torch.{part}" in sys.modules for part in ("_dynamo", "distributed.tensor")))
import torch
print(torch._dynamo.config is sys.modules["torch._dynamo.config"], flush=True)
os._exit(0)
"""

WITH_CONSTANT = """
import torch
from tests.export.models import Formula
def make():
    return Formula(lambda x: x[:, 1:] * torch.tensor([1.0, 2, 3, 4, 5, 6]))
"""


def start_caller(blueprint, folder):
    return subprocess.Popen(
        [sys.executable, "-c", CALLER, blueprint.model_dump_json()],
        env=os.environ | {"NIGHTFLEET_CACHE": str(folder), "PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    callers = [start_caller(LINE, folder) for _ in range(3)]
    return folder, sorted(caller.communicate()[0].strip() for caller in callers)


@pytest.fixture
def warm(race, tmp_path, monkeypatch):
    """The entry of a cache that holds LINE for seed 1."""
    folder = shutil.copytree(race[0], tmp_path / "cache")
    monkeypatch.setenv("NIGHTFLEET_CACHE", str(folder))
    return folder / "graphs" / fingerprint(LINE)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes modules into the package `homemade`, and gives the blueprint of its `model`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NIGHTFLEET_CACHE", str(tmp_path / "cache"))
    (tmp_path / "homemade").mkdir()

    def write(**sources):
        for name, source in sources.items():
            (tmp_path / "homemade" / f"{name}.py").write_text(source)
        invalidate_caches()
        return Blueprint(builder="homemade.model:make", arguments={})

    return write


def test_callers_at_once_compile_once_and_none_holds_torch(race):
    assert race[1] == ["0 False", "0 False", "1 False"]


def test_torch_loads_its_own_compiler_only_for_a_model_that_needs_it(package):
    package(model=WITH_CONSTANT)
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    said = subprocess.check_output(
        [sys.executable, "-c", SPARING], env=os.environ | paths, text=True
    )
    assert said.splitlines() == ["False False", "True True", "True"]


def test_a_new_seed_gets_its_own_weights_and_the_same_graphs(warm):
    written = (warm / "graphs").stat().st_mtime_ns
    first, second = compiled(LINE, 1), compiled(LINE, 2)

    assert (warm / "graphs").stat().st_mtime_ns == written
    assert first.layout.inputs["x"].shape == ("batch", 5)
    assert first.weights["slope"].tolist() != second.weights["slope"].tolist()
    for name, weight in shared_weights(build(LINE, 2)).items():
        assert_array_equal(second.weights[name], weight, strict=True)


def test_a_damaged_entry_is_rebuilt_to_the_same_bytes(warm):
    whole = {name: (warm / name).read_bytes() for name in ("graphs", "weights-1")}
    (warm / "graphs").write_bytes(whole["graphs"].replace(b"Gemm", b"Gamm"))
    (warm / "weights-1").write_bytes(whole["weights-1"][:-1])

    compiled(LINE, 1)

    assert {name: (warm / name).read_bytes() for name in whole} == whole


@pytest.mark.slow
def test_a_model_compiles_where_no_cache_can_be_kept(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NIGHTFLEET_CACHE", str(tmp_path / "file"))
    assert compiled(LINE, 1).weights["slope"].shape == (5,)


def test_the_key_follows_the_arguments_and_the_modules_that_the_model_imports(package):
    package(__init__="raise SystemExit", layers="from homemade.sizes import N", sizes="N = 1")
    blueprint = package(model="from . import layers", unrelated="")
    key = fingerprint(blueprint)

    assert fingerprint(package(unrelated="N = 2")) == key
    assert fingerprint(blueprint.model_copy(update={"arguments": {"n": 1}})) != key
    assert fingerprint(package(sizes="N = 2")) != key


@pytest.mark.slow
def test_a_builder_that_loads_a_checkpoint_follows_the_file(package, tmp_path):
    blueprint = package(model=LOADS.format(file=str(file := tmp_path / "start.safetensors")))
    for slope, width in ((1, 3), (2, 3), (3, 4)):
        save_file({"slope": np.full(width, slope, np.float32)}, file)
        model = compiled(blueprint, 0)
        assert model.weights["slope"].tolist() == [slope] * width
        assert model.layout.inputs["x"].shape == ("batch", width)


@pytest.mark.parametrize(
    ("load", "is_outside"),
    [
        (lambda folder: torch.tensor([1.0, 2, 3]) * torch.randn(3), False),
        (lambda folder: load_file(folder / "a.safetensors")["slope"], True),
        (lambda folder: torch.load(folder / "a.pt"), True),
        (lambda folder: torch.tensor(np.load(folder / "a.npy")), True),
        (lambda folder: torch.ones(3) * float((folder / "a.txt").read_text()), True),
    ],
)
def test_a_builder_that_reads_data_is_noticed(tmp_path, load, is_outside):
    save_file({"slope": np.ones(3, np.float32)}, tmp_path / "a.safetensors")
    torch.save(torch.ones(3), tmp_path / "a.pt")
    np.save(tmp_path / "a.npy", np.ones(3, np.float32))
    (tmp_path / "a.txt").write_text("2")

    def make():
        model = Line()
        model.slope.data = load(tmp_path)
        return model

    assert built_from_outside_data(make)[1] == is_outside


def test_a_fault_in_the_model_is_told_with_its_line(package):
    blueprint = package(model="def make():\n    print('noise', end='')\n    return 1 / 0\n")
    with pytest.raises(Refusal, match=r'make": ZeroDivisionError: .* at line 3 of .*model.py'):
        compiled(blueprint, 0)


@pytest.mark.parametrize(
    ("builder", "cause"), [("tests.export.absent:Line", "no module"), ("Line", "must read")]
)
def test_a_builder_that_is_not_there_is_refused(builder, cause):
    with pytest.raises(Refusal, match=cause):
        compiled(Blueprint(builder=builder, arguments={}), 0)


def test_without_torch_the_refusal_names_the_extra(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", absent)
    with pytest.raises(Refusal, match=r'pip install "\.\[coordinator\]"'):
        compiled(LINE, 0)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_compiler_ends_with_its_caller(package, tmp_path, ending):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    stuck = f"import time\npipe = open({str(pipe)!r}, 'w')\ntime.sleep(1000)"
    with start_caller(package(model=stuck), tmp_path / "cache") as caller, pipe.open() as held:
        caller.send_signal(ending)
        assert held.read() == ""  # returns only once the compiler is gone
