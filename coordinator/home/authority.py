"""The fleet's certificate authority, and the files that change together with its key."""

import ipaddress
import shutil
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, TypeVar

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from pydantic import Field, ValidationError

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.trust import keys
from nightfleet_core.trust.succession import MAX_HANDOVERS, Succession
from nightfleet_core.trust.tls import Credentials
from nightfleet_core.values import Value

COORDINATOR = "coordinator"  # its name at the broker
DEVICE_DAYS = 90

_ALWAYS, _NEVER = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)

AUTHORITY_KEY, RETIRED, SUCCESSION = "authority.key", "retired.json", "succession.json"
STAGING = "new-keys"  # in the home; whole once it holds SUCCESSION, which is written last

_ALL = (AUTHORITY_KEY, "authority.pem", "own.key", "own.pem", RETIRED, SUCCESSION)

Read = TypeVar("Read", bound=Value)


class Authority:
    """The fleet's certificate authority, which certifies the coordinator and each device."""

    def __init__(self, credentials: Credentials) -> None:
        self.certificate = keys.load_certificate(credentials.authority)
        self._key = keys.load_key(credentials.folder / AUTHORITY_KEY)

    @classmethod
    def create(cls, credentials: Credentials, fleet: str, host: str) -> "Authority":
        key, name = keys.new_key(), _name(f"nightfleet {fleet}")
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        certificate = (
            _draft(name, key.public_key(), name, x509.random_serial_number(), _NEVER)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)  # to sign certificates, and lists of revoked ones
            .sign(key, hashes.SHA256())
        )
        keys.save_key(key, credentials.folder / AUTHORITY_KEY)
        write_atomically(credentials.authority, certificate.public_bytes(keys.PEM))
        authority, own = cls(credentials), keys.new_key()
        keys.save_key(own, credentials.key)
        write_atomically(
            credentials.certificate, authority._for_coordinator(own.public_key(), host)
        )
        return authority

    def for_device(self, key: keys.PublicKey, now: float) -> str:
        """It is for a client only, so no device can pose as the coordinator or the broker."""
        address, ends = (
            keys.address_of(key),
            datetime.fromtimestamp(now, UTC) + timedelta(DEVICE_DAYS),
        )
        draft = _draft(_name(address), key, self.certificate.subject, _serial_of(address), ends)
        return self._sign(draft, [ExtendedKeyUsageOID.CLIENT_AUTH]).decode()

    def revocation_list(self, addresses: Iterable[str]) -> bytes:
        """It never goes out of date, since a list that has would lock every device out."""
        revoked = [
            x509.RevokedCertificateBuilder(_serial_of(address), _ALWAYS).build()
            for address in addresses
        ]
        draft = x509.CertificateRevocationListBuilder(
            self.certificate.subject, _ALWAYS, _NEVER, revoked_certificates=revoked
        )
        return draft.sign(self._key, hashes.SHA256()).public_bytes(keys.PEM)

    def _for_coordinator(self, key: keys.PublicKey, host: str) -> bytes:
        hosts = x509.SubjectAlternativeName(map(_host, sorted({host, "localhost", "127.0.0.1"})))
        serial = x509.random_serial_number()
        draft = _draft(_name(COORDINATOR), key, self.certificate.subject, serial, _NEVER)
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        return self._sign(draft.add_extension(hosts, critical=False), purposes)

    def _sign(self, draft: x509.CertificateBuilder, purposes: list[x509.ObjectIdentifier]) -> bytes:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            draft.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(keys.PEM)
        )


def certify_host(credentials: Credentials, host: str) -> None:
    """After a move, for browsers and Prometheus. Devices go by the key, and that stays."""
    certificate = keys.load_certificate(credentials.certificate)
    hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    if _host(host) not in hosts:
        renewed = Authority(credentials)._for_coordinator(keys.key_in(certificate), host)
        write_atomically(credentials.certificate, renewed)


def _draft(
    subject: x509.Name, key: keys.PublicKey, issuer: x509.Name, serial: int, ends: datetime
) -> x509.CertificateBuilder:
    draft = x509.CertificateBuilder(issuer, subject, key, serial, _ALWAYS, ends)
    return draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _serial_of(address: str) -> int:
    """One for all of a key's certificates, so a revocation covers those that a restore forgot."""
    return int(address, 16) or 1


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class Retired(Value):
    """The keys that earlier lists of removals were sealed with, which devices may still carry."""

    sealing_keys: tuple[Annotated[str, Field(pattern="^[0-9a-f]{128}$")], ...] = Field(
        (), max_length=MAX_HANDOVERS, repr=False
    )


def succession_in(keys: Path) -> Succession:
    return _read(Succession, keys / SUCCESSION)


def retired_in(keys: Path) -> Retired:
    return _read(Retired, keys / RETIRED)


def copy_keys(source: Path, target: Path) -> None:
    for name, data in [(name, (source / name).read_bytes()) for name in _ALL]:
        write_atomically(target / name, data)


def finish_swap(home: Path) -> None:
    """After a crash half way, the next command ends it, so keys of two sets never meet."""
    if (mark := home / STAGING / SUCCESSION).exists():
        with suppress(FileNotFoundError):  # another command was quicker
            copy_keys(mark.parent, home / "keys")
            mark.unlink()
            shutil.rmtree(mark.parent)


def _read(kind: type[Read], path: Path) -> Read:
    try:
        return kind.model_validate_json(path.read_bytes() if path.exists() else "{}")
    except ValidationError as error:
        raise Refusal(f"{path} is damaged. Put it back from a backup.") from error
