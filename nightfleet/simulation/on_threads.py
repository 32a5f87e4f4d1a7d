"""Runs the training of simulated devices side by side. onnxruntime needs no interpreter lock."""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait

from edge_agent.training.trainer import Outcome, Trainer
from edge_agent.training.workplace import Workplace
from firmware_profiles.containers import cpu_quota
from firmware_profiles.probe import usable_cores
from nightfleet_core.protocol import messages as m

MOST_THREADS = 4  # more would only queue for the lock, between their steps


class ThreadTrainer:
    """A device's `Trainer` on a thread. `start` sets a chore going, and `carry_out` awaits it."""

    def __init__(self, threads: ThreadPoolExecutor, place: Workplace) -> None:
        self._threads = threads
        self._trainer = Trainer(place, lambda turn: not self._is_cancelled)
        self._started: deque[Future[Outcome]] = deque()
        self._is_cancelled = False

    def hold(self, records: object) -> None:
        """Nothing is handed over, since a thread reads the fleet's own records."""

    def start(self, chore: m.Order | m.Sum) -> None:
        wait(self._started)
        self._started.append(self._threads.submit(self._trainer.carry_out, chore))

    def carry_out(self, chore: m.Order | m.Sum) -> Outcome:
        return self._started.popleft().result()

    def rest(self) -> None:
        wait(self._started)
        self._trainer.rest()

    def cancel(self) -> None:
        self._is_cancelled = True


def thread_trainers(places: Mapping[str, Workplace]) -> dict[str, ThreadTrainer]:
    """None at all where nothing would run beside anything else."""
    if (count := min(usable_cores(cpu_quota()) or 1, len(places), MOST_THREADS)) < 2:
        return {}
    threads = ThreadPoolExecutor(count)
    return {name: ThreadTrainer(threads, place) for name, place in places.items()}
