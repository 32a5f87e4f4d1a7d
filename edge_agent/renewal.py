"""Renews the device's certificate. The coordinator's clock decides, so this one's may be wrong."""

import logging
from datetime import timedelta

from cryptography import x509

from edge_agent import https
from edge_agent.home import Home
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.enrolment import RENEW_PATH, Admission, Renewal
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.trust import keys
from nightfleet_core.trust.tls import trusting_only

log = logging.getLogger(__name__)

WORTH_A_WRITE = timedelta(days=7)


def ask_for_certificate(home: Home) -> Admission:
    """The key is the proof, so it works past the old certificate's end. Raises as `https.ask`."""
    request = keys.certificate_request(keys.load_key(home.credentials.key))
    tls = trusting_only(home.credentials.authority.read_text())
    answer = https.ask(home.identity.coordinator, tls, RENEW_PATH, Renewal(request=request))
    return Admission.model_validate_json(answer)


def renew(home: Home) -> bool:
    """Whether there is a new certificate."""
    text, path = ask_for_certificate(home).certificate.encode(), home.credentials.certificate
    ends = x509.load_pem_x509_certificate(text).not_valid_after_utc
    try:
        is_due = abs(ends - keys.load_certificate(path).not_valid_after_utc) > WORTH_A_WRITE
    except Refusal:
        is_due = True
    if is_due:
        write_atomically(path, text)
        log.info("Renewed the certificate, until %s.", ends.date())
    return is_due
