"""A travel night, with default settings."""

from functools import cache

from nightfleet_core.values import Arrays
from side_by_side.bench import OURS, QUICKEST, Bench, Figures
from side_by_side.case import Case
from side_by_side.flower import Flower, Outcome
from side_by_side.ours import fleet_of

SECONDS = "a travel night: s"


def night(bench: Bench) -> Figures:
    """On a new fleet, which must fetch the graphs and the first weights."""
    case, devices = bench.travel, bench.travel_devices
    with fleet_of(devices, bench.folder(), bench.plain, counted=True) as ours:
        ran = ours.measure(ours.add(case.experiment.job), devices.names[case.largest])
    rounds = case.experiment.job.rounds
    later_round = (ran.began[rounds + 1] - ran.began[2]) / (rounds - 1)
    yield from _figures(
        case, OURS, ran.seconds, later_round, ran.link_bytes, ran.peak_mb, ran.weights
    )
    theirs = travel_for_flower(bench).quickest(case.largest)
    yield from figures_of_flower(case, QUICKEST, theirs)
    yield SECONDS, f"{QUICKEST}, with loading torch", theirs.seconds + theirs.loading_seconds


@cache
def travel_for_flower(bench: Bench) -> Flower:
    return bench.flower_for(bench.travel)


def figures_of_flower(case: Case, name: str, ran: Outcome) -> Figures:
    later_round = (ran.times[-1] - ran.times[1]) / (len(ran.times) - 2)
    return _figures(case, name, ran.seconds, later_round, ran.link_bytes, ran.peak_mb, ran.weights)


def _figures(
    case: Case,
    name: str,
    seconds: float,
    later_round: float,
    link_bytes: int,
    peak_mb: float,
    weights: Arrays,
) -> Figures:
    yield SECONDS, name, seconds
    yield "a travel night: one of its later rounds, s", name, later_round
    yield "a travel night: kB for each device", name, link_bytes / len(case.by_device) / 1000
    yield "a travel night: peak memory of a device, MB", name, peak_mb
    yield "a travel night: test accuracy, %", name, case.accuracy(weights)
