"""Each step of the way to the coordinator and to the broker. A way ends at its first failure."""

import socket
import threading
import time
from collections.abc import Iterator

from edge_agent.health.watch import CLOCK_TOLERANCE_SECONDS
from edge_agent.home.folder import Home
from edge_agent.uplink.https import TurnedAway
from edge_agent.uplink.renewal import ask_for_certificate
from nightfleet_core.errors import Refusal
from nightfleet_core.mqtt import Connection, cause_of
from nightfleet_core.protocol.addresses import BrokerAddress, HostPort, topic
from nightfleet_core.protocol.messages import Finding
from nightfleet_core.storage.lock import is_running
from nightfleet_core.trust import keys

WAIT_SECONDS = 8

_START_IT = (
    "Check that `nightfleet coordinator run` is running, and that no firewall blocks the port."
)
_OPEN_IT = (
    "Let this device dial out to that port. Where only 443 is allowed, give the fleet a broker of "
    "your own, over wss://."
)
_RENEW_IT = "A running agent renews an old certificate by itself. If it was revoked, join again."


def examine(home: Home) -> list[Finding]:
    first = _until_one_fails(_coordinator(home))
    answers = any(each.check == "coordinator's port" and each.passed for each in first)
    fix = _OPEN_IT if answers else _START_IT
    ways = (_until_one_fails(_broker(home, node, fix)) for node in home.identity.broker.nodes)
    return first + [finding for way in ways for finding in way]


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


def _reach(whose: str, where: HostPort, fix: str) -> Iterator[Finding]:
    try:
        [(*_, (address, *_)), *_] = socket.getaddrinfo(
            where.host, where.port, type=socket.SOCK_STREAM
        )
        yield passed(f"{whose} name", f"{where.host} is {address}.")
    except (OSError, UnicodeError) as error:
        mend = "Check this device's DNS, and the host in device.json."
        yield failed(f"{whose} name", f"{where.host} is unknown ({cause_of(error)}).", mend)
    try:
        socket.create_connection((where.host, where.port), WAIT_SECONDS).close()
        yield passed(f"{whose} port", f"{where} answers.")
    except OSError as error:
        yield failed(f"{whose} port", f"{where} does not answer ({cause_of(error)}).", fix)


def _coordinator(home: Home) -> Iterator[Finding]:
    yield from _reach("coordinator's", home.identity.coordinator, _START_IT)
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
    yield from _reach("broker's", broker, fix)
    if (tls := home.credentials.for_broker(broker)) is not None:
        try:
            with socket.create_connection((broker.host, broker.port), WAIT_SECONDS) as plain:
                tls.wrap_socket(plain, server_hostname=broker.host).close()
            yield passed("broker's TLS", "Its certificate is trusted.")
        except OSError as error:
            mend = "Check the clock, and that no proxy opens TLS on the way."
            yield failed("broker's TLS", f"It failed ({cause_of(error)}).", mend)
    if not (problem := _login_problem(home)):
        yield passed("broker's login", "It lets this device in.")
    else:
        rules = f"Check {home.credentials.broker_login}, and the broker's rules for topics."
        yield failed("broker's login", problem, _RENEW_IT if broker.is_ours else rules)


def _login_problem(home: Home) -> str:
    if is_running(home.folder):  # which a second connection would push off
        activity = home.activity()
        return "" if activity and activity.connected else "The running agent is not connected."
    address = keys.address_of(keys.load_key(home.credentials.key).public_key())
    ready = threading.Event()
    own_topic = topic(home.identity.fleet, address, "down")
    with Connection(
        home.identity.broker,
        home.credentials,
        address,
        own_topic,
        on_packet=lambda *_: None,
        on_ready=ready.set,
    ) as connection:
        return "" if ready.wait(WAIT_SECONDS) else connection.problem or "It does not answer."
