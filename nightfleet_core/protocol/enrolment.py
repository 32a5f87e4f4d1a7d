"""How a device joins, and renews its certificate: over HTTPS, to the authority that it pins."""

import base64
import binascii

from pydantic import ConfigDict, Field, ValidationError

from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.addresses import BrokerAddress, HostPort
from nightfleet_core.protocol.names import MAX_NAME_LENGTH
from nightfleet_core.values import Value

AUTHORITY_PATH, ENROL_PATH, RENEW_PATH = "/authority.pem", "/enrol", "/renew"
SUCCESSION_PATH = "/succession"
MAX_ENROLMENT_BYTES, MAX_ADMISSION_BYTES = 4096, 64 * 1024

_PREFIX = "nf1."


class Invite(Value):
    """What a device needs to join: where its coordinator is, a secret, and whom to trust."""

    name: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    coordinator: HostPort
    token: str = Field(max_length=128, repr=False)
    authority: str = Field(pattern="^[0-9a-f]{64}$")  # the SHA-256 of its certificate

    def as_text(self) -> str:
        """One word, which a shell and a chat window both leave alone."""
        encoded = base64.urlsafe_b64encode(self.model_dump_json().encode())
        return _PREFIX + encoded.decode().rstrip("=")

    @classmethod
    def from_text(cls, text: str) -> "Invite":
        word = "".join(text.split())  # mail programs wrap long lines
        try:
            if word.startswith(_PREFIX) and len(word) <= MAX_ENROLMENT_BYTES:
                return cls.model_validate_json(
                    base64.urlsafe_b64decode(word.removeprefix(_PREFIX) + "==")
                )
        except (binascii.Error, ValidationError, ValueError):
            pass
        raise Refusal(
            f'That is not a whole invite: an invite is one long word that starts with "{_PREFIX}". '
            "Copy all that this prints on the coordinator: nightfleet coordinator invite NAME"
        )


class Renewal(Value):
    """A device's request for a new certificate."""

    model_config = ConfigDict(defer_build=False)  # or FastAPI logs a warning at the first request

    request: str  # for a certificate, in PEM


class Enrolment(Renewal):
    """A device's request for its first certificate, with its invite."""

    invite: Invite


class Admission(Value):
    """The answer to an enrolment or a renewal: the device's certificate, and its broker."""

    name: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    fleet: str = Field(pattern=r"^[0-9a-f]{8,32}$")
    broker: BrokerAddress
    clock: float
    certificate: str
    coordinator_certificate: str  # whose key signs the coordinator's packets
