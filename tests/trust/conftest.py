import json

import pytest
from click.testing import CliRunner

from coordinator.home import Home
from coordinator.settings import new_settings
from nightfleet.cli import nightfleet
from nightfleet.local_fleet import free_ports


@pytest.fixture
def hub(tmp_path):
    return Home.create(tmp_path / "hub", new_settings(None, None, *free_ports(2), "auto"))


@pytest.fixture
def command(hub):
    """Runs `nightfleet coordinator ...` in this process, which saves a second each time."""

    def run(*words, home=hub.folder, **variables):
        line = ["coordinator", *map(str, words), "--home", str(home), "--json"]
        done = CliRunner(env=variables).invoke(
            nightfleet, line, catch_exceptions=False, auto_envvar_prefix="NIGHTFLEET"
        )
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout)

    return run
