"""A fleet in memory whose coordinator has a real folder, so that the real pages can show it."""

import time
from contextlib import contextmanager
from datetime import date

from coordinator.home.folder import Home
from coordinator.home.settings import new_settings
from coordinator.jobs.jobs import make_job
from coordinator.web.server import serving_http
from edge_agent.uplink.joining import join
from firmware_profiles.profile import DEFAULT_PROFILE, find_profile
from nightfleet.local_fleet import LOOPBACK, free_ports
from nightfleet_core.protocol.enrolment import Invite
from nightfleet_core.terms import Holdings
from tests.nights.scenes import Fleet

DEVICES = ("east", "north", "west")
HEAD_START_SECONDS = 3 * 3600  # of the real clock, which the simulated one must not overtake


def job_of(name="toys", method="fedavg", rounds=3, **schedule):
    return make_job(name, "toy", method, {}, rounds, **schedule)


class Stage(Fleet):
    def __init__(self, home):
        super().__init__(devices=DEVICES)
        self.home, self.store = home, home.store()
        self.store.db.execute("pragma synchronous = off")
        for name in DEVICES:
            self.store.add_device(name)
        self.start_coordinator(clock_jump=time.time() - HEAD_START_SECONDS)
        self.wait(seconds=2)

    def start_agent(self, name):
        super().start_agent(name)
        rules = self._agents[name].endpoint.rules
        held = {"toy": Holdings(counts={"rows": 100}, newest=date.today())}
        rules.hello = rules.hello.with_(holdings=held, home=f"/srv/{name} gate")
        rules.connected(self.now)

    def wait(self, seconds):
        """As the service does, it follows the commands and notes whom it waits for."""
        self.reload()
        super().wait(seconds)
        self._coordinator.note_wait(self.clock)

    def mislabel(self, mislabelled=True):
        for records in self.records.values():
            records.mislabelled = mislabelled

    def join(self, invite):
        """A real machine enrols, and never starts its agent."""
        folder = self.home.folder.with_name(f"machine-{time.monotonic_ns()}")
        return join(folder, Invite.from_text(invite), find_profile(DEFAULT_PROFILE))

    def have_every_kind_of_night(self):
        """Four jobs, each named after how its last night went."""
        for name in ("good", "good", "held", "withdrawn", "withdrawn"):
            self.run_night(job_of(name))
        self.mislabel()
        self.run_night(job_of("held"))
        self.mislabel(False)
        self.store.save([self.store.current_release("withdrawn").with_(withdrawn=True)])
        self.wait(seconds=2)
        self.kill_agent("north")
        self.hindrances["west"] = "It is on battery."
        self.run_night(job_of("failed"))


@contextmanager
def staged(folder):
    home = Home.create(folder, new_settings(None, LOOPBACK, *free_ports(2), "auto"))
    with serving_http(home):
        yield Stage(home)
