"""The experiments. Each asks the lab for its trials and draws them; many share the same ones."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, get_args

from nightfleet.paper.timing import Timings, time_grouping
from nightfleet.paper.trial_cache import Lab
from nightfleet.paper.trials import MASKS, MIXED, TRUE_GROUPS, Alarms, Outcome
from nightfleet_core.methods.mscfl.by_masks import Part as MaskPart
from nightfleet_core.reports.elements import Bars, Element, Lines, Section, Table, Text
from nightfleet_tasks.vision.evaluation.dealing import MIN_HAND

SPLITS = ("rotation", "labels")
TIMED_DEVICES = 250
DRIFT_EVERY = 5

_EQUAL = (0.35,)  # the mean ratio in the paper
_SPREADS = (_EQUAL, (0.2, 0.3, 0.4, 0.5), (0.1, 0.3, 0.5, 0.7), MIXED)
_DIFFERENCES = (0.1, 0.25, 0.5, 1.0)
_COMPARED_RATIOS = (0.2, 0.4, 0.6, 0.8)
_ALARM_ROUNDS = 5
_RIGHT = "devices grouped right, %"


def mixed_devices(lab: Lab) -> Section:
    fleets = {f"equal: ratio {_listed(_EQUAL)}": _EQUAL, f"mixed: {_listed(MIXED)}": MIXED}

    def bars(title: str, methods: list[str], of: Callable[[Outcome], float], label: str) -> Bars:
        series = {
            name: [_percent(map(of, lab.outcomes(method, ratios=ratios))) for method in methods]
            for name, ratios in fleets.items()
        }
        return Bars(title, methods, series, "method", label)

    return Section(
        "Equal against mixed devices",
        [
            Text(f"On {lab.first_set} by rotation. Baselines read a pruned weight as unchanged."),
            bars("Accuracy", list(lab.methods), lambda one: one.accuracy, "test accuracy, %"),
            bars("Groups after round 1", _grouping(lab), _first_round, _RIGHT),
        ],
    )


def similarity(lab: Lab) -> Section:
    charts = []
    for split in SPLITS:
        outcomes = [
            outcome
            for ratio in _COMPARED_RATIOS
            for outcome in lab.outcomes(MASKS, split=split, ratios=(ratio,), rounds=1)
        ]
        for part in get_args(MaskPart):
            found = [each for one in outcomes for each in one.likeness if each.part == part]
            by_ratio = [[each for each in found if each.ratio == r] for r in _COMPARED_RATIOS]
            series = {
                "within a group": [_percent(each.within for each in some) for some in by_ratio],
                "between groups": [_percent(each.between for each in some) for some in by_ratio],
            }
            title = f"The {part} parts, by {split}"
            charts.append(Lines(title, _COMPARED_RATIOS, series, "ratio", "overlap, %"))
    about = f"How much two devices' masks overlap after one round on {lab.first_set}."
    return Section("Similarity of masks", [Text(about), *charts])


def accuracy(lab: Lab) -> Section:
    cases = {
        f"{data}, {split}": {
            method: lab.outcomes(method, data=data, split=split) for method in lab.methods
        }
        for data in lab.images
        for split in SPLITS
    }
    return Section(
        "Accuracy",
        [
            Text("Each device is scored with its own pruned model, on its own kind of images."),
            *(_curves(title, by_method) for title, by_method in cases.items()),
            Text("Test accuracy after the last round, in percent:"),
            _by_method(cases, lambda one: one.accuracy),
            Text("The best held-out accuracy of any round, in percent:"),
            _by_method(cases, lambda one: max(one.by_round.values())),
        ],
    )


def clustering(lab: Lab) -> Section:
    cases = {
        f"{data}, {split}": {
            method: lab.outcomes(method, data=data, split=split, rounds=1)
            for method in _grouping(lab)
        }
        for data in lab.images
        for split in SPLITS
    }
    parts: list[Element] = [
        Text("The share of devices grouped right, in percent. Only mscfl is not told how many."),
        _by_method(cases, _first_round),
    ]
    if "mscfl" in lab.methods:
        splits = (*SPLITS, "iid")
        rows = [
            [data, *(_groups_found(lab, data, split) for split in splits)] for data in lab.images
        ]
        parts += [Text("The groups that mscfl found, for each seed:"), Table(["", *splits], rows)]
    return Section("Groups after one round", parts)


def unlikeness(lab: Lab) -> Section:
    def series(changes: Sequence[Mapping[str, Any]]) -> dict[str, list[float]]:
        return {
            method: [
                _percent(map(_first_round, lab.outcomes(method, rounds=1, split="labels", **each)))
                for each in changes
            ]
            for method in _grouping(lab)
        }

    by_data = series([{"difference": difference} for difference in _DIFFERENCES])
    by_devices = series([{"ratios": ratios} for ratios in _SPREADS])
    share = "share of a device's images that follow its group"
    return Section(
        "As data and devices grow more unlike",
        [
            Text(f"Groups after one round on {lab.first_set}, split by labels."),
            Lines("Unlike data", _DIFFERENCES, by_data, share, _RIGHT),
            Bars(
                "Unlike devices", [_listed(each) for each in _SPREADS], by_devices, "ratios", _RIGHT
            ),
        ],
    )


def drift(lab: Lab) -> Section:
    methods = [method for method in lab.methods if method != TRUE_GROUPS]
    drifting = {"drift_every": DRIFT_EVERY, "rounds": lab.scale.drift_rounds}
    cases = {
        title: {method: lab.outcomes(method, split=split, **drifting) for method in methods}
        for title, split in zip(("Feature drift", "Label drift"), SPLITS, strict=True)
    }
    about = f"On {lab.first_set}, about 30% of the devices swap groups every {DRIFT_EVERY} rounds."
    return Section(
        "Drift",
        [
            Text(about),
            *(_curves(title, by_method) for title, by_method in cases.items()),
            Text("Test accuracy after the last round, in percent:"),
            _by_method(cases, lambda one: one.accuracy),
        ],
    )


def alarms(lab: Lab) -> Section:
    rows = []
    for method in [each for each in lab.methods if each in ("mscfl", MASKS, "flexcfl")]:
        counts = [one.alarms for one in lab.outcomes(method, drift_every=1, rounds=_ALARM_ROUNDS)]
        totals = [sum(getattr(each, name) for each in counts) for name in Alarms.model_fields]
        rows.append([method, *map(str, totals)])
    header = [
        "method",
        "drifted",
        "with their new kind that round",
        "did not drift",
        "false alarms",
    ]
    about = (
        f"On {lab.first_set} by rotation, every device gets other images in each of "
        f"{_ALARM_ROUNDS} rounds, and about 30% also change their group. The paper's test of masks "
        "starts in round 5."
    )
    return Section("Seeing drift", [Text(about), Table(header, rows)])


def timing(lab: Lab) -> Section:
    most = len(lab.images[lab.first_set].images) // (2 * MIN_HAND)
    trial = lab.trial("mscfl", devices=min(TIMED_DEVICES, most), rounds=1)
    found = lab.once(trial, time_grouping, Timings)
    rows = [
        [row.method, f"{1000 * row.seconds:.1f}", f"{row.device_bytes:,}"]
        for row in found.rows
        if row.method in lab.methods
    ]
    about = "On one round's updates, already in memory. Under ifca the devices do the grouping."
    return Section(
        f"Time to group {found.devices} devices",
        [Text(about), Table(["method", "CPU milliseconds", "bytes for each device"], rows)],
    )


EXPERIMENTS: Mapping[str, Callable[[Lab], Section]] = {
    "accuracy": accuracy,
    "clustering": clustering,
    "mixed": mixed_devices,
    "similarity": similarity,
    "unlikeness": unlikeness,
    "drift": drift,
    "alarms": alarms,
    "timing": timing,
}

_ByMethod = Mapping[str, Sequence[Outcome]]


def _curves(title: str, by_method: _ByMethod) -> Lines:
    rounds = sorted({number for some in by_method.values() for number in some[0].by_round})
    series = {
        method: [_percent(one.by_round[number] for one in some) for number in rounds]
        for method, some in by_method.items()
    }
    return Lines(title, rounds, series, "round", "held-out accuracy, %")


def _by_method(cases: Mapping[str, _ByMethod], of: Callable[[Outcome], float]) -> Table:
    rows = [
        [method, *(_with_range([of(one) for one in case[method]]) for case in cases.values())]
        for method in next(iter(cases.values()))
    ]
    return Table(["method", *cases], rows)


def _with_range(shares: Sequence[float]) -> str:
    low, high = f"{100 * min(shares):.1f}", f"{100 * max(shares):.1f}"
    return low if low == high else f"{_percent(shares):.1f} ({low} to {high})"


def _groups_found(lab: Lab, data: str, split: str) -> str:
    outcomes = lab.outcomes("mscfl", data=data, split=split, rounds=1)
    return ", ".join(str(one.groups[1]) for one in outcomes)


def _grouping(lab: Lab) -> list[str]:
    return [method for method in lab.methods if method not in ("fedavg", TRUE_GROUPS)]


def _first_round(outcome: Outcome) -> float:
    return outcome.clustering[1]


def _percent(shares: Iterable[float]) -> float:
    each = list(shares)
    return 100 * fmean(each) if each else math.nan


def _listed(ratios: Sequence[float]) -> str:
    return ", ".join(f"{ratio:g}" for ratio in ratios)
