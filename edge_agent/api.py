"""The local HTTP API. It is the standard library's server, to keep the agent small."""

import hmac
import json
import logging
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from pydantic import ValidationError

from edge_agent.home import Home
from edge_agent.records.feeds.payloads import MAX_PAYLOAD_BYTES, ingest_payloads
from edge_agent.serving import NothingServed
from edge_agent.settings import Api
from edge_agent.status import status_of
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.plugins import find_task
from nightfleet_core.protocol.addresses import Endpoint
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import MAX_FILE_BYTES, Answer

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8472
MAX_PARAMETERS, MAX_CONNECTIONS = 32, 64

_OWN_NAMES = (LOOPBACK, "localhost", "[::1]")
_LISTS = {name for name, field in ReadOptions.model_fields.items() if field.default == ()}

Predict = Callable[[str, str | None, Mapping[str, object]], Answer]  # task, job, question


@contextmanager
def serving_api(home: Home, port: int | None, predict: Predict) -> Iterator[Endpoint]:
    """Without a port it takes the usual one or, as when agents share a machine, any free one."""
    settings = home.settings().current.api
    with _listen(settings.listen, settings.port if port is None else port) as server:
        server.home, server.predict, server.token = home, predict, _token_of(settings)
        threading.Thread(target=server.serve_forever, args=[2], daemon=True).start()
        try:
            host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(settings.listen, settings.listen)
            yield Endpoint(host=host, port=server.server_port)
        finally:
            server.socket.shutdown(socket.SHUT_RDWR)  # which wakes it at once
            server.shutdown()


def ask_running_agent(
    api: Endpoint, settings: Api, task: str, asked: Mapping[str, object], as_json: bool
) -> str:
    connection = HTTPConnection(api.host, api.port, timeout=60)
    try:
        headers = {"Accept": "application/json" if as_json else "text/plain"}
        headers["Authorization"] = _token_of(settings)
        connection.request("GET", f"/predict/{quote(task)}?{urlencode(asked)}", headers=headers)
        response = connection.getresponse()
        body = response.read().decode()
    finally:
        connection.close()
    if response.status != HTTPStatus.OK:
        raise Refusal(json.loads(body)["error"])
    return body.rstrip()


def _token_of(settings: Api) -> str:
    return "" if settings.token is None else f"Bearer {settings.token.get_secret_value()}"


class _Server(ThreadingHTTPServer):
    request_queue_size = MAX_CONNECTIONS
    one_file_at_a_time = threading.Lock()  # each costs megabytes
    home: Home
    predict: Predict
    token: str

    def __init__(self, address: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        super().__init__((address, port), _Handler)

    def verify_request(self, *_: object) -> bool:
        return self._room.acquire(timeout=10)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        finally:
            self._room.release()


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

    def do_GET(self) -> None:
        try:
            self._route()
        except NothingServed as refusal:
            self._fail(HTTPStatus.SERVICE_UNAVAILABLE, str(refusal))
        except Refusal as refusal:
            self._fail(HTTPStatus.BAD_REQUEST, str(refusal))
        except ConnectionError:
            return  # the asker has left
        except Exception:
            log.exception("The local API met an error")
            self._fail(HTTPStatus.INTERNAL_SERVER_ERROR, "The agent met an error; see its log.")

    do_POST = do_GET  # noqa: N815

    def log_message(self, format: str, *args: object) -> None:
        """Log no request: its address names a household."""

    def _route(self) -> None:
        path, _, query = self.path.partition("?")
        host = self.headers.get("Host", LOOPBACK).rpartition(":")[0] or self.headers.get(
            "Host", LOOPBACK
        )
        shown = self.headers.get("Authorization", "").encode(errors="replace")
        if path == "/healthz":
            self._reply(json.dumps({"status": "ok"}))
        elif self.server.token and not hmac.compare_digest(shown, self.server.token.encode()):
            self._fail(HTTPStatus.UNAUTHORIZED, "Give the header Authorization: Bearer TOKEN.")
        # A web page can point its own name at loopback to read answers, and can post anywhere.
        elif not self.server.token and (host.lower() not in _OWN_NAMES or "Origin" in self.headers):
            self._fail(
                HTTPStatus.FORBIDDEN, f"Ask for {LOOPBACK} or localhost, and not from a page."
            )
        elif path == "/status":
            self._reply(json.dumps(status_of(self.server.home)))
        elif path.startswith(("/predict/", "/records/")):
            kind, _, task = path[1:].partition("/")
            with self.server.one_file_at_a_time if self.command == "POST" else nullcontext():
                (self._predict if kind == "predict" else self._ingest)(
                    unquote(task), _parameters(query)
                )
        else:
            paths = "/predict/TASK, /records/TASK, /status and /healthz"
            self._fail(HTTPStatus.NOT_FOUND, f"The paths are {paths}.")

    def _ingest(self, task: str, given: dict[str, str]) -> None:
        body = self._body("records", MAX_PAYLOAD_BYTES)
        lists = {key: given[key].split(",") for key in _LISTS & given.keys()}
        if unknown := sorted(given.keys() - ReadOptions.model_fields.keys()):
            raise Refusal(f'"{unknown[0]}" is none of: {", ".join(ReadOptions.model_fields)}.')
        try:
            options = ReadOptions.model_validate(given | lists)
        except ValidationError as error:
            raise Refusal(f"A parameter is wrong. {explain(error)}") from error
        [result] = ingest_payloads(self.server.home, task, [body], options, "the local API")
        self._reply(json.dumps(asdict(result)))

    def _predict(self, task: str, asked: dict[str, str]) -> None:
        answer = self.server.predict(task, asked.pop("job", None), asked | self._file(task))
        if self.headers.get("Accept") == "text/plain":
            self._reply(answer.in_words(), kind="text/plain; charset=utf-8")
        else:
            self._reply(answer.model_dump_json())

    def _file(self, task: str) -> dict[str, bytes]:
        """For a question that holds a file, the body is that file."""
        field = find_task(task).question_type.file_field()
        return {} if field is None else {field: self._body(field, MAX_FILE_BYTES)}

    def _body(self, what: str, limit: int) -> bytes:
        length = self.headers.get("Content-Length", "")
        if self.command != "POST" or not length.isdecimal() or len(length) > 20:
            raise Refusal(f"POST the {what} itself, with its length: curl --data-binary @FILE")
        if int(length) > limit:
            raise Refusal(f"The {what} is over the limit of {limit >> 20} MiB.")
        if len(body := self.rfile.read(int(length))) < int(length):
            raise ConnectionError
        return body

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
        self.end_headers()
        self.wfile.write(body)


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
