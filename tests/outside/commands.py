"""Our commands in this process, which saves a second each, and the programs of others."""

import shutil

import pytest
from click.testing import CliRunner

from nightfleet.cli import nightfleet


def here(*words, piped=None, **variables):
    """Its output. A refusal is raised."""
    done = CliRunner(env=variables).invoke(
        nightfleet, list(map(str, words)), input=piped, catch_exceptions=False
    )
    assert done.exit_code == 0, done.stderr
    return done.stdout


def installed(program):
    """Its path. Without it, the test is skipped."""
    found = shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")
    return found or pytest.skip(f"{program} is not installed")
