"""`nightfleet agent doctor`"""

from pathlib import Path

import click

from edge_agent.home.folder import Home
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import findings_in_words, show
from nightfleet_core.errors import Refusal


@click.command()
@agent_options
def doctor(home: Path, as_json: bool) -> None:
    """Check each step to the broker, and the clock, disk, records and runtime."""
    from edge_agent.health.doctor import examine

    findings = examine(Home.open(home))
    failed = [each for each in findings if not each.passed]
    document = {"passed": not failed, "findings": [each.model_dump() for each in findings]}
    show(document, findings_in_words(findings), as_json)
    if failed:
        raise Refusal(f"Failed: {', '.join(each.check for each in failed)}. {failed[0].fix}")
