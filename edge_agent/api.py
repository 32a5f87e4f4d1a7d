"""The local HTTP API, on loopback. It is the standard library's server, to keep the agent small."""

import json
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode

from edge_agent.serving import NothingServed
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_task
from nightfleet_core.protocol.addresses import Endpoint
from nightfleet_core.task import MAX_FILE_BYTES, Answer
from nightfleet_core.values import Json

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8472
MAX_PARAMETERS = 32

Predict = Callable[[str, str | None, Mapping[str, object]], Answer]  # task, job, question


@contextmanager
def serving_api(
    port: int | None, predict: Predict, status: Callable[[], Json]
) -> Iterator[Endpoint]:
    """Without a port it takes the usual one or, as when agents share a machine, any free one."""
    with _listen(port) as server:
        server.predict, server.status = predict, status
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Endpoint(host=LOOPBACK, port=server.server_port)
        finally:
            server.shutdown()


def ask_running_agent(api: Endpoint, task: str, asked: Mapping[str, object], as_json: bool) -> str:
    connection = HTTPConnection(api.host, api.port, timeout=60)
    try:
        headers = {"Accept": "application/json" if as_json else "text/plain"}
        connection.request("GET", f"/predict/{quote(task)}?{urlencode(asked)}", headers=headers)
        response = connection.getresponse()
        body = response.read().decode()
    finally:
        connection.close()
    if response.status != HTTPStatus.OK:
        raise Refusal(json.loads(body)["error"])
    return body.rstrip()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64
    one_file_at_a_time = threading.Lock()  # each costs megabytes
    predict: Predict
    status: Callable[[], Json]


def _listen(port: int | None) -> _Server:
    try:
        return _Server((LOOPBACK, DEFAULT_PORT if port is None else port), _Handler)
    except OSError as error:
        if port is None:
            return _listen(0)
        raise Refusal(
            f"The local API cannot listen on port {port}: {error.strerror}. "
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

    def do_POST(self) -> None:
        with self.server.one_file_at_a_time:
            self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        """Log no request: its address names a household."""

    def _route(self) -> None:
        path, _, query = self.path.partition("?")
        # A web page can point its own name at loopback, and then read the answers.
        host = self.headers.get("Host", LOOPBACK).partition(":")[0].lower()
        if host not in (LOOPBACK, "localhost"):
            self._fail(HTTPStatus.FORBIDDEN, f"Ask for {LOOPBACK} or localhost.")
        elif path == "/healthz":
            self._reply(json.dumps({"status": "ok"}))
        elif path == "/status":
            self._reply(json.dumps(self.server.status()))
        elif path.startswith("/predict/"):
            self._predict(unquote(path.removeprefix("/predict/")), _parameters(query))
        else:
            self._fail(HTTPStatus.NOT_FOUND, "The paths are /predict/TASK, /status and /healthz.")

    def _predict(self, task: str, asked: dict[str, str]) -> None:
        answer = self.server.predict(task, asked.pop("job", None), asked | self._file(task))
        if self.headers.get("Accept") == "text/plain":
            self._reply(answer.in_words(), kind="text/plain; charset=utf-8")
        else:
            self._reply(answer.model_dump_json())

    def _file(self, task: str) -> dict[str, bytes]:
        """For a question that holds a file, the body is that file."""
        field = find_task(task).question_type.file_field()
        if field is None:
            return {}
        length = self.headers.get("Content-Length", "")
        if self.command != "POST" or not length.isdecimal() or len(length) > 20:
            raise Refusal(f"POST the {field} itself, with its length: curl --data-binary @FILE")
        if int(length) > MAX_FILE_BYTES:
            raise Refusal(f"The {field} is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        return {field: self.rfile.read(int(length))}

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
