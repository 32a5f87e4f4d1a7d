"""The workers that take records or questions from a topic or a folder."""

import hashlib
import json
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from edge_agent.home.folder import Home
from edge_agent.home.live_settings import Source
from edge_agent.home.queues import Spool, Waiting
from edge_agent.records.ingesting import NOTHING_IMPORTED, why_refused
from edge_agent.records.payloads import ingest_each
from edge_agent.records.watched_folder import WatchedFolder, refusals_in_words
from edge_agent.serving.api import Predict, file_field_of
from edge_agent.serving.live.places import answer_to
from edge_agent.serving.live.workers import Problems, Worker
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_task
from nightfleet_core.records.fingerprints import source_of
from nightfleet_core.tables.options import ReadOptions, read_mapping
from nightfleet_core.task import MAX_FILE_BYTES, Answer

LOOK_SECONDS = 2.0
MAX_QUESTION_BYTES = 8192
MAX_QUESTIONS, MAX_QUESTIONS_BYTES = 1000, 2 * MAX_FILE_BYTES  # that wait in memory

_GATHER_SECONDS = 0.05  # for the other stations' counts of the same interval
_JOINED_AT_ONCE, _SINGLE_AT_ONCE = 2500, 100  # no other import can write meanwhile
# A batch costs much the same whatever its size, unless refusals have it read message by message.
_SOUND_BACKLOG_AT_ONCE = 20_000


@dataclass(frozen=True)
class Surroundings:
    """What every source needs."""

    home: Home
    spool: Spool
    problems: Problems
    predict: Predict
    reply: Callable[[str, str], None]  # on the site's broker, under its prefix
    check_asking: Callable[[str], None]  # raises while a task's answers cannot be made or put out
    answered: Callable[[Source, str, str, Answer], None]  # with what asked, and the question's key


class SourceWorker(Worker):
    """What a topic and a folder share."""

    longest_retry = LOOK_SECONDS

    def __init__(self, subject: str, source: Source, around: Surroundings) -> None:
        super().__init__(subject, around.problems)
        self.source, self.around = source, around

    def options(self) -> ReadOptions:
        source = self.source
        if source.labelled and not find_task(source.task).question_type.file_field():
            raise Refusal(f"`labelled` is for photos, and {source.task} reads tables. Take it out.")
        try:
            path = source.mapping and self.around.home.folder / source.mapping
            saved = read_mapping(path) if path else ReadOptions()
        except FileNotFoundError as error:
            raise Refusal(f"The mapping {source.mapping} is missing, so records wait.") from error
        zone, counts = source.timezone or saved.timezone, source.counts or saved.counts
        return saved.with_(timezone=zone, counts=counts)

    def ask(self, about: str, payload: bytes, serial: int) -> None:
        """`serial` tells a like question from this one, when a fault has it read again."""
        task, key = self.source.task, f"{serial} {hashlib.sha256(payload).hexdigest()}"
        answer = answer_to(self.around.predict, task, question_in(task, payload))
        self.around.answered(self.source, about, key, answer)


