"""The files, topics and addresses that outputs go to, and how a message gets to each."""

import fcntl
import os
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from pydantic import ValidationError

from edge_agent.home.folder import PLACES_FILE, Home
from edge_agent.home.live_settings import Output
from edge_agent.home.settings import Settings
from edge_agent.serving.api import Predict
from edge_agent.serving.live.site import Rejected, Site
from nightfleet_core.dialling import cause_of
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.task import Answer
from nightfleet_core.values import Value

MAX_PLACES = 512
MAX_EVENTS_FILE_BYTES = 4 * 2**20  # then it becomes NAME.1
HTTP_SECONDS = 10.0

_ANSWER_START = b'{"release":'
_NEVER_TAKEN = (
    *(HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE),
    HTTPStatus.UNPROCESSABLE_ENTITY,
)


class Place(Value):
    """Where an output goes: a file, a topic on a broker, or an HTTP address."""

    name: str
    broker: str | None = None
    is_url: bool = False
    takes_events: bool = False  # each of them; else it holds the newest answer

    def __str__(self) -> str:
        if self.is_url:  # the rest of a webhook's address is its secret
            return f"the address at {urlsplit(self.name).netloc}"
        return f"the topic {self.name} at {self.broker}" if self.broker else f"the file {self.name}"

    @property
    def line(self) -> str:
        """Its name in the outbox."""
        return f"{self.broker or ('url' if self.is_url else 'file')} {self.name}"

    @property
    def keeps_messages(self) -> bool:
        """Whether what went there can be taken back after a forget."""
        return not (self.is_url or (self.broker and self.takes_events))


def places_of(output: Output, settings: Settings) -> list[Place]:
    places = [Place(name=output.file)] if output.file else []
    if output.topic and settings.site_broker:
        places.append(Place(name=output.topic, broker=settings.site_broker.address))
    if output.url:
        places.append(Place(name=output.url.get_secret_value(), is_url=True))
    return [each.with_(takes_events=output.tells_events) for each in places]


def answer_to(predict: Predict, task: str, question: Mapping[str, object]) -> Answer:
    # As text, like the options of `agent predict`: an id is often sent as a number.
    asked = {key: each if isinstance(each, bytes) else str(each) for key, each in question.items()}
    job = asked.pop("job", None)
    return predict(task, None if job is None else str(job), asked)


class _Places(Value):
    places: list[Place]


class UsedPlaces:
    """The places that were ever written to, whose lines may since have left the settings."""

    def __init__(self, home: Home) -> None:
        self._file = home.folder / PLACES_FILE
        self._lock = threading.Lock()

    def all(self) -> list[Place]:
        with suppress(OSError, ValidationError):
            return _Places.model_validate_json(self._file.read_bytes()).places
        return []

    def change(self, add: Iterable[Place] = (), drop: Sequence[Place] = ()) -> None:
        with self._lock, suppress(OSError):
            before = self.all()
            wanted = dict.fromkeys([*before, *add])
            places = [each for each in wanted if each.keeps_messages and each not in drop]
            if places != before:
                text = _Places(places=places[-MAX_PLACES:]).model_dump_json(exclude_defaults=True)
                write_atomically(self._file, text.encode())


def put_answer(
    home: Home, place: Place, answer: str, site: Site | None, token: str | None = None
) -> None:
    """In place of the one before. An empty answer withdraws that one."""
    if place.is_url:
        if answer:
            post(place.name, token, answer.encode())
    elif place.broker:
        # An empty message makes a broker drop the one that it retains.
        connected_to(place, site).deliver([(place.name, answer)], retain=True)
    elif answer:
        write_atomically(home.folder / place.name, f"{answer}\n".encode(), 0o640)
    else:
        _remove_answer(home.folder / place.name)


def connected_to(place: Place, site: Site | None) -> Site:
    if site is None or site.settings.address != place.broker:
        raise Refusal("The site's broker is not connected.")
    return site


def _remove_answer(path: Path) -> None:
    """Another program may have taken the name since, and its file stays."""
    with suppress(FileNotFoundError):
        with path.open("rb") as file:
            is_ours = file.read(len(_ANSWER_START)) == _ANSWER_START
        if is_ours:
            path.unlink()


def append_events(path: Path, events: Sequence[bytes]) -> None:
    """A line for each, but for those that a crash made come again."""
    with _locked(path, os.O_CREAT) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - sum(len(each) + 2 for each in events)))
        end = file.read()
        lines = [each + b"\n" for each in events if each + b"\n" not in end]
        file.write(b"\n" * (end[-1:] not in b"\n") + b"".join(lines))
        file.flush()
        os.fsync(file.fileno())
        if file.tell() > MAX_EVENTS_FILE_BYTES:
            path.replace(f"{path}.1")


def sift_events(path: Path, may_stay: Callable[[bytes], bool]) -> None:
    for each in (path, Path(f"{path}.1")):
        with suppress(FileNotFoundError), _locked(each) as file:
            lines = file.readlines()
            if len(kept := list(filter(may_stay, lines))) < len(lines):
                file.seek(0)
                file.writelines(kept)
                file.truncate()
                os.fsync(file.fileno())


@contextmanager
def _locked(path: Path, flags: int = 0) -> Iterator[BinaryIO]:
    """`agent forget` may sift the file while the agent appends to it."""
    with os.fdopen(os.open(path, os.O_RDWR | flags, 0o640), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


_public_authorities = cache(ssl.create_default_context)


def post(url: str, token: str | None, body: bytes) -> None:
    """It follows no redirect and uses no proxy, so a message goes only where its owner said."""
    parts = urlsplit(url)
    connection = (
        HTTPSConnection(parts.netloc, timeout=HTTP_SECONDS, context=_public_authorities())
        if parts.scheme == "https"
        else HTTPConnection(parts.netloc, timeout=HTTP_SECONDS)
    )
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with closing(connection):
            path = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
            connection.request("POST", path, body, headers)
            status = connection.getresponse().status
    except (OSError, HTTPException, UnicodeError) as error:
        cause = cause_of(error) if isinstance(error, OSError) else "its answer is not HTTP"
        raise Refusal(f"It is not reached: {cause}. It is tried again.") from error
    if status in _NEVER_TAKEN:
        raise Rejected(f"It answers with status {status}.")
    if not HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
        raise Refusal(f"It answers with status {status}. It is tried again.")
