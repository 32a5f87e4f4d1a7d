"""`nightfleet agent`"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from edge_agent.home import Home
from firmware_profiles.profile import find_profile
from nightfleet.cli.options import home_option, json_option, options_of, read_options
from nightfleet.cli.output import show, start_logging
from nightfleet.cli.predict import predict
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Json

home = home_option("agent")


@click.group()
def agent() -> None:
    """Join a fleet, take in records, train by night and predict by day."""


agent.add_command(predict)


@agent.command()
@click.argument("invite")
@home
@click.option("--profile", metavar="NAME_OR_FILE", help="Default: measure this machine.")
@json_option
def join(invite: str, home: Path, profile: str | None, as_json: bool) -> None:
    """Join the fleet that an invite is for."""
    from edge_agent.joining import join
    from firmware_profiles.probe import probe
    from nightfleet.cli.profile import warn_of_misfits
    from nightfleet_core.protocol.enrolment import Invite

    chosen = probe() if profile is None else find_profile(profile)
    identity = join(home, Invite.from_text(invite), chosen).identity
    warn_of_misfits(chosen)
    words = (
        f"Joined as {identity.name}, with the profile {chosen.name}. Next:\n"
        f"  nightfleet agent ingest TASK FILE --home {home}\n"
        f"  nightfleet agent run --home {home}"
    )
    show(identity.model_dump(), words, as_json)


@agent.command()
@home
@click.option(
    "--api-port",
    type=click.IntRange(0, 65535),
    help="Of the local API. Default: 8472 or, if that is taken, any free port.",
)
def run(home: Path, api_port: int | None) -> None:
    """Run the agent and its local API, until Ctrl-C."""
    from edge_agent import service

    start_logging()
    service.run(Home.open(home), api_port)


@agent.command()
@click.argument("task")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@home
@json_option
@options_of(ReadOptions)
def ingest(task: str, files: tuple[Path, ...], home: Path, as_json: bool, **reading: Any) -> None:
    """Import records. All the files go in or none does, and nothing goes in twice."""
    from edge_agent.ingesting import ingest

    results = ingest(Home.open(home), task, files, read_options(reading))
    lines, by_file = [], []
    for file, result in zip(files, results, strict=True):
        lines.append(f"{file} ({result.kind}): {result.added:,} new, {result.known:,} known.")
        lines += (f"  {note}" for note in result.notes)
        by_file.append({"file": file, **asdict(result)})
    document = {"added": sum(result.added for result in results), "files": by_file}
    show(document, "\n".join(lines), as_json)


@agent.command()
@home
@json_option
def status(home: Path, as_json: bool) -> None:
    """Show the connection, the records and the releases."""
    from edge_agent.status import status_of

    found = status_of(Home.open(home))
    show(found, "\n".join(_status_in_words(found)), as_json)


@agent.command()
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Default: report.html in the agent's folder.",
)
@click.option("--job", help="Whose release to show, where a task has several.")
@home
@json_option
def report(out: Path | None, job: str | None, home: Path, as_json: bool) -> None:
    """Draw this device's records and predictions on a page that stays here."""
    from edge_agent.report import write_report

    path = write_report(Home.open(home), out or home / "report.html", job)
    show({"report": path}, str(path), as_json)


def _status_in_words(found: Json) -> list[str]:
    lines = [f"{found['name']}, with the profile {found['profile']}"]
    if not found["running"]:
        lines.append("The agent is stopped. Start it: nightfleet agent run")
    elif found["connected"]:
        lines.append(f"Connected to {found['broker']}, and {found['doing']}. API: {found['api']}")
    else:
        lines.append(
            f"Cannot reach the broker at {found['broker']}; is the coordinator running? "
            f"API: {found['api']}"
        )
    for task, held in found["records"].items():
        counts = ", ".join(f"{count:,} {kind}" for kind, count in held["counts"].items())
        lines.append(f"Records for {task}: {counts}; the newest is of {held['newest']}.")
    if not found["records"]:
        lines.append("No records yet: nightfleet agent ingest TASK FILE")
    for job, served in found["serving"].items():
        lines.append(f"Serves release {served['release']} of {job}: {served['file']}")
    return lines if found["serving"] else [*lines, "No release yet."]