class TopicSource(SourceWorker):
    """Works off one source's line in the spool."""

    rest = 1.0  # which leaves the interpreter to the reception, and makes the next batch larger

    def __init__(self, line: str, source: Source, around: Surroundings) -> None:
        super().__init__(f"The source {source.topic}", source, around)
        self.topic, self._line = source.topic or "", line
        self._joined_at_once = _JOINED_AT_ONCE

    def step(self) -> float | None:
        source, spool = self.source, self.around.spool
        options = self.options()
        time.sleep(_GATHER_SECONDS)
        joins = find_task(source.task).joins_messages and not source.ask
        at_once = self._joined_at_once if joins else _SINGLE_AT_ONCE
        if not (waiting := spool.oldest(self._line, at_once)):
            return None
        refusals = self._answer(waiting) if source.ask else self._import(waiting, options)
        # After a crash just here they come again, and nothing is added twice.
        spool.done(self._line, waiting)
        is_sound_backlog = len(waiting) >= _JOINED_AT_ONCE and not refusals
        self._joined_at_once = _SOUND_BACKLOG_AT_ONCE if is_sound_backlog else _JOINED_AT_ONCE
        for why in refusals:
            self.around.reply(f"refused/{source.task}", json.dumps({"error": why}))
        if refusals:
            last = refusals[-1].replace(NOTHING_IMPORTED, "")
            subject, words = f"The topic {self.topic}", "Messages refused: {}.".format
            self.problems.count(subject, len(refusals), words, quote=f" The last: {last}")
        return 0 if spool.oldest(self._line, 1) else None

    def _import(self, waiting: list[Waiting], options: ReadOptions) -> list[str]:
        is_labelled = self.source.labelled
        messages = [
            (each.body, each.about.rpartition("/")[2] if is_labelled else options.label)
            for each in waiting
        ]
        feed = f"the topic {self.topic}"
        return ingest_each(self.around.home, self.source.task, messages, options, feed)

    def _answer(self, waiting: list[Waiting]) -> list[str]:
        self.around.check_asking(self.source.task)
        refusals = []
        for each in waiting:
            try:
                self.ask(each.about, each.body, each.id)
            except Exception as error:
                refusals.append(why_refused(error))
        return refusals


class FolderSource(SourceWorker):
    """Looks into one folder every few seconds."""

    def __init__(self, source: Source, around: Surroundings) -> None:
        super().__init__(f"The source {source.folder}", source, around)
        self._folder = WatchedFolder(
            around.home,
            source.task,
            around.home.folder / (source.folder or ""),
            is_labelled=source.labelled,
            ask=self._ask_about if source.ask else None,
        )

    def step(self) -> float:
        if self.source.ask:
            self.around.check_asking(self.source.task)
        refusals = self._folder.look(self.options())
        words = refusals_in_words(refusals) if refusals else None
        self.problems.note(f"The folder {self.source.folder}", words)
        return LOOK_SECONDS

    def _ask_about(self, path: Path) -> None:
        with path.open("rb") as file:
            self.ask(source_of(path), file.read(MAX_FILE_BYTES + 1), path.stat().st_ctime_ns)


class Questions(Worker):
    """Answers what is asked under `predict/`. It needs no disk, so it works on a full one too."""

    def __init__(self, around: Surroundings) -> None:
        super().__init__("A question", around.problems)
        self._around, self._lock = around, threading.Lock()
        self._waiting: deque[tuple[str, bytes]] = deque()

    def take(self, topic: str, payload: bytes) -> None:
        """`topic` is the task, and after a slash whatever the asker wants to know its answer by."""
        with self._lock:
            size = sum(len(each) for _, each in self._waiting)
            if has_room := len(self._waiting) < MAX_QUESTIONS and size < MAX_QUESTIONS_BYTES:
                self._waiting.append((topic, payload))
        if not has_room:
            self._refuse(topic, "Too many questions are waiting. Ask again later.")
        self.wake()

    def step(self) -> None:
        while self._waiting:
            with self._lock:
                topic, payload = self._waiting.popleft()
            task = topic.partition("/")[0]
            try:
                answer = answer_to(self._around.predict, task, question_in(task, payload))
            except (Refusal, sqlite3.Error) as refusal:
                self._refuse(topic, str(refusal))
            except Exception as error:
                self._refuse(topic, why_refused(error))
            else:
                self._around.reply(f"answer/{topic}", answer.model_dump_json())

    def _refuse(self, topic: str, why: str) -> None:
        self._around.reply(f"answer/{topic}", json.dumps({"error": why}))


def question_in(task: str, payload: bytes) -> Mapping[str, object]:
    field = file_field_of(task)
    if len(payload) > (limit := MAX_FILE_BYTES if field else MAX_QUESTION_BYTES):
        raise Refusal(f"A question has at most {limit:,} bytes.")
    if field is not None:
        return {field: payload}
    try:
        question = json.loads(payload or b"{}")
    except (ValueError, RecursionError):
        question = None
    if not isinstance(question, dict):
        raise Refusal('A question is a JSON object, such as {"household": "17"}.')
    return question
