"""How a device stands, whether or not its agent runs."""

import json
from collections.abc import Mapping
from contextlib import suppress

from edge_agent.home.database import Store
from edge_agent.home.folder import Activity, Home
from edge_agent.home.status_note import STATUS_FILE
from edge_agent.records.alarms import listed_alarms
from edge_agent.records.standing import Standing
from nightfleet_core.day.choice import NAMES, choice_of
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.addresses import BrokerAddress
from nightfleet_core.records.upkeep import summary_of
from nightfleet_core.storage.blobs import write_if_changed
from nightfleet_core.storage.lock import is_running
from nightfleet_core.values import Json
from nightfleet_core.version import VERSION


def status_of(home: Home) -> Json:
    records = Standing.of(home)
    serving = {job: order.release for job, order in home.store().serving().items()}
    return _status(home, home.activity(), records, serving)


def note_status(
    home: Home, activity: Activity, records: Standing, serving: Mapping[str, int], stamp: list[int]
) -> None:
    status = _status(home, activity, records, serving)
    note = {"stamp": stamp, "activity": activity.model_dump(mode="json"), "status": status}
    write_if_changed(home.folder / STATUS_FILE, json.dumps(note).encode())


def choices_of(store: Store) -> dict[str, Json]:
    """For each job, the model in service, why, and the figures of the last comparison."""
    found = {}
    for job, order in store.serving().items():
        compared = store.comparison(order)
        model, why = choice_of(order, compared, store.fallback(job, order.night))
        gain = compared.gain_in_words() if compared else None
        found[job] = {
            "model": model,
            "why_model": why,
            "in_words": " ".join(filter(None, [f"It answers with {NAMES[model]}.", why, gain])),
            "comparison": compared and compared.figures(),
        }
    return found


def _broker_of(home: Home) -> BrokerAddress:
    with suppress(Refusal):  # someone is editing the file
        return home.reread().identity.broker
    return home.identity.broker


def _status(
    home: Home, activity: Activity | None, records: Standing, serving: Mapping[str, int]
) -> Json:
    notices = [*(activity.notices if activity else ()), *records.faults.values()]
    notices += [home.settings().problem, *records.cautions]
    choices = choices_of(home.store())
    return {
        "name": home.identity.name,
        "version": VERSION,
        "profile": home.identity.profile.name,
        "broker": str(_broker_of(home)),
        "running": is_running(home.folder),
        "connected": activity is not None and activity.connected,
        "doing": activity and activity.doing,
        "api": activity and f"http://{activity.api}",
        "records": {
            task: held.model_dump(mode="json", include={"counts", "newest"})
            for task, held in records.holdings.items()
        },
        "set_aside": {task: summary_of(doubts) for task, doubts in records.doubts.items()},
        "alarms": listed_alarms(home),
        "notices": [each for each in dict.fromkeys(notices) if each],
        "serving": {
            job: {"release": release, "file": str(home.model_file(job).absolute())}
            | choices.get(job, {})
            for job, release in sorted(serving.items())
        },
    }
