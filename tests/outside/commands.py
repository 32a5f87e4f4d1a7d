"""Commands in this process, which saves a second each."""

from click.testing import CliRunner

from nightfleet.cli import nightfleet


def here(*words, piped=None, **variables):
    """Its output. A refusal is raised."""
    done = CliRunner(env=variables).invoke(
        nightfleet, list(map(str, words)), input=piped, catch_exceptions=False
    )
    assert done.exit_code == 0, done.stderr
    return done.stdout
