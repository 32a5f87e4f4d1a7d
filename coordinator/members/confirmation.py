"""What a restore cannot vouch for stays off: devices until others speak for them, or an admin does.

A removal that half of the other devices carry is known to any majority of them. So a device comes
back once such a majority has handed in its list, and no list named it.
"""

import logging
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from coordinator.home import audit
from coordinator.home.database import Store
from coordinator.home.folder import Home
from coordinator.members.accounts import Access
from coordinator.members.members import addresses_in_force
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.database import transaction

log = logging.getLogger(__name__)

# Unless all have spoken, a majority waits this long for the rest: it may be the revoked ones.
SETTLING_SECONDS = 120.0


@dataclass(frozen=True)
class Unconfirmed:
    """The names of the devices, operators and tokens that are switched off since a restore."""

    devices: list[str]
    operators: list[str]
    tokens: list[str]

    @classmethod
    def of(cls, home: Home) -> "Unconfirmed":
        access = Access(home.folder)
        operators, tokens = access.unconfirmed("operator"), access.unconfirmed("token")
        return cls(home.store().unconfirmed(), operators, tokens)

    def __bool__(self) -> bool:
        return bool(self.devices or self.operators or self.tokens)

    def in_words(self, most: int = 20) -> str:
        def listed(names: list[str]) -> str:
            more = f" and {len(names) - most:,} more" if len(names) > most else ""
            return ", ".join(names[:most]) + more

        return "\n".join(
            f"  {kind}: {listed(names)}" for kind, names in vars(self).items() if names
        )


def doubt_everyone(home: Home, store: Store) -> None:
    """Switch off every device and account of a backup, and end its sessions."""
    store.db.execute("insert or ignore into unconfirmed select address from keys where not revoked")
    with Access(home.folder).opened() as db, transaction(db):
        db.execute("update accounts set is_confirmed = false")
        db.execute("delete from sessions")
        db.execute("delete from witnesses")
        db.conn.executemany(
            "insert into witnesses (address) values (?)", zip(addresses_in_force(store))
        )


def confirm(home: Home, wanted: Unconfirmed, who: str | None = None) -> None:
    """Switch these on again; none, if one of them does not wait for that."""
    waiting = vars(Unconfirmed.of(home))
    chosen = {
        kind: sorted({unicodedata.normalize("NFC", name) for name in names})
        for kind, names in vars(wanted).items()
    }
    for kind, names in chosen.items():
        if strays := set(names) - set(waiting[kind]):
            raise Refusal(
                f'No {kind[:-1]} called "{min(strays)[:80]}" waits to be confirmed, and nothing '
                "changed. For those that do, run: nightfleet coordinator confirm"
            )
    _let_in(home, home.store(), chosen["devices"], who)
    Access(home.folder).confirm("operator", chosen["operators"], who)
    Access(home.folder).confirm("token", chosen["tokens"], who)


def hear(home: Home, store: Store, address: str, is_witness: bool, now: float) -> None:
    """Note that a device has brought back all it carries, and let in whom that clears."""
    with Access(home.folder).opened() as db:
        db.execute(
            "update witnesses set spoke_at = ?, is_witness = ? "
            "where address = ? and spoke_at is null",
            [now, is_witness, address],
        )
        if not (waiting := set(store.unconfirmed())):
            return
        roll = db.execute("select address, spoke_at, is_witness, is_removed from witnesses")
        rows = roll.fetchall()
    names = addresses_in_force(store)
    voters = {names[each]: spoke_at for each, spoke_at, *_ in rows if each in names}
    witnesses = {names[each] for each, _, counts, _ in rows if counts and each in names}
    silent = {name for name, spoke_at in voters.items() if spoke_at is None}
    first = min((at for at in voters.values() if at is not None), default=now)

    def is_cleared(name: str) -> bool:
        if len(voters) == 1:  # it outlasted the others, as the coordinator's own entries say
            return name in witnesses and any(is_removed for *_, is_removed in rows)
        is_settled = len(silent) == (name in silent) or abs(now - first) >= SETTLING_SECONDS
        return is_settled and 2 * (len(witnesses) - (name in witnesses)) > len(voters) - 1

    if cleared := sorted(filter(is_cleared, waiting & voters.keys())):
        _let_in(home, store, cleared, "the other devices")
        log.info("Devices let back in after the restore, as none is revoked: %d.", len(cleared))


def _let_in(home: Home, store: Store, devices: Iterable[str], who: str | None) -> None:
    statement = (
        "delete from unconfirmed where address in (select address from keys where device = ?)"
    )
    with transaction(store.db):
        done = [name for name in devices if store.db.execute(statement, [name]).rowcount]
    audit.record_all(home.folder, "confirmed device", done, who)
