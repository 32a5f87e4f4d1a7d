"""What a simulation found."""

from collections.abc import Sequence

from nightfleet_core.study import Findings
from nightfleet_tasks.vision.dealing import Dealer
from nightfleet_tasks.vision.scores import Scores


def findings(dealer: Dealer, runs: Sequence[Scores]) -> Findings:
    accuracy = {run.method: run.accuracy for run in runs}
    summary = [", ".join(f"{method} {value:.1%}" for method, value in accuracy.items())]
    return Findings({"accuracy": accuracy}, summary, [])
