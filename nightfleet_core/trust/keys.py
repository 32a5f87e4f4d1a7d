"""Each program has one key, on the curve P-256, for TLS and for signing its packets."""

import hashlib
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.storage.owner import make_folder

PrivateKey = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey
PEM = serialization.Encoding.PEM

SIGNATURE_BYTES = 64

_ECDSA = ec.ECDSA(hashes.SHA256())


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def save_key(key: PrivateKey, path: Path) -> None:
    make_folder(path.parent)
    plain = serialization.NoEncryption()
    write_atomically(path, key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, plain))


def load_key(path: Path) -> PrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (FileNotFoundError, ValueError, TypeError) as error:
        raise _unusable(path) from error
    if not isinstance(key, PrivateKey):
        raise _unusable(path)
    return key


def load_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise _unusable(path) from error


def key_in(holder: x509.Certificate | x509.CertificateSigningRequest) -> PublicKey:
    key = holder.public_key()
    if not isinstance(key, PublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise ValueError("the key is not on the curve P-256")
    return key


def as_bytes(key: PublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint)


def from_bytes(point: bytes) -> PublicKey:
    return PublicKey.from_encoded_point(ec.SECP256R1(), point)


def address_of(key: PublicKey) -> str:
    """What the broker knows a device by. It goes with the key, so a name's heir has another."""
    return hashlib.sha256(as_bytes(key)).hexdigest()[:32]


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def certificate_request(key: PrivateKey) -> str:
    request = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return request.sign(key, hashes.SHA256()).public_bytes(PEM).decode()


def sign(key: PrivateKey, data: bytes) -> bytes:
    return b"".join(
        half.to_bytes(32) for half in utils.decode_dss_signature(key.sign(data, _ECDSA))
    )


def is_signed_by(key: PublicKey, data: bytes, signature: bytes) -> bool:
    halves = int.from_bytes(signature[:32]), int.from_bytes(signature[32:])
    try:
        key.verify(utils.encode_dss_signature(*halves), data, _ECDSA)
    except InvalidSignature:
        return False
    return True


def secret_with(key: PrivateKey, peer: PublicKey, purpose: bytes) -> bytes:
    """A symmetric key that only the holders of these two keys can make."""
    return HKDF(hashes.SHA256(), 32, None, purpose).derive(key.exchange(ec.ECDH(), peer))


def secret_from(key: PrivateKey, purpose: bytes, size: int) -> bytes:
    """A symmetric key that only this key's holder can make, and that tells nothing of it."""
    scalar = key.private_numbers().private_value.to_bytes(32)
    return HKDF(hashes.SHA256(), size, None, purpose).derive(scalar)


def _unusable(path: Path) -> Refusal:
    return Refusal(
        f"{path} is missing or damaged. Put it back from a backup. A device without one must join "
        "again, with an invite from `nightfleet coordinator invite NAME --replace`."
    )
