"""Puts answers out, and after a forget replaces or withdraws each one that was ever put out."""

import json
import sqlite3
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from edge_agent.home.folder import PLACES_FILE, Home
from edge_agent.home.settings import Output, Settings
from edge_agent.serving.api import Predict
from edge_agent.serving.shelf import Shelf, no_fleet
from edge_agent.serving.site import Site
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_task
from nightfleet_core.task import MAX_FILE_BYTES, Answer
from nightfleet_core.values import Value

MAX_PLACES = 512

_ANSWER_START = b'{"release":'

MAX_QUESTION_BYTES = 8192


class Place(Value):
    """Where an answer is put: a file, or a topic on a broker."""

    name: str
    broker: str | None = None

    def __str__(self) -> str:
        return f"the topic {self.name} at {self.broker}" if self.broker else f"the file {self.name}"


class _Places(Value):
    places: list[Place]


class Outputs:
    """Writes answers to the files and topics of settings.toml, and remembers where they went."""

    def __init__(self, home: Home, settings: Settings, predict: Predict) -> None:
        self._home, self._outputs, self._predict = home, settings.outputs, predict
        self._file = home.folder / PLACES_FILE
        self._broker = settings.site_broker and settings.site_broker.address

    def put_out(self, output: Output, site: Site | None) -> None:
        answer = answer_to(self._predict, output.task, output.question)
        if new := [each for each in self._places_of(output) if each not in self._remembered()]:
            self._remember([*self._remembered(), *new])  # its lines may leave the settings
        if output.file is not None:
            self._write(output.file, answer)
        if output.topic is not None and site is not None:
            site.publish(output.topic, answer, retain=True)

    def renew(self, site: Site | None) -> list[Place]:
        """Return the places that may still hold an older answer."""
        answers: dict[Place, str | None] = dict.fromkeys(self._remembered())
        for output in self._outputs:
            answers |= dict.fromkeys(self._places_of(output), self._answer(output))
        left = [place for place, answer in answers.items() if not self._put(place, answer, site)]
        in_use = [place for output in self._outputs for place in self._places_of(output)]
        self._remember([*dict.fromkeys([*left, *in_use])])
        return left

    def can_reach(self, place: Place) -> bool:
        return place.broker in (None, self._broker)

    def _answer(self, output: Output) -> str | None:
        """None if there is none now, as for a question about the very household."""
        with suppress(Refusal, OSError, sqlite3.Error):
            return answer_to(self._predict, output.task, output.question)
        return None

    def _put(self, place: Place, answer: str | None, site: Site | None) -> bool:
        if place.broker is not None:
            # An empty message makes a broker drop the one that it retains.
            return self.can_reach(place) and bool(site and site.retain(place.name, answer or ""))
        with suppress(OSError):
            if answer is not None:
                self._write(place.name, answer)
                return True
        try:
            _remove_answer(self._home.folder / place.name)
        except OSError:
            return False
        return True

    def _write(self, file: str, answer: str) -> None:
        self._home.write(self._home.folder / file, f"{answer}\n".encode(), 0o640)

    def _places_of(self, output: Output) -> list[Place]:
        places = [Place(name=output.file)] if output.file else []
        if output.topic and self._broker:
            places.append(Place(name=output.topic, broker=self._broker))
        return places

    def _remembered(self) -> list[Place]:
        with suppress(OSError, ValidationError):
            return _Places.model_validate_json(self._file.read_bytes()).places
        return []

    def _remember(self, places: list[Place]) -> None:
        if places != self._remembered():
            text = _Places(places=places[-MAX_PLACES:]).model_dump_json()
            with suppress(OSError):
                self._home.write(self._file, text.encode())


def _remove_answer(path: Path) -> None:
    """Another program may have taken the name since, and its file stays."""
    with suppress(FileNotFoundError):
        with path.open("rb") as file:
            is_ours = file.read(len(_ANSWER_START)) == _ANSWER_START
        if is_ours:
            path.unlink()


def renew_from_a_command(home: Home) -> list[str]:
    """It needs no running agent. Return a sentence for each place that is not renewed yet."""
    settings = home.settings().current

    def predict(task: str, job: str | None, asked: Mapping[str, object]) -> Answer:
        return shelf().predict(task, job, asked, no_fleet)

    shelf, outputs = cache(lambda: Shelf(home)), Outputs(home, settings, predict)
    with ExitStack() as held:
        site = None
        if settings.site_broker is not None:
            with suppress(OSError):  # such as an authority's file that is missing
                site = held.enter_context(closing(Site(home, settings.site_broker, topics=None)))
                site.wait_until_up()
        left = outputs.renew(site)
    return [
        f"An older answer may still be in {place}. "
        + (
            "The agent replaces it as soon as it runs and can reach it."
            if outputs.can_reach(place)
            else "The settings no longer name that broker, so clear it there yourself."
        )
        for place in left
    ]


def answer_to(predict: Predict, task: str, question: Mapping[str, object]) -> str:
    # As text, like the options of `agent predict`: an id is often sent as a number.
    asked = {key: each if isinstance(each, bytes) else str(each) for key, each in question.items()}
    job = asked.pop("job", None)
    return predict(task, None if job is None else str(job), asked).model_dump_json()


def question_in(task: str, payload: bytes) -> Mapping[str, object]:
    field = find_task(task).question_type.file_field()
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
