"""Gathers traffic forecasts, of this device and of traffic nodes.

A node is only ever asked for all its stations, and for the next steps or a whole day. So it learns
no origin, destination or wished time.
"""

import json
import ssl
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import date
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from pydantic import ValidationError

from edge_agent.home.live_settings import SiteBroker
from edge_agent.home.route_settings import TrafficNode
from edge_agent.serving.api import Predict
from edge_agent.serving.shelf import NothingServed
from nightfleet_core.dialling import cause_of
from nightfleet_core.errors import Refusal
from nightfleet_tasks.routes.conditions import Outlook, Outlooks, outlooks_of
from nightfleet_tasks.traffic.serving.questions import TrafficAnswer

MOST_BYTES = 32 << 20
FRESH_SECONDS = 60  # for which an answer, or a failure, stands in for the next

_HTTP_SECONDS = 12  # a node may itself wait five for its peers
_RETAINED_SECONDS = 3
_THIS_DEVICE, _UNREACHED = "this device", "It is not reached"


class Fetched(NamedTuple):
    """What one source gave for one question."""

    source: str
    outlooks: Outlooks
    release: int = 0
    problem: str = ""


class Forecasts:
    """Asks the sources, and remembers for a minute what they said."""

    def __init__(self, folder: Path, predict: Predict) -> None:
        self._folder, self._predict = folder, predict
        self._kept: dict[tuple[TrafficNode | None, date | None], Fetched] = {}
        self._kept_until = 0.0

    def gather(
        self, nodes: Sequence[TrafficNode], broker: SiteBroker | None, days: Sequence[date]
    ) -> list[Fetched]:
        """The nearest forecasts come first."""
        if time.monotonic() > self._kept_until:
            self._kept, self._kept_until = {}, time.monotonic() + FRESH_SECONDS
        ask = partial(self._ask, broker=broker, days=days)
        with ThreadPoolExecutor(max(len(nodes), 1)) as pool:
            of_nodes = pool.map(ask, nodes)
            fetched = [each for its in (ask(None), *of_nodes) for each in its]
        return sorted(fetched, key=lambda each: max(map(_span, each.outlooks.values()), default=0))

    def _ask(
        self, node: TrafficNode | None, broker: SiteBroker | None, days: Sequence[date]
    ) -> list[Fetched]:
        kept, told = self._kept, []
        for day in [None, *(days if node is None or node.url else ())]:
            if (node, day) not in kept:
                try:
                    kept[node, day] = _fetched(node, partial(self._answer, node, broker, day))
                except NothingServed:
                    return []
            told.append(kept[node, day])
            if told[-1].problem.startswith(_UNREACHED):
                break
        return told

    def _answer(
        self, node: TrafficNode | None, broker: SiteBroker | None, day: date | None
    ) -> TrafficAnswer:
        if node is None:
            own = self._predict("traffic", None, {"date": str(day)} if day else {})
            assert isinstance(own, TrafficAnswer)
            return own
        if node.url:
            body = _get(node, day)
        elif node.topic:
            body = _retained(node.topic, broker, self._folder)
        else:
            with (self._folder / str(node.file)).open("rb") as file:
                body = file.read(MOST_BYTES + 1)
        if len(body) > MOST_BYTES:
            raise Refusal(f"Its answer is over the limit of {MOST_BYTES >> 20} MiB.")
        return TrafficAnswer.model_validate_json(body)


def _fetched(node: TrafficNode | None, answer: Callable[[], TrafficAnswer]) -> Fetched:
    source = _THIS_DEVICE if node is None else str(node)
    try:
        told = answer()
    except NothingServed:
        raise
    except Refusal as refusal:
        return Fetched(source, {}, problem=str(refusal))
    except (OSError, UnicodeError) as error:
        cause = cause_of(error) if isinstance(error, OSError) else "its name is no host's"
        return Fetched(source, {}, problem=f"{_UNREACHED}: {cause}.")
    except (HTTPException, ValidationError):
        return Fetched(source, {}, problem="What it holds is no answer of the traffic task.")
    return Fetched(source, outlooks_of(told.forecasts), told.release)


def _span(outlook: Outlook) -> float:
    return float(outlook.ends[-1] - outlook.starts[0])


def _get(node: TrafficNode, day: date | None) -> bytes:
    """It follows no redirect and uses no proxy, so the token goes only where its owner said."""
    parts = urlsplit(str(node.url))
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    path = f"{parts.path.rstrip('/').removesuffix('/predict/traffic')}/predict/traffic"
    headers = {"Authorization": f"Bearer {node.token.get_secret_value()}"} if node.token else {}
    with closing(kind(parts.netloc, timeout=_HTTP_SECONDS)) as connection:
        connection.request("GET", path + f"?date={day}" * bool(day), headers=headers)
        response = connection.getresponse()
        body = response.read(MOST_BYTES + 1)
    if response.status == HTTPStatus.OK:
        return body
    cause = ""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        cause = "".join(filter(str.isprintable, str(json.loads(body)["error"])[:400]))
    raise Refusal(f"It answers with status {response.status}. {cause}".strip())


def _retained(topic: str, broker: SiteBroker | None, folder: Path) -> bytes:
    if broker is None:
        raise Refusal("A topic needs a [site_broker] in settings.toml.")
    client, heard = Client(CallbackAPIVersion.VERSION2), list[bytes]()
    if broker.tls:
        authority = broker.authority and folder / broker.authority
        client.tls_set_context(ssl.create_default_context(cafile=authority))
    if broker.user is not None:
        password = broker.password.get_secret_value() if broker.password else None
        client.username_pw_set(broker.user, password)
    client.on_message = lambda _, __, message: heard.append(bytes(message.payload))
    client.connect(broker.host, broker.used_port)
    client.subscribe(topic)
    deadline = time.monotonic() + _RETAINED_SECONDS
    while not heard and time.monotonic() < deadline and not client.loop(0.1):
        pass
    client.disconnect()
    if not heard:
        raise Refusal("The site's broker holds no answer there, or refuses the login.")
    return heard[0]
