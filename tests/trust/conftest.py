import json
import shutil
from itertools import count

import pytest
from click.testing import CliRunner

from coordinator.home.folder import Home
from coordinator.home.settings import new_settings
from coordinator.web.server import serving_http
from edge_agent.uplink.joining import join
from firmware_profiles.profile import find_profile
from nightfleet.cli import nightfleet
from nightfleet.local_fleet import free_ports
from nightfleet_core.protocol.enrolment import Invite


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


@pytest.fixture
def joined(hub, command, tmp_path):
    """Joins a new device over HTTPS, with an invite or under a name. Returns its home."""
    folders = (tmp_path / "devices" / str(number) for number in count())

    def run(invite):
        text = invite if invite.startswith("nf1.") else command("invite", invite)["invite"]
        return join(next(folders), Invite.from_text(text), find_profile("generic"))

    return run


@pytest.fixture
def backed_up(hub, command, tmp_path):
    """Backs up now. The function that it returns loses the home, and restores it in its place."""

    def back_up():
        command("backup", file := tmp_path / "fleet.tar.gz")

        def restore(*options, aside=None):
            hub.folder.rename(aside) if aside else shutil.rmtree(hub.folder)
            return command("restore", file, *options)

        return restore

    return back_up


@pytest.fixture
def listening(hub):
    with serving_http(hub):
        yield
