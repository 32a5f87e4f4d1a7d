"""`nightfleet agent predict TASK`, whose options are the fields of that task's question."""

import json
from functools import partial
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
from nightfleet_core.task import MAX_FILE_BYTES, ROUTE, Question


class _ByTask(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*installed("task"), ROUTE]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name == ROUTE:
            from nightfleet_tasks.routes.questions import RouteQuestion

            kind: type[Question] = RouteQuestion
            about = "Ask which way to go and when, on the network that settings.toml names."
        else:
            kind, about = find_task(cmd_name).question_type, f"Ask the release for {cmd_name}."

        @click.command(cmd_name, help=about)
        @options_of(kind)
        @click.option("--job", help="Whose release to ask. Default: that of the task's first job.")
        @agent_options
        def ask(job: str | None, home: Path, as_json: bool, **question: Any) -> None:
            if ctx.get_parameter_source("home") is ParameterSource.COMMANDLINE:
                home = ctx.params["home"]
            field = kind.file_field()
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
    from edge_agent.serving.routes import with_routes
    from edge_agent.serving.shelf import Shelf, no_fleet

    shelf, activity = Shelf(home), home.activity()
    # Only the running agent has a connection over which to reach the peers.
    if activity is not None and (task == ROUTE or shelf.choose(task, job).exchanges):
        text = ask_running_agent(home, activity.api, task, question | given({"job": job}), as_json)
        show(json.loads(text) if as_json else None, text, as_json)
    else:
        alone = with_routes(home, shelf, partial(shelf.predict, ask_fleet=no_fleet))
        answer = alone(task, job, question)
        show(answer.model_dump(mode="json"), answer.in_full(), as_json)
