"""Renews the device's certificate, and follows the authority to a new key.

The coordinator's clock decides, so this one's may be wrong.
"""

import logging
import ssl
from datetime import timedelta

from cryptography import x509

from edge_agent.home.folder import Home
from edge_agent.uplink import https
from edge_agent.uplink.rerouting import follow_broker
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.enrolment import RENEW_PATH, SUCCESSION_PATH, Admission, Renewal
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.trust import keys
from nightfleet_core.trust.succession import Succession
from nightfleet_core.trust.tls import trusting_anyone, trusting_only

log = logging.getLogger(__name__)

WORTH_A_WRITE = timedelta(days=7)


def ask_for_certificate(home: Home) -> Admission:
    """The key is the proof, so it works past the old certificate's end. Raises as `https.ask`."""
    return _ask(home)[0]


def renew(home: Home, *, is_connected: bool = False) -> bool:
    """Whether there is a new certificate. It also follows the broker to a new address."""
    admission, heir = _ask(home)
    follow_broker(home, admission.broker, is_connected=is_connected)
    text, path = admission.certificate.encode(), home.credentials.certificate
    ends = x509.load_pem_x509_certificate(text).not_valid_after_utc
    try:
        is_due = abs(ends - keys.load_certificate(path).not_valid_after_utc) > WORTH_A_WRITE
    except Refusal:
        is_due = True
    if is_due or heir:
        write_atomically(path, text)
        log.info("Renewed the certificate, until %s.", ends.date())
    if heir:
        write_atomically(home.coordinator_certificate, admission.coordinator_certificate.encode())
        # Last, so that after a crash in between all this is done again.
        write_atomically(home.credentials.authority, heir.encode())
        log.info("The fleet's authority has a new key, and the old one is no longer trusted.")
    return is_due or heir is not None


def _ask(home: Home) -> tuple[Admission, str | None]:
    """The answer, and the certificate of the authority if a new one gave it."""
    question = Renewal(request=keys.certificate_request(keys.load_key(home.credentials.key)))

    def ask_under(authority: str) -> Admission:
        tls = trusting_only(authority)
        answer = https.ask(home, tls, RENEW_PATH, question)
        return Admission.model_validate_json(answer)

    try:
        return ask_under(home.credentials.authority.read_text()), None
    except ssl.SSLError:
        if (heir := _heir_of_authority(home)) is None:
            raise
    return ask_under(heir), heir


def _heir_of_authority(home: Home) -> str | None:
    trusted = keys.load_certificate(home.credentials.authority)
    try:
        answer = https.ask(home, trusting_anyone(), SUCCESSION_PATH)
        heir = Succession.model_validate_json(answer).heir_of(trusted)
    except (OSError, ValueError, https.TurnedAway):  # a stranger's words must not reach the log
        return None
    return None if heir == trusted else heir.public_bytes(keys.PEM).decode()
