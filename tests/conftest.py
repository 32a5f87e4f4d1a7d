import os
import signal
from pathlib import Path

import pytest

# A shell starts background jobs deaf to Ctrl-C, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which may not be redistributed."""
    folder = os.environ.get("NIGHTFLEET_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set NIGHTFLEET_DATA to the folder of real data sets")
    return Path(folder)
