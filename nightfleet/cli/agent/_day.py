"""What `agent scorecard` and `agent alarms` share."""

import json
from collections.abc import Callable

from edge_agent.home.folder import Home
from edge_agent.serving.api import get_from_running_agent
from edge_agent.serving.scorekeeper import Scorekeeper
from edge_agent.serving.shelf import Shelf
from nightfleet.cli.output import note
from nightfleet_core.values import Json


def up_to_date(home: Home, path: str, work_out: Callable[[Scorekeeper], Json]) -> Json:
    """A running agent is asked, since it holds the answers that it has not yet kept."""
    while True:
        if (activity := home.activity()) is None:
            found = work_out(Scorekeeper(home, Shelf(home)))
        else:
            found = json.loads(get_from_running_agent(home, activity.api, path))
        if not found["catching_up"]:
            return found
        note("Catching up with the new records...")
