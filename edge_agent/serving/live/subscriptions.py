"""What the agent subscribes to. Under MQTT 5, a message may come once for each that it fits."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import cast

from paho.mqtt.client import topic_matches_sub

from edge_agent.home.queues import Spool
from nightfleet_core.errors import Refusal

_REMEMBERED = 128


@lru_cache(1)  # it is asked every few seconds
def widest(filters: tuple[str, ...]) -> tuple[str, ...]:
    """Without those that another takes in, which would bring their messages a second time."""
    kept: list[str] = []
    for new in filters:
        if not any(_takes_in(each, new) for each in kept):
            kept = [*(each for each in kept if not _takes_in(new, each)), new]
    return tuple(kept)


def _takes_in(wide: str, narrow: str) -> bool:
    """A + reads as any other level. A # stands for any levels, or for none."""
    stem = narrow.removesuffix("#")
    samples = [narrow] if stem == narrow else [stem[:-1] or "+", f"{stem}+" + "/+" * len(wide)]
    return all(topic_matches_sub(wide, each) for each in samples)


def former(spool: Spool, broker: str, topics: Sequence[str]) -> tuple[str, ...]:
    """Note these topics, and return the others that the broker may still hold for the agent."""
    name, others = f"topics at {broker}", list[str]()
    with suppress(Refusal, OSError, sqlite3.Error):  # a full disk must not cost the connection
        others = [each for each in cast(list[str], spool.recall(name) or []) if each not in topics]
        spool.remember(name, [*others[-_REMEMBERED:], *topics])
    return tuple(others)
