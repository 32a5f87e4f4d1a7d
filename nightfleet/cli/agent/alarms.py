"""`nightfleet agent alarms`"""

from pathlib import Path

import click

from edge_agent.home.folder import Home
from nightfleet.cli.light_options import agent_options
from nightfleet.cli.output import show, table


@click.command()
@click.option("--closed", is_flag=True, help="Also list the latest that have closed.")
@agent_options
def alarms(closed: bool, home: Path, as_json: bool) -> None:
    """List the open alarms, such as of a station that is silent or far from its forecast."""
    from edge_agent.serving.scorecard import alarms_of, alarms_table
    from nightfleet.cli.agent._day import up_to_date

    opened = Home.open(home)
    found = up_to_date(opened, "/alarms", lambda keeper: alarms_of(opened, keeper))
    shown = alarms_table([*found["alarms"], *(found["closed"] if closed else ())])
    lines = [table(shown.header, shown.rows)] if shown.rows else []
    lines += [] if found["alarms"] else ["No alarm is open."]
    show(found, "\n".join([*lines, *found["notices"]]), as_json)
