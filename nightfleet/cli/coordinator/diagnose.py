"""`nightfleet coordinator diagnose`"""

from pathlib import Path

import click

from coordinator.home import audit
from coordinator.home.folder import Home
from coordinator.jobs.waiting import wait_until_running
from coordinator.watching import diagnoses
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import findings_in_words, show


@click.command()
@click.argument("name")
@coordinator_options
def diagnose(name: str, home: Path, as_json: bool) -> None:
    """Fetch a device's doctor's report, and the end of its log without imports and quotations."""
    opened = Home.open(home)
    wait_until_running(opened)
    found = diagnoses.fetch(opened.store(), name)
    audit.record(home, "diagnosed", name)
    words = "\n".join([findings_in_words(found.findings), "", *found.log])
    show(found.model_dump(exclude={"kind"}), words, as_json)
