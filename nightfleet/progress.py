"""Tells a person how a night goes."""

from collections.abc import Callable

from coordinator.records import Night
from nightfleet.cli.bars import clear_bar, show_bar


class Progress:
    """Prints a night's progress: a line for each state that is news."""

    def __init__(
        self, tell: Callable[[str], None], label: str = "", *, with_outcome: bool = True
    ) -> None:
        self._tell = tell
        self._label = f"{label}: " if label else ""
        self._with_outcome = with_outcome
        self._told: set[str] = set()

    def __call__(self, night: Night) -> None:
        lines = [
            *(f"{device} sat out: {reason}" for device, reason in night.absences.items()),
            *(_scores(rounds, metrics) for rounds, metrics in night.by_round.items() if metrics),
        ]
        # The scores mark each later round, but devices that train at home send none.
        is_marked = night.state == "training" and night.round > 1 and any(night.by_round.values())
        is_routine = night.state == "waiting" or is_marked
        if not is_routine and (self._with_outcome or not night.is_over):
            lines.append(night.in_words())
        for line in lines:
            if line not in self._told:
                self._told.add(line)
                self._tell(self._label + line)
        if night.state == "training":
            show_bar("rounds", night.round - 1, night.job.rounds)
        else:
            clear_bar()


def _scores(rounds: int, metrics: dict[str, float]) -> str:
    first = list(metrics.items())[:3]
    figures = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in first)
    return f"  after {rounds} round{'' if rounds == 1 else 's'}, held out: {figures}"
