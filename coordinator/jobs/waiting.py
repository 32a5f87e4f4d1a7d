"""Follows a night from outside the coordinator's process, through its database."""

import shlex
import time
from collections.abc import Callable

from coordinator.home.folder import Home
from coordinator.records import Night
from coordinator.rules.releases import release_due
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.lock import is_running

POLL_SECONDS = 0.1
STARTING_SECONDS = 5.0
RESTART_SECONDS = 60.0  # that a stopped coordinator is given to come back
ROLL_OUT_SECONDS = 60.0


def wait_until_running(home: Home) -> None:
    """A script may have started the coordinator only a moment ago."""
    deadline = time.monotonic() + STARTING_SECONDS
    while not is_running(home.folder):
        if time.monotonic() > deadline:
            raise Refusal(
                "The coordinator is not running, so nothing was started. Start it: "
                f"nightfleet coordinator run --home {shlex.quote(str(home.folder))}"
            )
        time.sleep(POLL_SECONDS)


def wait_for_night(
    home: Home, number: int, on_night: Callable[[Night], None]
) -> tuple[Night, list[str]]:
    """The night once it is over, and the connected devices that do not yet serve its outcome."""
    store, running_at = home.store(), time.monotonic()
    while not (night := store.night(number)).is_over:
        on_night(night)
        if is_running(home.folder):
            running_at = time.monotonic()
        elif time.monotonic() > running_at + RESTART_SECONDS:
            raise Refusal(
                "The coordinator has stopped. The night goes on when it runs again: "
                f"nightfleet coordinator run --home {shlex.quote(str(home.folder))}"
            )
        time.sleep(POLL_SECONDS)
    on_night(night)

    deadline = time.monotonic() + ROLL_OUT_SECONDS
    release = store.current_release(night.job.name)
    while True:
        behind = [
            each
            for each in store.devices()
            if release and each.connected and release_due(each, release)
        ]
        have_refused = all(
            release and each.hello and each.hello.refused.get(release.job) == release.number
            for each in behind
        )
        if have_refused or time.monotonic() > deadline:
            return night, [each.name for each in behind]
        time.sleep(POLL_SECONDS)
