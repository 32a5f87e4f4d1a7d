"""The device itself: its settings, disk, records and runtime."""

import os
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from datetime import date

from edge_agent.health.bulletin import Bulletin
from edge_agent.health.doctor.network import failed, passed
from edge_agent.home.folder import Home
from edge_agent.home.settings import SETTINGS_FILE
from firmware_profiles.profile import MB
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.messages import Finding
from nightfleet_core.storage.database import check_database
from nightfleet_core.storage.faults import free_bytes

STALE_DAYS = 3

_SEE_STATUS = "`nightfleet agent status` says why."
_IMPORT = "import onnxruntime; print(onnxruntime.__version__)"


def examine(home: Home, from_afar: bool) -> Iterator[Finding]:
    settings = home.settings()
    if settings.problem:
        yield failed(
            "settings", f"{SETTINGS_FILE} is wrong.", "`nightfleet agent status` says how."
        )
    else:
        yield passed("settings", "They are sound.")
    free, least = free_bytes(home.folder) / MB, settings.current.conditions.least_free_disk_mb
    if not os.access(home.folder, os.W_OK):
        yield failed("disk", f"{home.folder} is read-only.", "Check its owner, and the SD card.")
    elif free < least:
        found = "Too little is free." if from_afar else f"{free:,.0f} MB are free."
        yield failed("disk", found, f"Free {least:g} MB or more.")
    else:
        yield passed("disk", "Enough is free." if from_afar else f"{free:,.0f} MB are free.")
    if from_afar:
        if (bulletin := Bulletin.last_in(home.folder)) and bulletin.feeds_fail:
            yield failed("feeds", "One failed when it last told.", _SEE_STATUS)
    elif (activity := home.activity()) and activity.failing_feeds:
        yield failed("feeds", f"These fail: {'; '.join(activity.failing_feeds)}.", _SEE_STATUS)
    yield from _records(home, from_afar)
    yield _runtime()


def _records(home: Home, from_afar: bool) -> Iterator[Finding]:
    tasks = home.tasks(faults := dict[str, str]())
    yield from (failed(check, "It does not load.", why) for check, why in faults.items())
    if not tasks and not faults:
        yield failed("records", "There are none.", "Import some: nightfleet agent ingest TASK FILE")
    for task in tasks:
        check = f"{task.name} records"
        try:
            with home.records(task) as db:
                check_database(db)
                newest = task.holdings(db).newest
        except (Refusal, sqlite3.Error):
            yield failed(
                check, "They do not open.", f"Move records/{task.name}.db aside, and import again."
            )
            continue
        if from_afar:
            yield passed(check, "They open, and are whole.")
            continue
        # Old records train as well as new ones, so this is no failure.
        is_stale = newest is not None and (date.today() - newest).days > STALE_DAYS
        hint = "If newer ones should have come, check what feeds this device." * is_stale
        yield passed(check, f"The newest is of {newest}." if newest else "There are none.").with_(
            fix=hint
        )


def _runtime() -> Finding:
    """In a process of its own: on the wrong processor, the import kills it."""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(
        [sys.executable, "-P", "-c", _IMPORT], capture_output=True, env=environment
    )
    if done.returncode == 0:
        return passed("runtime", f"onnxruntime {done.stdout.decode().strip()} loads.")
    fix = "It needs a 64-bit Linux with glibc. Install it again: pip install -U onnxruntime"
    return failed("runtime", f"onnxruntime does not load (exit code {done.returncode}).", fix)
