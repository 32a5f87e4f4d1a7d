"""The local HTTP API. It is the standard library's server, to keep the agent small."""

import hmac
import json
import logging
import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from tempfile import SpooledTemporaryFile
from urllib.parse import parse_qsl, quote, unquote, urlencode

from pydantic import ValidationError

from edge_agent.health.status import status_of
from edge_agent.home.folder import Home
from edge_agent.home.settings import SETTINGS_FILE
from edge_agent.records.payloads import ingest_payloads, limit_of
from edge_agent.serving.api_access import user_behind
from edge_agent.serving.api_connections import MAX_HEAD_BYTES, HeadTooLong, RequestReader, Server
from edge_agent.serving.scorecard import ALL_DAYS, alarms_of, scorecard_of
from edge_agent.serving.scorekeeper import Scorekeeper
from edge_agent.serving.shelf import NothingServed
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.plugins import find_task
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.storage.faults import describe_fault, is_disk_fault
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import MAX_FILE_BYTES, ROUTE, Answer

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8472
MAX_PARAMETERS = 32
PIECE_BYTES = 64 * 1024

# Drawn at each start for `agent predict`, which thus works wherever the home can be read.
_OWN_TOKEN_FILE = "api-token"
_GIVE_TOKEN = "the header Authorization: Bearer TOKEN"
_SET_TOKEN = f"Set a token under [api] in {SETTINGS_FILE}, restart the agent, and give"
_OWN_NAMES = (LOOPBACK, "localhost", "[::1]")
_LISTS = {name for name, field in ReadOptions.model_fields.items() if field.default == ()}

Predict = Callable[[str, str | None, Mapping[str, object]], Answer]  # task, job, question


@contextmanager
def serving_api(
    home: Home, port: int | None, predict: Predict, keeper: Scorekeeper | None = None
) -> Iterator[HostPort]:
    """Without a port it takes the usual one or, as when agents share a machine, any free one."""
    settings = home.settings().current.api
    with _listen(settings.listen, settings.port if port is None else port) as server:
        server.home, server.predict, server.keeper = home, predict, keeper
        server.token = settings.token.get_secret_value() if settings.token else None
        with suppress(OSError):  # a full disk must not end the serving
            write_atomically(home.folder / _OWN_TOKEN_FILE, server.own_token.encode())
        threading.Thread(target=server.serve_forever, args=[2], daemon=True).start()
        try:
            host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(settings.listen, settings.listen)
            yield HostPort(host=host, port=server.server_port)
        finally:
            server.socket.shutdown(socket.SHUT_RDWR)  # which wakes it at once
            server.shutdown()


def file_field_of(task: str) -> str | None:
    return None if task == ROUTE else find_task(task).question_type.file_field()


def ask_running_agent(
    home: Home, api: HostPort, task: str, asked: Mapping[str, object], as_json: bool
) -> str:
    return get_from_running_agent(home, api, f"/predict/{quote(task)}?{urlencode(asked)}", as_json)


def get_from_running_agent(home: Home, api: HostPort, path: str, as_json: bool = True) -> str:
    connection = HTTPConnection(api.host, api.port, timeout=60)
    try:
        headers = {"Accept": "application/json" if as_json else "text/plain"}
        headers["Authorization"] = f"Bearer {_token_for(home)}"
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        body = response.read().decode()
    finally:
        connection.close()
    if response.status != HTTPStatus.OK:
        raise Refusal(json.loads(body)["error"])
    return body.rstrip()


def _token_for(home: Home) -> str:
    if (token := home.settings().current.api.token) is not None:
        return token.get_secret_value()
    with suppress(OSError):
        return (home.folder / _OWN_TOKEN_FILE).read_text()
    return ""


class _Server(Server):
    home: Home
    predict: Predict
    keeper: Scorekeeper | None
    token: str | None

    def __init__(self, address: str, port: int) -> None:
        self.own_token = secrets.token_urlsafe(32)
        # Each file costs megabytes. So one is worked on, one arrives in memory, the rest on disk.
        self.working, self.arriving = threading.Lock(), threading.Lock()
        super().__init__(address, port, _Handler)


