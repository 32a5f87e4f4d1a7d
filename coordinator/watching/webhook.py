"""Posts each new concern once, and tries again until the other end has taken it."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlite_utils import Database, Migrations

from coordinator.home.audit import ACCESS_FILE
from coordinator.home.folder import Home
from coordinator.watching.concerns import concerns, mended
from coordinator.watching.delivery import post
from nightfleet_core.storage.database import open_database, transaction

log = logging.getLogger(__name__)

LOOK_SECONDS, RETRY_SECONDS = 10.0, 120.0
SETTLING_SECONDS = 300.0  # after a start, in which every device still seems silent
MAX_LINES, MAX_CONCERNS = 20, 1000

_DELETE = "delete from posted where (kind, subject, since) = (?, ?, ?)"

migrations = Migrations("webhook")


@migrations()
def create_posted(db: Database) -> None:
    db.table("posted").create(
        {"kind": str, "subject": str, "since": str}, pk=("kind", "subject", "since")
    )


@contextmanager
def posting_concerns(home: Home) -> Iterator[None]:
    stop, started = threading.Event(), time.monotonic()

    def watch() -> None:
        wait = LOOK_SECONDS
        while not stop.wait(wait):
            try:
                post_news(
                    home, time.time(), is_settled=time.monotonic() > started + SETTLING_SECONDS
                )
                wait = LOOK_SECONDS
            except Exception as error:
                log.warning("%s The webhook is tried again.", error)
                wait = RETRY_SECONDS

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def post_news(home: Home, now: float, *, is_settled: bool = True) -> None:
    if (watching := home.watching()).url is None:
        return
    store = home.store()
    found = {(each.kind, each.subject, each.since): each for each in concerns(store, watching, now)}
    with open_database(home.folder / ACCESS_FILE, migrations) as db:
        posted = set(db.execute("select * from posted"))
        if over := posted and posted & mended(store):
            with transaction(db):
                db.conn.executemany(_DELETE, over)
        passing = () if is_settled else ("silent", "unconfirmed")
        news = [key for key in found if key not in posted and key[0] not in passing]
        if news := news[:MAX_CONCERNS]:
            lines = [found[key].text for key in news[:MAX_LINES]]
            lines += [f"And {len(news) - MAX_LINES} more."] * (len(news) > MAX_LINES)
            post(watching.url, "\n".join(lines), [found[key] for key in news])
            # A newer concern of a kind takes the older one's place, so the table stays small.
            past = [key for key in posted - found.keys() if key[:2] in {each[:2] for each in news}]
            with transaction(db):
                db.conn.executemany(_DELETE, past)
                db.conn.executemany("insert into posted values (?, ?, ?)", news)
