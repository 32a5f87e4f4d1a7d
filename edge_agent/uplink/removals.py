"""Carries the coordinator's sealed list of removals, and brings it back after a restore."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from edge_agent.home.folder import Home
from edge_agent.uplink import https
from nightfleet_core.protocol.removals import (
    PAGE_UP_BYTES,
    REMOVALS_PATH,
    Carrying,
    Listing,
    Sealed,
    digest_of,
    pages,
)
from nightfleet_core.storage.blobs import write_if_changed
from nightfleet_core.trust import keys
from nightfleet_core.trust.tls import trusting_only
from nightfleet_core.values import Value


class Carried(Value):
    """A device's copy of the coordinator's sealed list of removed devices."""

    fleet: str = ""
    is_witness: bool = False
    entries: tuple[Sealed, ...] = ()


def carried_by(home: Home) -> Carried:
    """A list that is missing, damaged or another fleet's is empty, and vouches for nobody."""
    try:
        carried = Carried.model_validate_json(_path(home).read_bytes())
    except (OSError, ValidationError):
        return Carried()
    return carried if carried.fleet == home.identity.fleet else Carried()


def compare_lists(home: Home) -> str | None:
    """Hand in what the coordinator lacks, and fetch what this device does. Raises as `https.ask`.

    Returns the digest of the list that both then have.
    """
    request = keys.certificate_request(keys.load_key(home.credentials.key))
    tls, carried = trusting_only(home.credentials.authority.read_text()), carried_by(home)

    def ask(held: Sequence[str], brings: tuple[str, ...] = ()) -> Listing:
        question = Carrying(
            request=request,
            count=len(held),
            digest="" if brings else digest_of(held),  # no device has spoken before it is through
            is_witness=carried.is_witness,
            brings=brings,
        )
        answer = https.ask(home, tls, REMOVALS_PATH, question)
        return Listing.model_validate_json(answer)

    entries = carried.entries
    if not (listing := ask(entries)).follows:
        shared = listing.count if digest_of(entries[: listing.count]) == listing.digest else 0
        for page in pages(entries[shared:], PAGE_UP_BYTES):
            ask((), page)
        entries = entries[:shared]
        listing = ask(entries)
    while listing.follows:
        entries += listing.entries
        if len(entries) >= listing.count:
            is_witness = carried.is_witness or listing.is_member
            whole = Carried(fleet=home.identity.fleet, is_witness=is_witness, entries=entries)
            write_if_changed(_path(home), whole.model_dump_json().encode())
        if not listing.entries:
            return digest_of(entries)
        listing = ask(entries)  # the last of these tells it that the list is safely here
    return None


def _path(home: Home) -> Path:
    return home.credentials.folder / "removals.json"  # with the keys, so a backup has it
