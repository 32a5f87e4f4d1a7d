"""A command that nightfleet prints can be pasted into a shell, whatever a path or a name holds."""

import ast
import re
import shlex
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from nightfleet.cli import nightfleet

ROOT = Path(__file__).parents[2]

_PROGRAM = (
    r"nightfleet (agent|coordinator|job|release|simulate|inspect|profile|\{\})|pip|chown|useradd"
)
# What stands before a value that is part of a command, or of an option to add to one.
IN_A_COMMAND = re.compile(
    rf"((\b({_PROGRAM})|`(agent|coordinator|job|release))( [\w{{}}=-]+:?)* "
    r"|--home |(--column|--scale|--channel|--start-without) ([\w{}]+=)?)$"
)
# Our own words and numbers, and what was quoted a line before.
HARMLESS = re.compile(
    r"shlex\.(quote|join)\(.*|quoted_\w+|.*_quoted|program|kind|(\w+\.)*role|.*subject|[A-Z_]+"
)


def unquoted_in(source):
    for text in ast.walk(ast.parse(source)):
        before = ""
        for part in text.values if isinstance(text, ast.JoinedStr) else ():
            if isinstance(part, ast.Constant):
                before += part.value
                continue
            value = ast.unparse(part.value)
            if IN_A_COMMAND.search(before) and not (HARMLESS.fullmatch(value) or part.format_spec):
                yield f"{part.lineno}: {value}"
            before += "{}"


def test_no_message_puts_a_bare_value_into_a_command():
    assert list(unquoted_in('f"Run: nightfleet job run {job} --home {shlex.quote(h)}"')) == [
        "1: job"
    ]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    files = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    found = [
        f"{file.relative_to(ROOT)}:{each}"
        for file in files
        if re.search("nightfleet |--|`", source := file.read_text())
        for each in unquoted_in(source)
    ]
    assert not found, "\n".join(["wrap each in shlex.quote:", *found])


@pytest.mark.parametrize("name", ["my fleet", "it's $(here); #1"])
def test_the_command_that_init_prints_leads_to_its_home(tmp_path, name):
    done = CliRunner().invoke(nightfleet, ["coordinator", "init", "--home", str(tmp_path / name)])
    [line] = (each for each in done.stdout.splitlines() if "coordinator run" in each)
    assert shlex.split(line, comments=True)[-2:] == ["--home", str(tmp_path / name)]
