"""`nightfleet agent status`"""

from pathlib import Path
from typing import Any

import click

from edge_agent.home.status_note import noted_status
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import show
from nightfleet_core.records.wording import counted

_ALARMS_SHOWN = 5


@click.command()
@agent_options
def status(home: Path, as_json: bool) -> None:
    """Show the connection, the records and the releases."""
    if (found := noted_status(home)) is None:
        from edge_agent.health.status import status_of
        from edge_agent.home.folder import Home

        found = status_of(Home.open(home))
    show(found, "\n".join(_status_in_words(found)), as_json)


def _status_in_words(found: dict[str, Any]) -> list[str]:
    lines = [f"{found['name']}, with the profile {found['profile']}"]
    if not found["running"]:
        lines.append("The agent is stopped. Start it: nightfleet agent run")
    elif found["connected"]:
        lines.append(f"Connected to {found['broker']}, and {found['doing']}. API: {found['api']}")
    elif any(each.startswith("The coordinator ") for each in found["notices"]):  # so it answered
        lines.append(f"Not connected to {found['broker']}. API: {found['api']}")
    else:
        lines.append(
            f"Cannot reach the broker at {found['broker']}; is the coordinator running? "
            f"API: {found['api']}"
        )
    lines += found["notices"]
    alarms = found.get("alarms", [])
    lines += (f"Alarm for {each['subject']}: {each['text']}" for each in alarms[:_ALARMS_SHOWN])
    if alarms[_ALARMS_SHOWN:]:
        lines.append(f"For all {len(alarms):,} open alarms: nightfleet agent alarms")
    for task, held in found["records"].items():
        counts = ", ".join(counted(count, kind) for kind, count in held["counts"].items())
        lines.append(f"Records for {task}: {counts}; the newest is of {held['newest']}.")
        lines += (f"  {why}" for why in found.get("set_aside", {}).get(task, {}).get("why", ()))
    if not found["records"]:
        lines.append("No records yet: nightfleet agent ingest TASK FILE")
    for job, served in found["serving"].items():
        lines.append(f"Serves release {served['release']} of {job}: {served['file']}")
        lines += [f"  {served['in_words']}"] if "in_words" in served else []
    return lines if found["serving"] else [*lines, "No release yet."]
