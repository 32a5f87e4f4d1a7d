"""A fleet of one emulated gateway, as its operator sees it."""

import json
import time

from nightfleet.local_fleet import free_ports
from nightfleet_core.processes import start_child
from tests.deploying import image
from tests.deploying.gateway import PATIENCE_SECONDS, Gateway
from tests.fleet import shell
from tests.fleet.doors import DAY_AFTER, household

HOME, UNIT = "/var/lib/nightfleet-agent", "nightfleet-agent"
# The installer of 0.1.0 did not put the command on the PATH.
COMMAND = "/opt/nightfleet/current/bin/nightfleet"


class Deployment:
    """A coordinator on this machine, and a gateway whose disk has the old version."""

    def __init__(self, debian, folder, bundle):
        self.folder, self.hub, self.ports = folder, folder / "hub", free_ports(2)
        self.old_bundle, self.bundle = debian / image.BUNDLE, bundle
        self.installer = f"{bundle.name.removesuffix('.tar.gz')}/install.sh"
        self.gateway = Gateway(debian, folder, self.ports)
        self.program, self.coordinators = (), []

    def on_hub(self, *arguments):
        return shell.ask(*arguments, "--home", self.hub, program=self.program)

    def start_coordinator(self):
        command = [*self.program, "coordinator", "run", "--home", self.hub]
        self.coordinators = [start_child(command, self.folder / "coordinator.txt")]

    def service(self, field, unit=UNIT):
        return self.gateway.run(f"systemctl show --value --property {field} {unit}")

    def wait_for(self, condition):
        shell.eventually(lambda: condition() or time.sleep(10), PATIENCE_SECONDS)

    def status(self):
        return json.loads(self.gateway.run(f"sudo {COMMAND} agent status --json --home {HOME}"))

    def wait_until_connected(self):
        self.wait_for(lambda: self.status()["connected"])

    def answer(self):
        """The release by which the running service says when a resident goes out."""
        question = f"predict/travel?household={household('east', 0)}&date={DAY_AFTER}"
        address = f"{self.status()['api']}/{question}"
        script = f"from urllib.request import urlopen; print(urlopen('{address}').read().decode())"
        answer = json.loads(self.gateway.run("sudo python3 -", script.encode()))
        assert answer["slot"] == 1, "this household leaves at about 07:00"
        return answer["release"]

    def night(self):
        night = self.on_hub("job", "run", "doors", "--wait")
        assert night["state"] == "released", night
        self.wait_until_it_serves(night["release"])
        return night["release"]

    def wait_until_it_serves(self, release):
        self.wait_for(lambda: self.status()["serving"].get("doors", {}).get("release") == release)
        assert self.answer() == release
