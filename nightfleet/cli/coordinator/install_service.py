"""`nightfleet coordinator install-service`"""

from coordinator.home.folder import Home
from nightfleet.cli.services import service_installer

install_service = service_installer("coordinator", Home.open)
