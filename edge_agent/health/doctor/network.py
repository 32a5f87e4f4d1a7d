"""Each step of the way to the coordinator and to the broker. A way ends at its first failure."""

import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from edge_agent.health.watch import CLOCK_TOLERANCE_SECONDS
from edge_agent.home.folder import Home
from edge_agent.uplink.https import TurnedAway
from edge_agent.uplink.renewal import ask_for_certificate
from nightfleet_core.dialling import Proxy, cause_of, dial
from nightfleet_core.errors import Refusal
from nightfleet_core.mqtt import Connection
from nightfleet_core.protocol.addresses import BrokerAddress, HostPort, topic
from nightfleet_core.protocol.messages import Finding
from nightfleet_core.storage.lock import is_running
from nightfleet_core.trust import keys

WAIT_SECONDS = 8

_START_IT = (
    "Check that `nightfleet coordinator run` is running, and that no firewall blocks the port."
)
_MOVED = " If it has moved, run `nightfleet agent move HOST:PORT`."
_OPEN_IT = (
    "Let this device dial out to that port. Where only 443 is allowed, give the fleet a broker of "
    "your own, over wss://."
)
_PASS_IT = (
    "Check the proxy's login, that it lets CONNECT through to that port, and that `nightfleet "
    "coordinator run` is running. Many proxies allow only port 443."
)
_USE_PROXY = (
    " The environment names a proxy, which this device does not use. If the site needs it: "
    "nightfleet agent proxy URL"
)
_RENEW_IT = "A running agent renews an old certificate by itself. If it was revoked, join again."


def examine(home: Home) -> list[Finding]:
    proxy = _until_one_fails(_proxy(home))
    if not all(each.passed for each in proxy):
        return proxy
    first = _until_one_fails(_coordinator(home))
    answers = any(each.check == "coordinator's port" and each.passed for each in first)
    fix = _OPEN_IT if answers else _START_IT
    nodes = home.reread().identity.broker.nodes
    ways = (_until_one_fails(_broker(home, node, fix)) for node in nodes)
    return proxy + first + [finding for way in ways for finding in way]


def failed(check: str, found: str, fix: str) -> Finding:
    return Finding(check=check, passed=False, found=found, fix=fix)


def passed(check: str, found: str) -> Finding:
    return Finding(check=check, passed=True, found=found)


def _until_one_fails(steps: Iterator[Finding]) -> list[Finding]:
    findings = []
    try:
        for finding in steps:
            findings.append(finding)
            if not finding.passed:
                break
    except Refusal as refusal:
        findings.append(failed("keys", "They do not load.", str(refusal)))
    return findings


def _proxy(home: Home) -> Iterator[Finding]:
    if (proxy := home.credentials.proxy()) is not None:
        fix = "Check that the proxy runs, or name another: nightfleet agent proxy URL"
        yield from _reach("proxy's", proxy, None, fix)


def _reach(whose: str, where: HostPort, proxy: Proxy | None, fix: str) -> Iterator[Finding]:
    if proxy is None:  # else it is the proxy that looks the name up
        yield from _look_up(whose, where)
    named = f"{where}, through the proxy," if proxy else where
    try:
        dial(where, proxy, WAIT_SECONDS).close()
        yield passed(f"{whose} port", f"{named} answers.")
    except (OSError, UnicodeError) as error:
        found = f"{named} does not answer ({cause_of(error)})."
        yield failed(f"{whose} port", found, _PASS_IT if proxy else fix + _hint_of_proxy(where))


def _hint_of_proxy(where: HostPort) -> str:
    with suppress(Refusal):
        return _USE_PROXY if not isinstance(where, Proxy) and Proxy.of_environment(where) else ""
    return ""


def _look_up(whose: str, where: HostPort) -> Iterator[Finding]:
    try:
        [(*_, (address, *_)), *_] = socket.getaddrinfo(
            where.host, where.port, type=socket.SOCK_STREAM
        )
        yield passed(f"{whose} name", f"{where.host} is {address}.")
    except (OSError, UnicodeError) as error:
        mend = f"Check this device's DNS, and that the name still holds.{_hint_of_proxy(where)}"
        yield failed(f"{whose} name", f"{where.host} is unknown ({cause_of(error)}).", mend)


def _coordinator(home: Home) -> Iterator[Finding]:
    identity, proxy = home.reread().identity, home.credentials.proxy()
    tried = []
    for address in dict.fromkeys((identity.coordinator, *identity.told_addresses)):
        tried.append(_until_one_fails(_reach("coordinator's", address, proxy, _START_IT + _MOVED)))
        if tried[-1][-1].passed:
            break
    yield from tried[-1] if tried[-1][-1].passed else tried[0]
    try:
        admission = ask_for_certificate(home)
    except TurnedAway as cause:
        yield failed("enrolment", "The coordinator turns this device away.", f"It says: {cause}.")
    except (OSError, ValueError) as error:
        fix = "Something else has that port, or a proxy opens TLS on the way. Exempt this host."
        yield failed("coordinator's TLS", f"It failed ({cause_of(error)}).", fix)
    else:
        yield passed("enrolment", "The coordinator is the fleet's own, and knows this device.")
        ahead = time.time() - admission.clock
        side = "ahead of" if ahead > 0 else "behind"
        found = f"It is {abs(ahead):,.0f} s {side} the coordinator's."
        if abs(ahead) <= CLOCK_TOLERANCE_SECONDS:
            yield passed("clock", found)
        else:
            yield failed("clock", found, "Set it: timedatectl set-ntp true")


def _broker(home: Home, broker: BrokerAddress, fix: str) -> Iterator[Finding]:
    yield from _reach("broker's", broker, proxy := home.credentials.proxy(), fix)
    if ways := [tls for tls in home.credentials.ways_into(broker) if tls is not None]:
        yield max((_handshake(broker, proxy, tls) for tls in ways), key=lambda each: each.passed)
    if not (problem := _login_problem(home)):
        yield passed("broker's login", "It lets this device in.")
    else:
        rules = f"Check {home.credentials.broker_login}, and the broker's rules for topics."
        yield failed("broker's login", problem, _RENEW_IT if broker.is_ours else rules)


def _handshake(broker: BrokerAddress, proxy: Proxy | None, tls: ssl.SSLContext) -> Finding:
    try:
        with dial(broker, proxy, WAIT_SECONDS) as plain:
            tls.wrap_socket(plain, server_hostname=broker.host).close()
    except OSError as error:
        mend = "Check the clock, and that no proxy opens TLS on the way."
        return failed("broker's TLS", f"It failed ({cause_of(error)}).", mend)
    return passed("broker's TLS", "Its certificate is trusted.")


def _login_problem(home: Home) -> str:
    if is_running(home.folder):  # which a second connection would push off
        activity = home.activity()
        return "" if activity and activity.connected else "The running agent is not connected."
    address = keys.address_of(keys.load_key(home.credentials.key).public_key())
    ready = threading.Event()
    own_topic = topic(home.identity.fleet, address, "down")
    with Connection(
        home.reread().identity.broker,
        home.credentials,
        address,
        own_topic,
        on_packet=lambda *_: None,
        on_ready=ready.set,
    ) as connection:
        return "" if ready.wait(WAIT_SECONDS) else connection.problem or "It does not answer."
