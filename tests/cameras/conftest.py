import pytest

from export import cache
from export.cache import worker
from tests.cameras.scenes import write_backbone


@pytest.fixture(scope="module", autouse=True)
def compiles_in_this_process(tmp_path_factory):
    """A child would spend most of its time on importing torch and timm."""

    def compile_here(blueprint, seed, entry):
        worker.fill(entry, blueprint, seed)
        return entry.load()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NIGHTFLEET_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(cache, "_compile", compile_here)
        yield


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    write_backbone(folder := tmp_path_factory.mktemp("backbone"))
    return folder
