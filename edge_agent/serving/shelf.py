"""Answers questions from the releases on this device. It needs no network."""

import logging
from collections.abc import Callable, Mapping
from datetime import timedelta

from pydantic import ValidationError

from edge_agent.home.events import ReleaseChanged
from edge_agent.home.folder import Home
from edge_agent.serving.releases import Installed, stored_release
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.plugins import find_task
from nightfleet_core.protocol.messages import SummaryWanted
from nightfleet_core.storage.blobs import holds, write_atomically
from nightfleet_core.task import Answer, PeerSum
from nightfleet_core.values import Array

log = logging.getLogger(__name__)

_DAYS_AHEAD = {"today": 0, "tomorrow": 1}

AskFleet = Callable[[Installed, str], PeerSum]


class NothingServed(Refusal):
    """The question is fine, but there is no release to answer it with."""


def no_fleet(installed: Installed, key: str) -> PeerSum:
    return PeerSum(None, 0, "the agent is not running")


class Shelf:
    """The models that this device serves. A new one takes an old one's place in one step."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._installed: dict[str, Installed] = {}
        self.troubles: dict[str, str] = {}
        self._last_summary: tuple[object, Array | None] | None = None
        store, blobs = home.store(), home.blobs()
        for job, order in store.serving().items():
            try:
                self._installed[job] = stored_release(order, blobs, store)
            except Refusal as refusal:
                self.troubles[job] = f"The release of {job} does not open. {refusal}"

    def write_files(self) -> None:
        """At each start: a kill may have come between a release's commit and its file."""
        for job, installed in self._installed.items():
            if not holds(self._home.model_file(job), installed.served.file_in_pieces()):
                self.publish(job, installed)

    def publish(self, job: str, installed: Installed | None) -> None:
        path = self._home.model_file(job)
        if installed is None:
            path.unlink(missing_ok=True)
            log.info("No longer serving %s.", job)
        else:
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, installed.served.file_in_pieces(), mode=0o644)
            log.info("Serving release %d of %s.", installed.served.release, job)
        changed = installed or self._installed.get(job)
        in_order = self._installed | {job: installed}
        self._installed = {name: each for name, each in in_order.items() if each}
        if changed is not None:
            release = installed.served.release if installed else None
            self._home.events.announce(ReleaseChanged(changed.brief.task, job, release))

    def choose(self, task: str, job: str | None) -> Installed:
        """Without a job's name it is the first that came, so a second job changes no answer."""
        serving = {name: each for name, each in self._installed.items() if each.brief.task == task}
        if not serving:
            raise NothingServed(
                " ".join(self.troubles.values())
                or f"This device serves no release for {task} yet. With the agent running, "
                "start a night on the coordinator: nightfleet job run NAME --wait"
            )
        # A job of the method `local` beside another is there to be compared with.
        federated = [name for name, each in serving.items() if each.brief.method != "local"]
        job = [*federated, *serving][0] if job is None else job
        if job not in serving:
            raise Refusal(
                f"For {task} this device serves {', '.join(serving)}. Choose one with --job."
            )
        return serving[job]

    def predict(
        self, task: str, job: str | None, asked: Mapping[str, object], ask_fleet: AskFleet
    ) -> Answer:
        if (ahead := _DAYS_AHEAD.get(str(asked.get("date")).strip().lower())) is not None:
            asked = {**asked, "date": self.choose(task, job).today() + timedelta(ahead)}
        try:
            question = find_task(task).question_type.model_validate(asked)
        except ValidationError as error:
            raise Refusal(f"The question is wrong. {explain(error)}") from error
        installed = self.choose(task, job)

        def ask_peers(key: str) -> PeerSum:
            if installed.why_alone is not None:
                return PeerSum(None, 0, installed.why_alone)
            return ask_fleet(installed, key)

        with self._home.records(installed.task) as db:
            return installed.task.predict(db, installed.served, question, ask_peers)

    def exchanging(self, wanted: SummaryWanted) -> Installed | None:
        """The release under which a summary is wanted, if this device may give one like that."""
        installed = self._installed.get(wanted.job)
        if installed is None or installed.served.release != wanted.release:
            return None
        is_allowed = wanted.is_secure or installed.brief.shows_updates
        return installed if installed.exchanges and is_allowed else None

    def summary(self, installed: Installed, wanted: SummaryWanted) -> Array | None:
        # Every peer asks about the same moment, at about the same time.
        question = wanted.job, wanted.release, wanted.key, self._home.last_import()
        if self._last_summary is None or self._last_summary[0] != question:
            with self._home.records(installed.task) as db:
                summary = installed.task.summary(db, installed.served, wanted.key)
            self._last_summary = question, summary
        return self._last_summary[1]
