"""Installs a user's packages for a test and for the programs that it starts."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest


@contextmanager
def installed_in(site, *packages):
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation")
    subprocess.run([*pip, "--target", site, *packages], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        patch.syspath_prepend(site)
        yield