def _listen(address: str, port: int | None) -> _Server:
    try:
        return _Server(address, DEFAULT_PORT if port is None else port)
    except OSError as error:
        if port is None:
            return _listen(address, 0)
        raise Refusal(
            f"The local API cannot listen on {address}, port {port}: {error.strerror}. "
            "Stop the program that uses the port, or give another --api-port."
        ) from error


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def handle(self) -> None:
        self.rfile.close()
        self.rfile = RequestReader(self.connection.makefile("rb", buffering=0))
        with suppress(OSError):  # the asker has left, or has made way
            try:
                super().handle()
            except HeadTooLong:
                self.requestline, self.request_version = "", self.protocol_version
                words = f"A request's line and headers have at most {MAX_HEAD_BYTES >> 10} KiB."
                self._fail(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, words)

    def do_GET(self) -> None:
        try:
            self._route()
        except NothingServed as refusal:
            self._fail(HTTPStatus.SERVICE_UNAVAILABLE, str(refusal))
        except Refusal as refusal:
            self._fail(HTTPStatus.BAD_REQUEST, str(refusal))
        except (ConnectionError, TimeoutError):
            return  # the asker has left
        except Exception:
            log.exception("The local API met an error")
            self._fail(HTTPStatus.INTERNAL_SERVER_ERROR, "The agent met an error; see its log.")

    do_POST = do_GET  # noqa: N815

    def log_message(self, format: str, *args: object) -> None:
        """Log no request: its address names a household."""

    def _route(self) -> None:
        path, _, query = self.path.partition("?")
        if path == "/healthz":
            self._reply(json.dumps({"status": "ok"}))
        elif objection := self._objection():
            self._fail(*objection)
        else:
            self.server.admit(self.connection)
            self._serve(path, query)

    def _objection(self) -> tuple[HTTPStatus, str] | None:
        """A token that is set binds the owner and root too, since a proxy may run as either."""
        if self._bears(self.server.token) or self._bears(self.server.own_token):
            return None
        if self.server.token:
            return HTTPStatus.UNAUTHORIZED, f"Give {_GIVE_TOKEN}."
        named = self.headers.get("Host", LOOPBACK).lower()
        # A web page can point its own name at loopback to read answers, and can post anywhere.
        if not {named, named.rpartition(":")[0]} & {*_OWN_NAMES} or "Origin" in self.headers:
            return HTTPStatus.FORBIDDEN, f"Ask for {LOOPBACK} or localhost, and not from a page."
        user = user_behind(self.connection)
        if user in (0, os.geteuid(), self.server.home.folder.stat().st_uid):
            return None
        cause = (
            "This system does not tell which user is asking."
            if user is None
            else "Only root and the owner of the agent's home may ask without a token."
        )
        return HTTPStatus.UNAUTHORIZED, f"{cause} {_SET_TOKEN} {_GIVE_TOKEN}."

    def _bears(self, token: str | None) -> bool:
        shown = self.headers.get("Authorization", "").encode(errors="replace")
        return token is not None and hmac.compare_digest(shown, f"Bearer {token}".encode())

    def _serve(self, path: str, query: str) -> None:
        if path == "/status":
            self._reply(json.dumps(status_of(self.server.home)))
        elif path.startswith(("/predict/", "/records/")):
            kind, _, task = path[1:].partition("/")
            serve = self._predict if kind == "predict" else self._ingest
            serve(unquote(task), _parameters(query))
        elif path == "/alarms" and (keeper := self.server.keeper):
            self._reply(json.dumps(alarms_of(self.server.home, keeper)))
        elif path.startswith("/scorecard/") and (keeper := self.server.keeper):
            task, days = unquote(path.removeprefix("/scorecard/")), _days(_parameters(query))
            self._reply(json.dumps(scorecard_of(self.server.home, keeper, task, days)))
        else:
            paths = "/predict/TASK, /records/TASK, /scorecard/TASK, /alarms, /status and /healthz"
            self._fail(HTTPStatus.NOT_FOUND, f"The paths are {paths}.")

    def _ingest(self, task: str, given: dict[str, str]) -> None:
        with self._body("records", limit_of(given.get("label"))) as body:
            options = _read_options(given)
            [result] = ingest_payloads(self.server.home, task, [body], options, "the local API")
            del body  # before the client is waited for
        self._reply(json.dumps(asdict(result)))

    def _predict(self, task: str, asked: dict[str, str]) -> None:
        """For a question that holds a file, the body is that file."""
        job, field = asked.pop("job", None), file_field_of(task)
        if field is None:
            answer = self.server.predict(task, job, asked)
        else:
            with self._body(field, MAX_FILE_BYTES) as body:
                answer = self.server.predict(task, job, asked | {field: body})
                del body
        if self.headers.get("Accept") == "text/plain":
            self._reply(answer.in_full(), kind="text/plain; charset=utf-8")
        else:
            self._reply(answer.model_dump_json())

    @contextmanager
    def _body(self, what: str, limit: int) -> Iterator[bytes]:
        """Its turn to be worked on comes only once it is whole, so nobody waits for its sender."""
        length = self.headers.get("Content-Length", "")
        if self.command != "POST" or not length.isdecimal() or len(length) > 20:
            raise Refusal(f"POST the {what} itself, with its length: curl --data-binary @FILE")
        if int(length) > limit:
            raise Refusal(f"The {what} is over the limit of {limit >> 20} MiB.")
        with ExitStack() as held:
            in_memory = PIECE_BYTES
            if int(length) > PIECE_BYTES and self.server.arriving.acquire(blocking=False):
                held.callback(self.server.arriving.release)
                in_memory = limit
            folder = str(self.server.home.folder)
            spool = held.enter_context(SpooledTemporaryFile(in_memory, dir=folder))
            self._receive(spool, int(length))
            with self.server.working:
                yield spool.read()

    def _receive(self, spool: SpooledTemporaryFile[bytes], length: int) -> None:
        try:
            with self.server.waiting_for(self.connection):
                while missing := length - spool.tell():
                    if not spool.write(self.rfile.read(min(missing, PIECE_BYTES))):
                        raise ConnectionError
            spool.seek(0)
        except OSError as error:
            if not is_disk_fault(error):
                raise
            fault = describe_fault(error, self.server.home.folder)
            raise Refusal(f"{fault} Send one file at a time, or make room.") from error

    def _fail(self, status: HTTPStatus, error: str) -> None:
        self._reply(json.dumps({"error": error}), status)

    def _reply(
        self, text: str, status: HTTPStatus = HTTPStatus.OK, kind: str = "application/json"
    ) -> None:
        body = f"{text}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        with self.server.waiting_for(self.connection):
            self.end_headers()
            self.wfile.write(body)


