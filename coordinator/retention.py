"""What the coordinator forgets, so that years of nights leave its disk flat."""

from coordinator.store import Store
from nightfleet_core.storage.database import transaction

KEPT_RELEASES, KEPT_NIGHTS = 10, 90  # of each job


def drop_old_history(store: Store) -> None:
    """The newest numbers always stay, so none is used twice. SQLite reuses the freed pages."""
    with transaction(store.db):
        # Withdrawn releases are counted apart, or ten rollbacks would push out the current one.
        store.db.execute(
            """delete from releases where rowid in (select rowid from (
                select rowid, row_number() over (
                    partition by job, json_extract(record, '$.withdrawn') order by number desc
                ) as age from releases
            ) where age > ?)""",
            [KEPT_RELEASES],
        )
        store.db.execute(
            """delete from nights where is_over and number in (select number from (
                select number, row_number() over (partition by job order by number desc) as age,
                row_number() over (partition by job, name glob 'run *' order by number desc) as rank
                from nights
            ) where age > ? and rank > 1)
            and number not in (select json_extract(record, '$.night') from releases)""",
            [KEPT_NIGHTS],
        )
        store.db.execute(
            "delete from cancelled where night not in (select number from nights where not is_over)"
        )
