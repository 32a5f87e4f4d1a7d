"""How trust passes from one authority to the next: each signs the certificate of its successor."""

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from pydantic import Field

from nightfleet_core.trust import keys
from nightfleet_core.values import Value

MAX_HANDOVERS = 50  # which fit one answer; a device that missed more must join again


class Handover(Value):
    """One replacement of the authority's key: the new certificate, signed by the old key."""

    authority: str = Field(max_length=1000)  # the successor's certificate, in PEM
    signature: str = Field(pattern="^[0-9a-f]{128}$")  # by the authority before it


class Succession(Value):
    """The chain of handovers that leads from a fleet's earlier authorities to its present one.

    It is public, and proves itself, so it may be fetched from a server that is not trusted.
    """

    handovers: tuple[Handover, ...] = Field((), max_length=MAX_HANDOVERS)

    def followed_by(self, successor: x509.Certificate, signer: keys.PrivateKey) -> "Succession":
        handover = Handover(
            authority=successor.public_bytes(keys.PEM).decode(),
            signature=keys.sign(signer, _statement(successor)).hex(),
        )
        return Succession(handovers=(*self.handovers, handover)[-MAX_HANDOVERS:])

    def heir_of(self, trusted: x509.Certificate) -> x509.Certificate:
        """The newest authority that an unbroken line of signatures leads to from this one."""
        for handover in self.handovers:
            try:
                successor = x509.load_pem_x509_certificate(handover.authority.encode())
                keys.key_in(successor)
            except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
                continue
            signature = bytes.fromhex(handover.signature)
            if keys.is_signed_by(keys.key_in(trusted), _statement(successor), signature):
                trusted = successor
        return trusted


def _statement(successor: x509.Certificate) -> bytes:
    return f"nightfleet hands over to {keys.fingerprint(successor)}".encode()
