"""What the rules want done."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from coordinator.records import Device, Night, Release
from nightfleet_core.protocol.messages import Message


@dataclass
class Work:
    """Something slow, such as compiling or combining, which must not keep devices waiting."""

    call: Callable[[], Any]
    outcome: Future[Any] = field(default_factory=Future)

    def run(self) -> None:
        try:
            self.outcome.set_result(self.call())
        except Exception as error:  # which is the night's to report
            self.outcome.set_exception(error)
        except SystemExit as error:  # of a user's combiner, which would end only this thread
            self.outcome.set_exception(RuntimeError(repr(error)))


@dataclass
class Effects:
    """What a driver must do: commit `store` in one transaction, and only then `send` and `work`."""

    store: list[Device | Night | Release] = field(default_factory=list)
    send: list[tuple[str, Message]] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
