"""Puts an error in words for the coordinator. Its own text may quote a record, so it stays here."""

import logging

from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.messages import MAX_REASON_LENGTH

log = logging.getLogger(__name__)


def reason_for(error: Exception) -> str:
    if isinstance(error, Refusal):
        log.warning("%s", error)
        return str(error)[:MAX_REASON_LENGTH]
    log.error("A chore failed", exc_info=error)
    if isinstance(error, MemoryError):
        return "It ran out of memory. Raise least_ratio in its profile, or free some."
    cause = getattr(error, "strerror", None) or getattr(error, "sqlite_errorname", None)
    return f"It met an error ({cause or type(error).__name__}), which the device's log shows."
