"""Runs the training of simulated devices side by side. onnxruntime needs no interpreter lock."""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait

from edge_agent.training.orders import Outcome, Training
from edge_agent.training.trainer import Workplace
from firmware_profiles.containers import cpu_quota
from firmware_profiles.probe import usable_cores
from nightfleet_core.protocol import messages as m

MOST_THREADS = 4  # more would only queue for the lock, between their steps


class ThreadTraining:
    """One device's. `start` sets a chore going, and `do` waits for the oldest."""

    def __init__(self, threads: ThreadPoolExecutor, place: Workplace) -> None:
        self._threads = threads
        self._training = Training(place, lambda turn: not self._is_cancelled)
        self._started: deque[Future[Outcome]] = deque()
        self._is_cancelled = False

    def hold(self, records: object) -> None:
        """Its workplace looks them up by itself."""

    def start(self, chore: m.Order | m.Sum) -> None:
        wait(self._started)
        self._started.append(self._threads.submit(self._training.do, chore))

    def do(self, chore: m.Order | m.Sum) -> Outcome:
        return self._started.popleft().result()

    def rest(self) -> None:
        wait(self._started)
        self._training.rest()

    def cancel(self) -> None:
        self._is_cancelled = True


def thread_trainings(places: Mapping[str, Workplace]) -> dict[str, ThreadTraining]:
    """None at all where nothing would run beside anything else."""
    if (count := min(usable_cores(cpu_quota()) or 1, len(places), MOST_THREADS)) < 2:
        return {}
    threads = ThreadPoolExecutor(count)
    return {name: ThreadTraining(threads, place) for name, place in places.items()}
