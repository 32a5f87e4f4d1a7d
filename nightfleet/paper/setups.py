"""One simulated night of an experiment: what decides it, and what is kept of it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import get_args

import numpy as np

from coordinator.records import Night
from nightfleet.experiment import Experiment, Run
from nightfleet.simulation.train import deal_ratios, run_night
from nightfleet_core.methods.groups import clustering_accuracy, match_groups
from nightfleet_core.methods.mscfl.by_masks import Side, overlaps
from nightfleet_core.study import Dealing, Placement
from nightfleet_core.values import Json, Value
from nightfleet_tasks.vision.evaluation.backtest import VisionBacktest
from nightfleet_tasks.vision.evaluation.dealing import ImageSet
from nightfleet_tasks.vision.evaluation.study import VisionStudy
from nightfleet_tasks.vision.records.images import Records

MASKS = "mscfl-masks"  # the paper's own way, told the number of groups
TRUE_GROUPS = "true-groups"
METHODS = ("mscfl", MASKS, "fedavg", "oneshot", "flhc", "ifca", "flexcfl", "nxor", TRUE_GROUPS)
MIXED = (0.0, 0.25, 0.5, 0.75)


class Setup(Value):
    """Everything that decides one simulated night of an experiment."""

    data: str
    method: str
    dealing: Dealing
    ratios: tuple[float, ...]
    devices: int
    rounds: int
    settings: Json  # the task's
    seed: int


class Alarms(Value):
    """How well a method saw drift, in the rounds before which the devices got other images."""

    drifted: int = 0
    regrouped: int = 0  # of those, how many were among their new kind after that same round
    steady: int = 0
    false_alarms: int = 0


class Likeness(Value):
    """The mean overlap of the pruned or the kept units, among devices with one ratio."""

    ratio: float
    side: Side
    within: float
    between: float


class Outcome(Value):
    """What is kept of one simulated night: its accuracy, and how well it grouped."""

    accuracy: float  # of the served models, on each device's test images
    by_round: dict[int, float]  # on held-out images
    clustering: dict[int, float] = {}  # by round
    groups: dict[int, int] = {}  # how many, by round
    alarms: Alarms = Alarms()
    likeness: tuple[Likeness, ...] = ()


def experiment_of(setup: Setup, images: ImageSet) -> Experiment:
    method, told = setup.method, {}
    if method == MASKS:
        groups = 1 if setup.dealing.split == "iid" else setup.dealing.groups
        method, told = "mscfl", {"group_by": "masks", "mask_groups": groups}
    elif method == TRUE_GROUPS:
        method, told = "oneshot", {"groups": 1}  # which trains as MSCFL does, and never splits
    experiment = Experiment(
        "vision",
        method,
        setup.settings,
        rounds=setup.rounds,
        seed=setup.seed,
        devices=setup.devices,
        method_settings=told,
        ratios=setup.ratios,
        dealing=setup.dealing.model_dump(),
        fleet_only=True,
    )
    experiment.records, experiment.test_from = images, experiment.study.default_test_from(images)
    return experiment


def run_setup(setup: Setup, images: ImageSet) -> Outcome:
    experiment = experiment_of(setup, images)
    if setup.method == TRUE_GROUPS:
        return _in_true_groups(experiment)
    flagged: dict[int, Sequence[str]] = {}

    def note_alarms(night: Night) -> None:
        flagged.setdefault(night.round - 1, night.lineup.drifted)

    run = experiment.simulate(experiment.job.method, note_alarms)
    rounds: dict[int, list[Placement]] = defaultdict(list)
    for placement in run.trained.placements:
        rounds[placement.round].append(placement)
    return Outcome(
        accuracy=run.backtest.accuracy,
        by_round=run.backtest.by_round,
        clustering={number: _placed_right(placed) for number, placed in rounds.items()},
        groups={number: len({each.group for each in placed}) for number, placed in rounds.items()},
        alarms=_alarms(rounds, flagged, setup.dealing.drift_every),
        likeness=_likeness(run, rounds[1]) if (setup.method, setup.rounds) == (MASKS, 1) else (),
    )


class _SomeDevices(VisionStudy):
    hands: dict[str, Records]

    def partition(self, records: Records, devices: int | None) -> dict[str, Records]:
        return self.hands


def _in_true_groups(experiment: Experiment) -> Outcome:
    """Each true group has a night to itself, in which its devices keep their names and ratios."""
    job, whole = experiment.job, experiment.study
    hands = whole.partition(experiment.records, experiment.devices)
    ratios = deal_ratios(list(hands), experiment.ratios, job.seed)
    study = _SomeDevices(experiment.task, whole.dealing, job.seed)
    parts = []
    for group in {whole.true_group(hand) for hand in hands.values()}:
        own = study.hands = {
            name: one for name, one in hands.items() if whole.true_group(one) == group
        }
        turns = deal_ratios(list(own), range(len(own)), job.seed)
        in_turn = [ratios[name] for name in sorted(own, key=turns.__getitem__)]
        _, trained = run_night(job, study, experiment.records, experiment.test_from, None, in_turn)
        parts.append(study.backtest(trained, experiment.test_from))
    devices = {name: device for part in parts for name, device in part.devices.items()}
    sizes = [len(part.devices) for part in parts]
    by_round = {
        number: float(np.average([part.by_round[number] for part in parts], weights=sizes))
        for number in parts[0].by_round
    }
    return Outcome(
        accuracy=VisionBacktest(TRUE_GROUPS, devices, by_round, ()).accuracy, by_round=by_round
    )


def _placed_right(placed: Sequence[Placement]) -> float:
    return clustering_accuracy(
        [each.true_group or 0 for each in placed], [each.group for each in placed]
    )


def _alarms(
    rounds: dict[int, list[Placement]], flagged: dict[int, Sequence[str]], every: int | None
) -> Alarms:
    counts = dict.fromkeys(Alarms.model_fields, 0)
    for number in range(every + 1, len(rounds) + 1, every) if every else ():
        placed = rounds[number]
        kinds = [each.true_group or 0 for each in placed]
        kind_of = match_groups(kinds, [each.group for each in placed])
        for before, now in zip(rounds[number - 1], placed, strict=True):
            if before.true_group == now.true_group:
                counts["steady"] += 1
                counts["false_alarms"] += now.device in flagged[number]
            else:
                counts["drifted"] += 1
                counts["regrouped"] += kind_of.get(now.group) == now.true_group
    return Alarms(**counts)


def _likeness(run: Run, placed: Sequence[Placement]) -> tuple[Likeness, ...]:
    found = []
    for ratio in sorted({each.ratio for each in placed} - {0.0}):
        alike = [each for each in placed if each.ratio == ratio]
        masks = [run.trained.served[each.device].private.mask for each in alike]
        layers = [np.stack([mask[layer] for mask in masks]) for layer in masks[0]]
        kinds = np.array([each.true_group for each in alike])
        between = kinds[:, None] != kinds
        within = ~between & ~np.eye(len(kinds), dtype=bool)
        for side in get_args(Side) if within.any() and between.any() else ():
            shares = np.mean([overlaps(flags, flags, side) for flags in layers], 0)
            means = {"within": shares[within].mean(), "between": shares[between].mean()}
            found.append(Likeness(ratio=ratio, side=side, **means))
    return tuple(found)
