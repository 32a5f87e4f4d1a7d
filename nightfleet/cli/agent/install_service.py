"""`nightfleet agent install-service`"""

from edge_agent.home.folder import Home
from nightfleet.cli.services import service_installer

install_service = service_installer("agent", Home.open)
