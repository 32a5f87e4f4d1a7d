"""Runs the sources and outputs of settings.toml on one thread, and follows changes to them."""

import json
import logging
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from paho.mqtt.client import MQTTMessage, topic_matches_sub

from edge_agent.home.folder import Home
from edge_agent.home.settings import Output, Source
from edge_agent.records.ingesting import NOTHING_IMPORTED
from edge_agent.records.payloads import ingest_payloads
from edge_agent.records.watched_folder import WatchedFolder, refusals_in_words
from edge_agent.serving.api import Predict
from edge_agent.serving.outputs import Outputs, answer_to, question_in
from edge_agent.serving.shelf import NothingServed
from edge_agent.serving.site import Site
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.pace import Reminder
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.tables.options import ReadOptions, read_mapping

log = logging.getLogger(__name__)

LOOK_SECONDS = 2.0


class Feeds:
    """The thread that takes records from the site's sources and gives answers to its outputs."""

    def __init__(self, home: Home, predict: Predict) -> None:
        self.problems: dict[str, str] = {}  # they may quote records, so they stay on the device
        self._home, self._predict = home, predict
        self._file = home.settings()
        self._site: Site | None = None
        self._folders: list[tuple[Source, WatchedFolder]] = []
        self._outputs: list[tuple[Output, Reminder]] = []
        self._renewing = Reminder(0, LOOK_SECONDS, longest=300)  # of the outputs, after a forget
        self._was_up = False
        self._unstored: list[MQTTMessage] = []
        self._refused = Counter[str]()  # since the settings last changed
        self._look = Reminder(0, LOOK_SECONDS, LOOK_SECONDS)

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        self._set_up()
        while True:
            if self._site is None or self._unstored:
                time.sleep(LOOK_SECONDS)
            if self._site is not None:
                self._take_messages(self._site)
            if self._look.is_due(time.monotonic()):
                if self._file.refresh():
                    self._set_up()
                self._look_around()

    def _set_up(self) -> None:
        settings, folder = self._file.current, self._home.folder
        if self._site is not None:
            self._site.close()
        self._site, self._unstored, self.problems = None, [], {}
        self._refused.clear()
        self._renewing.due_at = 0
        self._folders = [
            (each, WatchedFolder(self._home, each.task, folder / each.folder))
            for each in settings.sources
            if each.folder
        ]
        self._outputs = [
            (each, Reminder(0, *[60 * each.every_minutes] * 2)) for each in settings.outputs
        ]
        topics = [each.topic for each in settings.sources if each.topic]
        with self._noting("The site's broker"):
            if (broker := settings.site_broker) is not None:
                self._site = Site(self._home, broker, [*topics, f"{broker.prefix}/predict/+"])
                time.sleep(0.2)
            elif topics or any(each.topic for each in settings.outputs):
                raise Refusal("settings.toml names topics, but has no [site_broker].")

    def _look_around(self) -> None:
        with self._noting("Renewing the outputs"):
            self._renew_outputs()
        for source, folder in self._folders:
            with self._noting(f"The folder {source.folder}"):
                if refusals := folder.look(self._options(source)):
                    raise Refusal(refusals_in_words(refusals))
        if self._site is not None:
            with self._noting("The site's broker"):
                if not self._site.is_up:
                    raise Refusal("It does not answer, or refuses the login.")
                if self._site.dropped:
                    raise Refusal(f"{self._site.dropped:,} messages came too fast, and were lost.")
        for number, (output, reminder) in enumerate(self._outputs, 1):
            if reminder.is_due(time.monotonic()):
                with self._noting(f"Output {number}"):
                    self._put_out(output, reminder)

    def _put_out(self, output: Output, reminder: Reminder) -> None:
        try:
            Outputs(self._home, self._file.current, self._predict).put_out(output, self._site)
        except NothingServed:
            reminder.due_at = 0
        if output.topic is not None and self._site is not None and not self._site.is_up:
            reminder.due_at = 0

    def _renew_outputs(self) -> None:
        """Also when the command has done it, since an older answer may have been on its way."""
        owed = self._home.forget_mark.with_suffix(".owed")
        was_up, self._was_up = self._was_up, self._site is not None and self._site.is_up
        # Renamed first, so that a forget during the renewal brings another.
        if is_new := self._home.forget_mark.exists():
            self._home.forget_mark.replace(owed)
        if is_new or self._was_up > was_up:
            self._renewing = Reminder(0, LOOK_SECONDS, longest=300)
        if not owed.exists():
            return
        if self._renewing.is_due(time.monotonic()):
            outputs = Outputs(self._home, self._file.current, self._predict)
            left = outputs.renew(self._site)
            if not any(map(outputs.can_reach, left)) and not self._file.problem:
                owed.unlink()
                return
        raise Refusal("One may still name a forgotten household. It is tried again.")

    def _take_messages(self, site: Site) -> None:
        messages, self._unstored = self._unstored or site.take(LOOK_SECONDS), []
        own_topics = tuple(
            f"{site.settings.prefix}/{each}/" for each in ("predict", "answer", "refused")
        )
        asking = own_topics[0]
        for message in (each for each in messages if each.topic.startswith(asking)):
            with self._noting("A question"):
                self._answer(site, message.topic.removeprefix(asking), bytes(message.payload))
        records = [each for each in messages if not each.topic.startswith(own_topics)]
        with self._noting("Storing messages"):
            self._unstored = records  # until the disk has them
            for source in self._file.current.sources:
                own = [
                    bytes(each.payload)
                    for each in records
                    if source.topic and topic_matches_sub(source.topic, each.topic)
                ]
                self._store(site, source, list(filter(None, own)))
            self._unstored = []
        for message in messages:
            if not any(message is each for each in self._unstored):
                site.acknowledge(message)

    def _store(self, site: Site, source: Source, payloads: list[bytes]) -> None:
        if not payloads:
            return
        options, subject = self._options(source), f"The topic {source.topic}"
        try:
            ingest_payloads(self._home, source.task, payloads, options, f"the topic {source.topic}")
        except DatabaseRefusal:
            raise
        except Refusal as refusal:
            if len(payloads) > 1:  # so that one bad message does not cost the others
                for payload in payloads:
                    self._store(site, source, [payload])
            else:
                self._refused[subject] += 1
                why = str(refusal).replace(NOTHING_IMPORTED, "")
                self._note(
                    subject, f"Messages refused: {self._refused[subject]:,}. The last: {why}"
                )
                site.publish(
                    f"{site.settings.prefix}/refused/{source.task}",
                    json.dumps({"error": str(refusal)}),
                )

    def _answer(self, site: Site, task: str, payload: bytes) -> None:
        try:
            answer = answer_to(self._predict, task, question_in(task, payload))
        except Refusal as refusal:
            answer = json.dumps({"error": str(refusal)})
        site.publish(f"{site.settings.prefix}/answer/{task}", answer)

    def _options(self, source: Source) -> ReadOptions:
        try:
            path = source.mapping and self._home.folder / source.mapping
            saved = read_mapping(path) if path else ReadOptions()
        except FileNotFoundError as error:
            raise Refusal(f"The mapping {source.mapping} is missing, so records wait.") from error
        return saved.with_(timezone=source.timezone or saved.timezone)

    @contextmanager
    def _noting(self, subject: str) -> Iterator[None]:
        try:
            yield
            self._note(subject, None)
        except (Refusal, OSError, sqlite3.Error) as error:
            self._note(subject, str(error))
        except Exception:
            if subject not in self.problems:
                log.exception("A feed met an error")
            self._note(subject, "It met an error, which the log shows.")

    def _note(self, subject: str, problem: str | None) -> None:
        if problem and subject not in self.problems:
            log.warning("%s fails. `nightfleet agent status` says why.", subject)
        others = {key: each for key, each in self.problems.items() if key != subject}
        self.problems = others | ({subject: f"{subject}: {problem}"} if problem else {})
