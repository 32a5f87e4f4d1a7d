"""Leaves the sealed list of forgotten households with the coordinator, and fetches it back."""

import threading
import time

from sqlite_utils import Database

from edge_agent.home.folder import Home
from edge_agent.home.forgotten_list import ForgottenList
from edge_agent.records import forgetting
from edge_agent.uplink import https
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import AnyTask
from nightfleet_core.protocol.lockers import LOCKER_PATH, MAX_LOCKER_BYTES, Contents, Deposit
from nightfleet_core.protocol.pace import Reminder
from nightfleet_core.protocol.removals import PAGE_UP_BYTES, digest_of, pages
from nightfleet_core.trust import keys
from nightfleet_core.trust.tls import trusting_only

QUICK_SECONDS = 5.0  # for whoever waits: a command, or a night
ROUTINE_SECONDS = 86_400.0

NOT_ASKED_YET = (
    "It was restored, and trains on no household's records until the coordinator's HTTP port has "
    "told it which were forgotten since. `nightfleet agent doctor` there checks the way."
)
_UNSETTLED = (
    "A forgotten household may have records here. `nightfleet agent status` there says more."
)
_NO_ROOM = f"The coordinator keeps at most {MAX_LOCKER_BYTES >> 20} MiB of this device's list"


def compare_with_coordinator(home: Home, timeout: float = https.TIMEOUT_SECONDS) -> str | None:
    """Fetch the entries that this device lacks, and hand in its own. Return what went wrong."""
    try:
        return _compare(home, timeout)
    except https.TurnedAway:
        return "The coordinator turns this device away"
    except (OSError, ValueError, Refusal):
        return "The coordinator could not be asked"


def _compare(home: Home, timeout: float) -> str | None:
    listed, tls = ForgottenList(home), trusting_only(home.credentials.authority.read_text())
    request = keys.certificate_request(keys.load_key(home.credentials.key))

    def ask(**fields: object) -> Contents:
        question = Deposit(request=request, locker=listed.locker).with_(**fields)
        answer = https.ask(home, tls, LOCKER_PATH, question, timeout)
        return Contents.model_validate_json(answer)

    own, theirs = listed.sealed(), list[str]()
    while (contents := ask(digest=digest_of(own), start=len(theirs))).entries:
        theirs += contents.entries
        if sum(map(len, theirs)) > MAX_LOCKER_BYTES:
            raise ValueError("more than a locker holds")
    listed.take(theirs)
    forgetting.catch_all_up(home)
    home.restore_mark.unlink(missing_ok=True)
    lacking = [] if contents.is_same else sorted({*own} - {*theirs})
    is_full = any(ask(brings=page).is_full for page in pages(lacking, PAGE_UP_BYTES))
    return _NO_ROOM if is_full else None


def leave_with_coordinator(home: Home) -> list[str]:
    """For a command that has just added an entry. Return what its user must know."""
    if (problem := compare_with_coordinator(home, QUICK_SECONDS)) is None:
        return []
    then = "Make a new backup." if problem == _NO_ROOM else "The running agent keeps trying."
    return [f"{problem}, so the restore of an older backup could undo this. {then}"]


def clear_for_training(home: Home, task: type[AnyTask], db: Database) -> None:
    """Refuse, unless these records are sure to hold no forgotten household."""
    if task.protects and home.restore_mark.exists():
        compare_with_coordinator(home, QUICK_SECONDS)
        if home.restore_mark.exists():
            raise Refusal(NOT_ASKED_YET)
    forgetting.catch_up(home, task, db)
    if forgetting.unsettled(home, task, db):
        raise Refusal(_UNSETTLED)


class Safekeeping:
    """Compares the forgotten list with the coordinator's copy: at a start, a change, and daily."""

    def __init__(self, home: Home) -> None:
        self._home, self._listed = home, ForgottenList(home)
        self._ids: set[str] | None = None
        self._reminder = Reminder(0, 0, 0)
        self._errand: threading.Thread | None = None

    def connected(self) -> None:
        """The coordinator may be back, and from a backup that lacks some entries."""
        if self._ids or self._home.restore_mark.exists():
            self._ids = None

    def tick(self, now: float) -> None:
        if self._errand is not None and self._errand.is_alive():
            return
        if (ids := self._listed.ids()) != self._ids:
            self._ids, self._reminder = ids, Reminder(now, 5, longest=1800)
        if self._reminder.is_due(now):
            self._errand = threading.Thread(target=self._compare, daemon=True)
            self._errand.start()

    def _compare(self) -> None:
        if compare_with_coordinator(self._home) in (None, _NO_ROOM):
            self._reminder = Reminder(time.monotonic() + ROUTINE_SECONDS, 5, longest=1800)
