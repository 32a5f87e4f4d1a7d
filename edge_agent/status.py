"""How a device stands, whether or not its agent runs."""

import json
from collections.abc import Iterable, Mapping

from edge_agent.home import Activity, Home
from edge_agent.status_note import STATUS_FILE
from nightfleet_core.protocol.messages import Hello
from nightfleet_core.storage.blobs import write_if_changed
from nightfleet_core.storage.lock import is_running
from nightfleet_core.terms import Holdings
from nightfleet_core.values import Json
from nightfleet_core.version import VERSION


def status_of(home: Home) -> Json:
    faults = dict[str, str]()
    holdings = home.holdings(faults)
    serving = {job: order.release for job, order in home.store().serving().items()}
    return _status(home, home.activity(), holdings, serving, faults.values())


def note_status(home: Home, activity: Activity, hello: Hello, stamp: list[int]) -> None:
    status = _status(home, activity, hello.holdings, hello.serving, ())
    text = json.dumps({"stamp": stamp, "status": status})
    write_if_changed(home.folder / STATUS_FILE, text.encode())


def _status(
    home: Home,
    activity: Activity | None,
    holdings: Mapping[str, Holdings],
    serving: Mapping[str, int],
    faults: Iterable[str],
) -> Json:
    notices = [*(activity.notices if activity else ()), *faults, home.settings().problem]
    return {
        "name": home.identity.name,
        "version": VERSION,
        "profile": home.identity.profile.name,
        "broker": str(home.identity.broker),
        "running": is_running(home.folder),
        "connected": activity is not None and activity.connected,
        "doing": activity and activity.doing,
        "api": activity and f"http://{activity.api}",
        "records": {task: held.model_dump(mode="json") for task, held in holdings.items()},
        "notices": [each for each in dict.fromkeys(notices) if each],
        "serving": {
            job: {"release": release, "file": str(home.model_file(job).absolute())}
            for job, release in sorted(serving.items())
        },
    }
