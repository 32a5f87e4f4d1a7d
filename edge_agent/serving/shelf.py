"""Answers questions from the releases on this device. It needs no network."""

import logging
import threading
from collections.abc import Callable, Mapping
from datetime import date, timedelta

from pydantic import ValidationError
from sqlite_utils import Database

from edge_agent.home.events import ReleaseChanged
from edge_agent.home.folder import Home
from edge_agent.serving.fallback import (
    WATCHED_DAYS,
    bad_stretch,
    fallback_from,
    has_beaten_the_rule,
)
from edge_agent.serving.readers import Readers
from edge_agent.serving.releases import Installed, stand_in, stored_release
from nightfleet_core.day.choice import NAMES, Model
from nightfleet_core.day.scores import DayScore, Maker, recent_scores
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.logs import LOCAL
from nightfleet_core.plugins import find_task
from nightfleet_core.privacy.floor import LEAST_CROWD
from nightfleet_core.protocol.messages import SummaryWanted, leaving
from nightfleet_core.storage.blobs import holds, write_atomically
from nightfleet_core.storage.owner import make_folder
from nightfleet_core.task import Answer, PeerSum
from nightfleet_core.values import Array

log = logging.getLogger(__name__)

_DAYS_AHEAD = {"today": 0, "tomorrow": 1}

AskFleet = Callable[[Installed, str], PeerSum]


class NothingServed(Refusal):
    """The question is fine, but there is no release to answer it with."""


def no_fleet(installed: Installed, key: str) -> PeerSum:
    return PeerSum(None, 0, "the agent is not running")


def with_its_day(asked: Mapping[str, object], today: Callable[[], date]) -> Mapping[str, object]:
    """The question, with a date in place of `today` or `tomorrow`."""
    ahead = _DAYS_AHEAD.get(str(asked.get("date")).strip().lower())
    return asked if ahead is None else {**asked, "date": today() + timedelta(ahead)}


class Shelf:
    """The models that this device serves. A new one takes an old one's place in one step."""

    def __init__(self, home: Home) -> None:
        self._home, self._readers = home, Readers(home)
        self._installed: dict[str, Installed] = {}
        self.troubles: dict[str, str] = {}
        self._last_summary: tuple[object, Array | None] | None = None
        self._changing = threading.RLock()
        self._store = store = home.store()
        blobs = home.blobs()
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
        with self._changing:
            self._swap(job, installed)

    def _swap(self, job: str, installed: Installed | None) -> None:
        path = self._home.model_file(job)
        if installed is None:
            path.unlink(missing_ok=True)
            log.info("No longer serving %s.", job)
        else:
            make_folder(path.parent, 0o777)
            write_atomically(path, installed.served.file_in_pieces(), mode=0o644)
            log.info("Serving release %d of %s.", installed.order.release, job)
            if installed.served.in_place_of:
                model, why = installed.choice
                log.warning("For %s it serves %s. %s", job, NAMES[model], why, extra=LOCAL)
        changed = installed or self._installed.get(job)
        in_order = self._installed | {job: installed}
        self._installed = {name: each for name, each in in_order.items() if each}
        if changed is not None:
            release = installed.served.release if installed else None
            self._home.events.announce(ReleaseChanged(changed.brief.task, job, release))

    def reconsider(self, installed: Installed, db: Database) -> bool:
        """Leave a model that the scorecard shows to be bad. Return whether another now serves."""
        order, store, blobs = installed.order, self._store, self._home.blobs()
        if installed.fleet_only or installed.rule is None or installed.choice.model == "rule":
            return False
        days, compared = recent_scores(db, WATCHED_DAYS), installed.comparison
        maker = Maker(order.job, installed.served.release, installed.choice.model)
        if (stretch := bad_stretch(days, maker, compared.rule_error if compared else None)) is None:
            return False
        left = *(installed.fallback.left if installed.fallback else ()), installed.choice.model
        fallback = fallback_from(left, stretch, self._fit_to_serve(installed, days))
        with self._changing:
            if self._installed.get(order.job) is not installed:
                return False
            store.fall_back(order, fallback)
            self._swap(order.job, stored_release(order, blobs, store))
        return True

    def _fit_to_serve(self, installed: Installed, days: list[DayScore]) -> list[Model]:
        """The previous release comes first: the others have learned from the bad one's records."""
        order, fit = installed.order, list[Model]()
        if (before := self._store.previous(order.job)) is not None:
            model: Model = "own" if before.at_home else "fleet"
            makers = [Maker(order.job, before.release, each) for each in (model, "previous")]
            by_day = [each for each in days if each.maker in makers]
            if has_beaten_the_rule(model, self._store.comparison(before), by_day):
                fit.append("previous")
        if not order.at_home and has_beaten_the_rule("own", installed.comparison):
            fit.append("own")
        fit = [each for each in fit if stand_in(installed, each, self._home.blobs(), self._store)]
        if not order.at_home and has_beaten_the_rule("fleet", installed.comparison):
            fit.append("fleet")
        return fit

    def notices(self, crowds: Mapping[str, int]) -> dict[str, str]:
        """Which releases it has left. Of a few residents, or of a private job, it tells nothing."""
        return {
            leaving(job, number): f"It has left release {number} of {job}, which did worse than "
            "the simple rule by day."
            for job, each in self._installed.items()
            if each.fallback and each.brief.privacy is None
            if each.order.at_home or "fleet" in each.fallback.left  # else only its own did badly
            if not each.task.protects or crowds.get(each.brief.task, 0) >= LEAST_CROWD
            for number in [each.order.release]
        }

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
        asked = with_its_day(asked, lambda: self.choose(task, job).today())
        try:
            question = find_task(task).question_type.model_validate(asked)
        except ValidationError as error:
            raise Refusal(f"The question is wrong. {explain(error)}") from error
        installed = self.choose(task, job)

        def ask_peers(key: str) -> PeerSum:
            if installed.why_alone is not None:
                return PeerSum(None, 0, installed.why_alone)
            return ask_fleet(installed, key)

        with self._readers.of(installed.task) as db:
            answer = installed.task.predict(db, installed.served, question, ask_peers)
        return answer.with_(model=installed.choice.model, why_model=installed.choice.why)

    def exchanging(self, wanted: SummaryWanted) -> Installed | None:
        """The release under which a summary is wanted, if this device may give one like that."""
        installed = self._installed.get(wanted.job)
        if installed is None or installed.order.release != wanted.release:
            return None
        is_allowed = wanted.is_secure or installed.brief.shows_updates
        return installed if installed.summarises and is_allowed else None

    def summary(self, installed: Installed, wanted: SummaryWanted) -> Array | None:
        # Every peer asks about the same moment, at about the same time.
        question = wanted.job, wanted.release, wanted.key, self._home.last_import()
        if self._last_summary is None or self._last_summary[0] != question:
            with self._readers.of(installed.task) as db:
                summary = installed.task.summary(db, installed.served.as_released, wanted.key)
            self._last_summary = question, summary
        return self._last_summary[1]
