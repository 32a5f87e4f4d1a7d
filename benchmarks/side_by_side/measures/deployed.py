"""Flower as its docs say to deploy it. Most of its time is fixed sleeps and process starts."""

from side_by_side.bench import DEPLOYED, Bench, Figures
from side_by_side.measures.rounds import CLEAR, SECURE, idle_of
from side_by_side.measures.travel import figures_of_flower, travel_for_flower

ROUNDS, SECAGG_ROUNDS = 3, 2


def deployed(bench: Bench) -> Figures:
    """Its rows join those of `round` and `night`."""
    idle, case = idle_of(bench), bench.travel
    yield CLEAR, DEPLOYED, idle.ms_of_flower(idle.flower(ROUNDS).deployed())
    secure = idle.flower(SECAGG_ROUNDS, is_secure=True).deployed()
    yield SECURE, "Flower's SecAgg+, deployed", idle.ms_of_flower(secure)
    yield from figures_of_flower(case, DEPLOYED, travel_for_flower(bench).deployed(case.largest))
