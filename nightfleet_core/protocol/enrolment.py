"""How a device joins: it shows its invite to the coordinator over HTTP, once."""

import base64
import binascii

from pydantic import Field, ValidationError

from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.addresses import Endpoint
from nightfleet_core.protocol.names import MAX_NAME_LENGTH
from nightfleet_core.values import Value

ENROL_PATH = "/enrol"
MAX_ENROLMENT_BYTES = 4096

_PREFIX = "nf1."


class Invite(Value):
    name: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    coordinator: Endpoint
    token: str = Field(max_length=128)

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


class Admission(Value):
    """The coordinator's answer to a good invite."""

    fleet: str = Field(pattern=r"^[0-9a-f]{8,32}$")
    broker: Endpoint
