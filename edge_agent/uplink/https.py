"""Asks the coordinator over HTTPS, as joining and renewing do."""

import json
import ssl
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection

from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.protocol.enrolment import MAX_ADMISSION_BYTES
from nightfleet_core.values import Value

TIMEOUT_SECONDS = 30


class TurnedAway(Exception):
    """The coordinator refused a request over HTTPS. The text is its reason."""


def ask(
    coordinator: HostPort,
    tls: ssl.SSLContext,
    path: str,
    question: Value | None = None,
    timeout: float = TIMEOUT_SECONDS,
) -> bytes:
    """Raises `OSError` if nothing answers, and `ValueError` if something else does."""
    connection = HTTPSConnection(coordinator.host, coordinator.port, timeout=timeout, context=tls)
    try:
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
