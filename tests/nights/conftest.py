from pathlib import Path

import pytest


@pytest.fixture(autouse=True, scope="module")
def toy_task_is_installed():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[1] / "toy")
        yield
