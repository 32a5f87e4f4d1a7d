"""Asks the coordinator over HTTPS, as joining and renewing do."""

import json
import ssl
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection

from edge_agent.home.folder import Home
from nightfleet_core.dialling import Proxy, dial
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.protocol.enrolment import MAX_ADMISSION_BYTES
from nightfleet_core.values import Value

TIMEOUT_SECONDS = 30


class TurnedAway(Exception):
    """The coordinator refused a request over HTTPS. The text is its reason."""


def ask(
    home: Home,
    tls: ssl.SSLContext,
    path: str,
    question: Value | None = None,
    timeout: float = TIMEOUT_SECONDS,
) -> bytes:
    """At its usual address, and then at those to which it meant to move. Raises as `ask_at`."""
    identity, proxy, errors = home.reread().identity, home.credentials.proxy(), []
    for address in dict.fromkeys((identity.coordinator, *identity.told_addresses)):
        try:
            answer = ask_at(address, proxy, tls, path, question, timeout)
        except (OSError, ValueError) as error:
            errors.append(error)
            continue
        if errors and tls.verify_mode == ssl.CERT_REQUIRED:
            home.change_identity(coordinator=address)
        return answer
    # A failed handshake says the most: it may be the coordinator, under a new key.
    raise next((each for each in errors if isinstance(each, ssl.SSLError)), errors[0])


def ask_at(
    coordinator: HostPort,
    proxy: Proxy | None,
    tls: ssl.SSLContext,
    path: str,
    question: Value | None = None,
    timeout: float = TIMEOUT_SECONDS,
) -> bytes:
    """Raises `OSError` if nothing answers, and `ValueError` if something else does."""
    connection = HTTPSConnection(coordinator.host, coordinator.port, context=tls)
    try:
        with dial(coordinator, proxy, timeout) as plain:
            connection.sock = tls.wrap_socket(plain, server_hostname=coordinator.host)
        if question is None:
            connection.request("GET", path)
        else:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", path, question.model_dump_json().encode(), headers)
        response = connection.getresponse()
        body = response.read(MAX_ADMISSION_BYTES)
        if response.status == HTTPStatus.FORBIDDEN:
            raise TurnedAway(json.loads(body)["detail"])
        if response.status != HTTPStatus.OK:
            raise ValueError(f"status {response.status}")
    except (HTTPException, LookupError, TypeError) as error:
        raise ValueError(str(error)) from error
    finally:
        connection.close()
    return body
