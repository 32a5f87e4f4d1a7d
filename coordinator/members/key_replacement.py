"""Replaces the authority's key, and with it the coordinator's own, which leaks with it."""

import shutil

from coordinator.home import audit, authority
from coordinator.home.authority import Authority
from coordinator.home.folder import Home
from coordinator.members.accounts import Access
from coordinator.members.carrying import sealing_key
from coordinator.members.members import addresses_in_force
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.storage.lock import is_running, running_on
from nightfleet_core.trust import keys
from nightfleet_core.trust.succession import MAX_HANDOVERS
from nightfleet_core.trust.tls import Credentials


def replace_key(home: Home, *, anyway: bool = False) -> str:
    """Returns the new authority's fingerprint. Devices follow by the old one's signature on it."""
    if is_running(home.folder):
        raise Refusal(
            "The coordinator is running, and its key is unchanged. Stop it, run this again, and "
            "start it. Devices go on serving meanwhile."
        )
    if not anyway and (older := _older_agents(home)):
        more = f" and {len(older) - 10:,} more" if len(older) > 10 else ""
        raise Refusal(
            f"The agents of {', '.join(older[:10])}{more} were too old to follow a new key when "
            "they last connected, so the key is unchanged. Upgrade them first. If the key has "
            "leaked, add --anyway: they then serve but stay away until they are upgraded."
        )
    with running_on(home.folder, "coordinator"):
        home.store().db.execute("delete from invites")  # each pins the old authority
        fingerprint = _stage(home)
        authority.finish_swap(home.folder)
    audit.record(home.folder, "replaced the authority's key", fingerprint)
    return fingerprint


def _stage(home: Home) -> str:
    old, new = home.credentials.folder, Credentials(home.folder / authority.STAGING)
    signer, succession = keys.load_key(old / authority.AUTHORITY_KEY), authority.succession_in(old)
    sealing_keys = (*authority.retired_in(old).sealing_keys, sealing_key(home).hex())
    retired = authority.Retired(sealing_keys=sealing_keys[-MAX_HANDOVERS:])
    shutil.rmtree(new.folder, ignore_errors=True)  # of a try that was cut short
    successor = Authority.create(new, home.settings.fleet, home.settings.http.host).certificate
    succession = succession.followed_by(successor, signer)
    write_atomically(new.folder / authority.RETIRED, retired.model_dump_json().encode())
    write_atomically(new.folder / authority.SUCCESSION, succession.model_dump_json().encode())
    return keys.fingerprint(successor)


def _older_agents(home: Home) -> list[str]:
    """Agents learned to follow a new key when they learned to carry removals."""
    store = home.store()
    names = addresses_in_force(store)
    with Access(home.folder).opened() as db:
        for (address,) in db.execute("select address from carriers"):
            names.pop(address, None)
    return sorted({*names.values()} & {each.name for each in store.devices() if each.hello})