def _days(given: dict[str, str]) -> int:
    days = given.pop("days", str(ALL_DAYS))
    if given or not (days.isdecimal() and len(days) < 6 and 0 < int(days) <= ALL_DAYS):
        raise Refusal(f"The one parameter is days, a whole number from 1 to {ALL_DAYS}.")
    return int(days)


def _read_options(given: dict[str, str]) -> ReadOptions:
    lists = {key: given[key].split(",") for key in _LISTS & given.keys()}
    if unknown := sorted(given.keys() - ReadOptions.model_fields.keys()):
        raise Refusal(f'"{unknown[0]}" is none of: {", ".join(ReadOptions.model_fields)}.')
    try:
        return ReadOptions.model_validate(given | lists)
    except ValidationError as error:
        raise Refusal(f"A parameter is wrong. {explain(error)}") from error


def _parameters(query: str) -> dict[str, str]:
    try:
        # curl sends letters beyond ASCII as they are typed, and http.server reads them as Latin-1.
        text = query.encode("latin-1").decode()
        pairs = parse_qsl(text, True, errors="strict", max_num_fields=MAX_PARAMETERS)
    except ValueError as error:
        raise Refusal(f"A query is UTF-8, with at most {MAX_PARAMETERS} parameters.") from error
    if len(dict(pairs)) < len(pairs):
        raise Refusal("A parameter is given twice. Ask one question at a time.")
    return dict(pairs)
