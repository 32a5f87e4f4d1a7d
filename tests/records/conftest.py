import json

import pytest
from click.testing import CliRunner

from nightfleet.cli import nightfleet
from tests.records.homes import new_home


@pytest.fixture
def home(tmp_path):
    return new_home(tmp_path / "home")


@pytest.fixture
def agent(home):
    """Runs `nightfleet agent ... --json` on the home. A refusal is raised."""

    def run(*arguments, typed=None):
        line = ["agent", *map(str, arguments), "--home", str(home.folder), "--json"]
        done = CliRunner().invoke(nightfleet, line, typed, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        run.said = done.stderr
        return json.loads(done.stdout)

    return run
