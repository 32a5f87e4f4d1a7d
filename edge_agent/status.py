"""How a device stands, whether or not its agent runs."""

from edge_agent.home import Home
from nightfleet_core.storage.lock import is_running
from nightfleet_core.values import Json
from nightfleet_core.version import VERSION


def status_of(home: Home) -> Json:
    activity, faults = home.activity(), dict[str, str]()
    holdings = home.holdings(faults)
    notices = [*(activity.notices if activity else ()), *faults.values(), home.settings().problem]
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
            job: {"release": order.release, "file": str(home.model_file(job))}
            for job, order in home.store().serving().items()
        },
    }
