"""`agent doctor`. Its findings may go to the coordinator, so none quotes a record."""

from edge_agent.health.doctor import machine, network
from edge_agent.home.folder import Home
from nightfleet_core.protocol.messages import Finding


def examine(home: Home, *, from_afar: bool = False) -> list[Finding]:
    """From afar, no finding changes with an import: it could be asked for every second."""
    return [*network.examine(home), *machine.examine(home, from_afar)]
