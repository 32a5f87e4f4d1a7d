"""The local API answers only those who may ask, and no client can hold up another."""

import json
import os
import socket
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from edge_agent.serving import api_access
from edge_agent.serving.api import ask_running_agent, serving_api
from edge_agent.serving.api_connections import MAX_CONNECTIONS
from nightfleet_core.task import Answer
from tests.records.homes import new_home

NOBODY, SERVICE = 65534, 10001
TOKEN = "a-token-of-some-length"
RECORD = b'{"household_id": "17", "opened_time": "2024-04-12T09:00:00"}'

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


class Said(Answer):
    size: int

    def in_words(self):
        return "at seven"


def predict(task, job, question):
    return Said(release=1, size=len(question.get("image", b"")))


@pytest.fixture
def home(tmp_path):
    return new_home(tmp_path / "home")


@pytest.fixture
def api(home):
    with serving_api(home, 0, predict) as address:
        yield address


def connect(api, user=None, host=None):
    """A socket belongs to the user who made it."""
    host, own = host or api.host, os.geteuid()
    os.seteuid(own if user is None else user)
    try:
        connection = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    finally:
        os.seteuid(own)
    connection.settimeout(8)
    connection.connect((host, api.port))
    return connection


def head(path, length=None, token=None):
    lines = [f"{'GET' if length is None else 'POST'} {path} HTTP/1.0"]
    lines += [f"Content-Length: {length}"] * (length is not None)
    lines += [f"Authorization: Bearer {token}"] * (token is not None)
    return "\r\n".join([*lines, "", ""]).encode()


def reply_on(connection):
    with connection, connection.makefile("rb") as stream:
        top, _, body = stream.read().partition(b"\r\n\r\n")
    return int(top.split()[1]), json.loads(body)


def request(api, path="/predict/travel", body=None, token=None, **who):
    connection = connect(api, **who)
    connection.sendall(head(path, body and len(body), token) + (body or b""))
    return reply_on(connection)


@contextmanager
def stalled(api, count, sent):
    with ExitStack() as held:
        connections = []
        for _ in range(count):
            connections.append(held.enter_context(connect(api)))
            connections[-1].sendall(sent)
        yield connections


@as_root
def test_another_user_of_the_gateway_gets_only_the_health_check(api, home):
    for path, body in (("/predict/travel", None), ("/status", None), ("/records/travel", RECORD)):
        status, answer = request(api, path, body, user=NOBODY)
        assert (status, "token under [api]" in answer["error"]) == (401, True)
    assert request(api, token="", user=NOBODY)[0] == 401
    assert not home.holdings()
    assert request(api, "/healthz", user=NOBODY)[0] == 200
    assert request(api)[0] == 200


@as_root
@pytest.mark.parametrize(
    ("listen", "host"), [("127.0.0.1", None), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", None)]
)
def test_a_service_user_that_owns_the_home_needs_no_token(home, listen, host):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        if ":" in (host or listen):
            pytest.skip("this machine has no IPv6")
    home.settings().path.write_text(f'[api]\nlisten = "{listen}"')
    os.chown(home.folder, SERVICE, SERVICE)
    with serving_api(home, 0, predict) as api:
        statuses = [request(api, user=user, host=host)[0] for user in (SERVICE, 0, NOBODY)]
    assert statuses == [200, 200, 401]


@as_root
def test_a_token_lets_another_user_in_and_binds_root_too(home):
    home.settings().path.write_text(f'[api]\ntoken = "{TOKEN}"')
    with serving_api(home, 0, predict) as api:
        assert request(api, token=TOKEN, user=NOBODY)[0] == 200
        assert (request(api, token="wrong", user=NOBODY)[0], request(api)[0]) == (401, 401)
        assert ask_running_agent(home, api, "travel", {}, False) == "at seven"


@as_root
@pytest.mark.parametrize("lacks", ["tables", "sock_diag"])
def test_a_user_who_hangs_up_at_once_does_not_pass_for_root(lacks, tmp_path, monkeypatch):
    if lacks == "tables":
        monkeypatch.setattr(api_access, "PROC", tmp_path / "no-proc")
    else:
        monkeypatch.delattr(socket, "AF_NETLINK")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = type("Address", (), {"host": "127.0.0.1", "port": listener.getsockname()[1]})
        with connect(address, NOBODY) as theirs, listener.accept()[0] as ours:
            assert api_access.user_behind(ours) == NOBODY
            theirs.shutdown(socket.SHUT_WR)
            assert api_access.user_behind(ours) == NOBODY
            theirs.close()
            assert api_access.user_behind(ours) is None


def test_where_the_user_cannot_be_known_only_the_command_gets_in(api, home, tmp_path, monkeypatch):
    monkeypatch.setattr(api_access, "PROC", tmp_path / "no-proc")
    monkeypatch.delattr(socket, "AF_NETLINK")
    status, answer = request(api)
    assert (status, "does not tell which user" in answer["error"]) == (401, True)
    assert ask_running_agent(home, api, "travel", {}, False) == "at seven"


@pytest.mark.parametrize(
    "sent", [b"", b"GET /predict/tra", head("/records/travel", 1000) + b"{"], ids=repr
)
def test_stalled_clients_hold_up_no_other(api, sent):
    before = threading.active_count()
    with stalled(api, 2 * MAX_CONNECTIONS, sent):
        assert request(api)[0] == 200
        assert request(api, "/records/travel", RECORD)[1]["added"] == 1
        assert threading.active_count() <= before + MAX_CONNECTIONS + 4


def test_a_slow_upload_holds_up_no_other_and_outlasts_a_crowd_of_idlers(api):
    image = bytes(300_000)
    with stalled(api, 1, head("/predict/vision", len(image)) + image[:1000]) as [slow]:
        assert request(api, "/predict/vision", image)[1]["size"] == len(image)
        with stalled(api, 2 * MAX_CONNECTIONS, b""):
            assert request(api)[0] == 200
        slow.sendall(image[1000:])
        assert reply_on(slow)[1]["size"] == len(image)


def test_more_askers_than_places_are_all_answered(home):
    def slowly(*asked):
        time.sleep(0.3)
        return predict(*asked)

    def status(connection):
        return reply_on(connection)[0]

    with (
        serving_api(home, 0, slowly) as api,
        stalled(api, 100, head("/predict/travel")) as connections,
        ThreadPoolExecutor(4) as pool,
    ):
        assert set(pool.map(status, connections)) == {200}


def test_uploads_that_are_under_way_do_not_add_up_in_memory(api):
    most = head("/predict/vision", 2**22) + bytes(2**22 - 1)
    request(api, "/predict/vision", b"loads the task")
    tracemalloc.start()
    try:
        with stalled(api, 12, most) as connections:
            for connection in connections:
                connection.sendall(b"!")
            assert {reply_on(each)[1]["size"] for each in connections} == {2**22}
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**22
    finally:
        tracemalloc.stop()


def test_endless_headers_are_refused(api):
    with stalled(api, 1, b"GET /healthz HTTP/1.0\r\nA: ".ljust(32 * 1024, b"a")) as [connection]:
        assert reply_on(connection)[0] == 431
