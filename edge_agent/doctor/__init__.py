"""`agent doctor`. Its findings may go to the coordinator, so none quotes a record."""

from edge_agent.doctor import machine, network
from edge_agent.home import Home
from nightfleet_core.protocol.messages import Finding


def examine(home: Home) -> list[Finding]:
    return [*network.examine(home), *machine.examine(home)]
