"""A simulation that names a method reports that method, and not what each device prefers."""

import pytest
from click.testing import CliRunner

import nightfleet
from nightfleet.cli.demo import demo
from nightfleet.cli.simulate import simulate
from nightfleet.experiment import Experiment
from nightfleet_core.errors import Refusal


@pytest.fixture
def fleet_only(monkeypatch):
    """Of the job and of a rival's, as they stand when the records would be read."""
    found = set()

    def stop(experiment, *_):
        found.update(its.fleet_only for its in (experiment.job, experiment._job_of("local")))
        raise Refusal("Far enough.")

    monkeypatch.setattr(Experiment, "read", stop)
    return found


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        (simulate, "--method fedavg", True),
        (simulate, "--compare local", True),
        (simulate, "--fleet-only", True),
        (simulate, "--method fedavg --no-fleet-only", False),
        (simulate, "--compare none", False),
        (simulate, "", False),
        (demo, "--method fedavg", False),
    ],
)
def test_on_the_command_line(fleet_only, tmp_path, command, options, expected):
    CliRunner().invoke(command, ["vision", "--data", "x", "--out", str(tmp_path), *options.split()])
    assert fleet_only == {expected}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "fedavg"}, True),
        ({"compare": ["local"]}, True),
        ({"method": "fedavg", "fleet_only": False}, False),
        ({"compare": []}, False),
        ({}, False),
    ],
)
def test_in_python(fleet_only, options, expected):
    with pytest.raises(Refusal, match="Far enough"):
        nightfleet.simulate("vision", "x", **options)
    assert fleet_only == {expected}
