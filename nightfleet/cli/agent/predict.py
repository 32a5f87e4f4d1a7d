"""`nightfleet agent predict TASK`, whose options are the fields of that task's question."""

import json
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from edge_agent.home.folder import Home
from nightfleet.cli.examples import with_examples
from nightfleet.cli.light_options import agent_options, home_option
from nightfleet.cli.options import given, options_of
from nightfleet.cli.output import show
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_task, installed
from nightfleet_core.task import MAX_FILE_BYTES


class _ByTask(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return installed("task")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        @click.command(cmd_name, help=f"Ask the release for {cmd_name}.")
        @options_of(find_task(cmd_name).question_type)
        @click.option("--job", help="Whose release to ask. Default: that of the task's first job.")
        @agent_options
        def ask(job: str | None, home: Path, as_json: bool, **question: Any) -> None:
            if ctx.get_parameter_source("home") is ParameterSource.COMMANDLINE:
                home = ctx.params["home"]
            field = find_task(cmd_name).question_type.file_field()
            if field and question[field]:
                question[field] = _content_of(Path(question[field]))
            _ask(Home.open(home), cmd_name, job, given(question), as_json)

        return with_examples(ask, "agent", "predict", cmd_name)


@click.group(cls=_ByTask)
@home_option("agent")
def predict(home: Path) -> None:
    """Ask the release that this device serves. It works with no network."""


def _content_of(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise Refusal(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Make it smaller.")
    return content


def _ask(home: Home, task: str, job: str | None, question: dict[str, Any], as_json: bool) -> None:
    from edge_agent.serving.api import ask_running_agent
    from edge_agent.serving.shelf import Shelf, no_fleet

    shelf, activity = Shelf(home), home.activity()
    # Only the running agent has a connection over which to reach the peers.
    if activity is not None and shelf.choose(task, job).exchanges:
        text = ask_running_agent(home, activity.api, task, question | given({"job": job}), as_json)
        show(json.loads(text) if as_json else None, text, as_json)
    else:
        answer = shelf.predict(task, job, question, no_fleet)
        show(answer.model_dump(mode="json"), answer.in_full(), as_json)
