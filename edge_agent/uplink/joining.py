"""`agent join`: shows an invite to its coordinator, and makes the agent's folder."""

import ssl
import time
from contextlib import suppress
from pathlib import Path

from cryptography import x509

from edge_agent.home.folder import IDENTITY_FILE, Home, Identity
from edge_agent.home.forgotten_list import ForgottenList
from edge_agent.uplink import https
from firmware_profiles.profile import Profile
from nightfleet_core.dialling import Proxy, cause_of, dial
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.protocol.enrolment import (
    AUTHORITY_PATH,
    ENROL_PATH,
    Admission,
    Enrolment,
    Invite,
)
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.storage.database import check_sqlite
from nightfleet_core.storage.lock import is_running
from nightfleet_core.trust import keys
from nightfleet_core.trust.login import Login
from nightfleet_core.trust.tls import Credentials, trusting_anyone, trusting_only

STARTING_SECONDS = 10.0  # a coordinator that was started a moment ago is given this long
STRAIGHT_SECONDS = 5.0


def join(
    folder: Path,
    invite: Invite,
    profile: Profile,
    login: Login | None = None,
    *,
    again: bool = False,
    proxy: Proxy | None = None,
) -> Home:
    """Joining `again` gives a home a new key, and keeps its records."""
    if (folder / IDENTITY_FILE).exists() and not again:
        raise Refusal(
            f'Cannot join: {folder} is the home of "{Home.open(folder).identity.name}" already. '
            "The invite is unused. Give another --home, or add --again to keep its records."
        )
    if (folder / "coordinator.json").exists():
        raise Refusal(f"Cannot join: {folder} is a coordinator's folder. Give another --home.")
    check_sqlite()
    # First, so that a folder that cannot be made does not use up the invite.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if is_running(folder):
        raise Refusal(
            f"Cannot join: an agent runs on {folder}. The invite is unused. Stop it first."
        )
    key = keys.new_key()
    proxy = proxy or Credentials(folder / "keys").proxy() or _proxy_if_needed(invite.coordinator)
    authority, admission = _enrol(invite, key, proxy)
    identity = Identity(
        name=admission.name,
        fleet=admission.fleet,
        coordinator=invite.coordinator,
        broker=admission.broker,
        profile=profile,
        told_broker=admission.broker,
    )
    home = Home(folder, identity)
    with suppress(Refusal):  # there is no old key, or it is damaged
        ForgottenList(home).keep_secret()
    keys.save_key(key, home.credentials.key)
    write_atomically(home.credentials.authority, authority.encode())
    write_atomically(home.credentials.certificate, admission.certificate.encode())
    write_atomically(home.coordinator_certificate, admission.coordinator_certificate.encode())
    if login is not None:
        login.save(home.credentials.broker_login)
    if proxy is not None:
        proxy.save(home.credentials.proxy_file)
    home.store()
    write_atomically(folder / IDENTITY_FILE, identity.as_file())
    return home


def _proxy_if_needed(coordinator: HostPort) -> Proxy | None:
    """The shell's proxy is for the internet, and the coordinator may well be on this side of it."""
    try:
        dial(coordinator, None, STRAIGHT_SECONDS).close()
    except (OSError, UnicodeError):
        return Proxy.of_environment(coordinator)
    return None


def _enrol(invite: Invite, key: keys.PrivateKey, proxy: Proxy | None) -> tuple[str, Admission]:
    try:
        authority = _authority_of(invite, proxy)
        question = Enrolment(invite=invite, request=keys.certificate_request(key))
        tls = trusting_only(authority)
        answer = https.ask_at(invite.coordinator, proxy, tls, ENROL_PATH, question)
        return authority, Admission.model_validate_json(answer)
    except https.TurnedAway as cause:
        raise Refusal(
            f"Cannot join: {cause}.\nNothing changed on this device. On the coordinator, make a "
            "new invite:\n  nightfleet coordinator invite NAME"
        ) from cause
    except (ssl.SSLError, ValueError) as error:
        raise Refusal(
            f"Cannot join: what answers at {invite.coordinator} is not the coordinator that made "
            "this invite, and was told nothing. Check the coordinator's --host and --http-port, "
            "and that no proxy opens TLS on the way."
        ) from error
    except OSError as error:
        way = (
            f"the proxy {proxy} takes this login, and passes connections to that port."
            if proxy
            else "this device can reach its --host and --listen. Behind a proxy, add --proxy URL."
        )
        raise Refusal(
            f"Cannot join: no coordinator answers at {invite.coordinator} "
            f"({cause_of(error)}). The invite still holds. Check that `nightfleet "
            f"coordinator run` is running, and that {way}"
        ) from error


def _authority_of(invite: Invite, proxy: Proxy | None) -> str:
    deadline = time.monotonic() + STARTING_SECONDS
    while True:
        try:
            offered = https.ask_at(invite.coordinator, proxy, trusting_anyone(), AUTHORITY_PATH)
            break
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
    certificate = x509.load_pem_x509_certificate(offered)
    if keys.fingerprint(certificate) != invite.authority:
        raise ValueError("another authority")
    # Written anew, so that a second certificate behind the right one is not trusted with it.
    return certificate.public_bytes(keys.PEM).decode()
