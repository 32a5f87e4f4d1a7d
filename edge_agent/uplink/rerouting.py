"""Changes the way to the coordinator: its address, its broker's, or the proxy between."""

import logging
from contextlib import suppress

from edge_agent.home.folder import Home
from edge_agent.uplink import https
from nightfleet_core.dialling import Proxy, cause_of, dial
from nightfleet_core.errors import Refusal
from nightfleet_core.mqtt import CONNECT_SECONDS
from nightfleet_core.protocol.addresses import BrokerAddress, HostPort
from nightfleet_core.protocol.enrolment import AUTHORITY_PATH, SUCCESSION_PATH
from nightfleet_core.trust import keys
from nightfleet_core.trust.succession import Succession
from nightfleet_core.trust.tls import trusting_anyone, trusting_only

log = logging.getLogger(__name__)


def follow_broker(home: Home, named: BrokerAddress, *, is_connected: bool) -> None:
    """Only when the coordinator changes its word, since an owner may have set another by hand.

    An older home has no note of that word, so it leaves its broker only for one that answers.
    """
    identity = home.reread().identity
    if named == identity.told_broker:
        return
    if identity.told_broker is None and (is_connected or named == identity.broker):
        home.change_identity(told_broker=named)
    elif identity.told_broker is not None or _answers(named, home.credentials.proxy()):
        log.info("The coordinator names the broker at %s.", named)
        home.change_identity(told_broker=named, broker=named)


def move_to(home: Home, coordinator: HostPort) -> None:
    """For a device that missed the news of a move."""
    try:
        _check_coordinator(home, coordinator, home.credentials.proxy())
    except (OSError, ValueError, https.TurnedAway) as error:
        raise Refusal(
            f"This fleet's coordinator does not answer at {coordinator} ({cause_of(error)}). "
            "Nothing changed. Give the host and the HTTP port that it has now."
        ) from error
    home.change_identity(coordinator=coordinator)


def set_proxy(home: Home, proxy: Proxy | None, *, anyway: bool) -> None:
    """It is tried first: a slip would cut off a device that is far away."""
    coordinator = home.identity.coordinator
    try:
        if not anyway:
            _check_coordinator(home, coordinator, proxy)
    except (OSError, ValueError, https.TurnedAway) as error:
        raise Refusal(
            f"The coordinator at {coordinator} does not answer "
            f"{f'through {proxy}' if proxy else 'without a proxy'} ({cause_of(error)}). Nothing "
            "changed. For a device that is not at its site yet, add --anyway."
        ) from error
    if proxy is None:
        home.credentials.proxy_file.unlink(missing_ok=True)
    else:
        proxy.save(home.credentials.proxy_file)


def _answers(broker: BrokerAddress, proxy: Proxy | None) -> bool:
    for node in broker.nodes:
        with suppress(OSError, UnicodeError), dial(node, proxy, CONNECT_SECONDS):
            return True
    return False


def _check_coordinator(home: Home, where: HostPort, proxy: Proxy | None) -> None:
    """A device that has been away may have missed a new key of the authority as well."""
    trusted = keys.load_certificate(home.credentials.authority)
    handovers = https.ask_at(where, proxy, trusting_anyone(), SUCCESSION_PATH)
    heir = Succession.model_validate_json(handovers).heir_of(trusted)
    https.ask_at(where, proxy, trusting_only(heir.public_bytes(keys.PEM).decode()), AUTHORITY_PATH)
