"""A thread for each job that can fail by itself, and the list of those that do."""

import logging
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nightfleet_core.errors import Refusal

log = logging.getLogger(__name__)

_LONGEST_REST = 2.0


class Problems:
    """What fails now, by subject. The words may quote records, so they stay on the device."""

    def __init__(self) -> None:
        self.current: dict[str, str] = {}  # replaced and never changed, so any thread may read it
        self._counts = Counter[str]()
        self._unquoted: dict[str, str] = {}
        self._lock = threading.RLock()

    def note(self, subject: str, problem: str | None) -> None:
        with self._lock:
            if problem and subject not in self.current:
                log.warning("%s fails. `nightfleet agent status` says why.", subject)
            if problem:
                self.current = self.current | {subject: f"{subject}: {problem}"}
            elif subject in self.current:
                self.current = {key: each for key, each in self.current.items() if key != subject}

    def count(self, subject: str, more: int, words: Callable[[str], str], quote: str = "") -> None:
        """For what is lost or refused, which stays told until the settings change."""
        with self._lock:
            self._counts[subject] += more
            self._unquoted[subject] = words(f"{self._counts[subject]:,}")
            self.note(subject, self._unquoted[subject] + quote)

    def drop_quotes(self) -> None:
        """They may name a household that has been forgotten since."""
        with self._lock:
            for subject, words in self._unquoted.items():
                self.note(subject, words)

    def clear(self) -> None:
        with self._lock:
            self.current, self._counts, self._unquoted = {}, Counter(), {}

    @contextmanager
    def noting(self, subject: str) -> Iterator[None]:
        """Whatever the block raises becomes the subject's problem."""
        try:
            yield
            self.note(subject, None)
        except (Refusal, OSError, sqlite3.Error) as error:
            self.note(subject, str(error))
        except Exception:
            if subject not in self.current:
                log.exception("A feed met an error")
            self.note(subject, "It met an error, which the log shows.")


class Worker:
    """Runs `step` on a thread of its own whenever it is woken, and again after a failure."""

    longest_retry = 15.0
    rest = 0.0  # after a step, as a multiple of the CPU time that it took

    def __init__(self, subject: str, problems: Problems) -> None:
        self.subject, self.problems = subject, problems
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._has_a_thread = threading.Lock()

    def step(self) -> float | None:
        """Return the seconds until it is due again, or None to sleep until it is woken."""
        raise NotImplementedError

    def wake(self) -> None:
        self._woken.set()
        if self._has_a_thread.acquire(blocking=False):  # so one that is never needed costs nothing
            threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()

    def _run(self) -> None:
        retry = 0.0
        while not self._stopped.is_set():
            self._woken.clear()
            started, has_failed = time.thread_time(), True
            with self.problems.noting(self.subject):
                wait, has_failed = self.step(), False
            retry = min(2 * retry or 1, self.longest_retry) * has_failed
            rest = min(self.rest * (time.thread_time() - started), _LONGEST_REST)
            if has_failed:  # a stream of events must not turn into a stream of tries
                wait, rest = retry, 1
            if not self._stopped.wait(rest):
                self._woken.wait(None if wait is None else wait - rest)
        self.problems.note(self.subject, None)
