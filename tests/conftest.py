import gc
import os
import signal
from pathlib import Path

import pytest

# A shell starts background jobs deaf to Ctrl-C, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Read when NumPy and torch load. Beside other workers, their threads would only wait for a core.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

# These folders have the longest files. One that started last would leave the other workers idle.
_FIRST = ("fleet", "outside", "dashboard", "trust", "own_task", "operating", "vision", "nights")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {folder: place for place, folder in enumerate(_FIRST)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spares the garbage collector torch's modules, which it would search again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def models_compile_in_forks():
    from tests.forking import compile_in_a_fork

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("export.cache._compile", compile_in_a_fork)
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which may not be redistributed."""
    folder = os.environ.get("NIGHTFLEET_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set NIGHTFLEET_DATA to the folder of real data sets")
    return Path(folder)
