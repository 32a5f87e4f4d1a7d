"""What a simulation found, as figures, as a few lines, and as the sections of its report."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from nightfleet_core.methods.groups import clustering_accuracy
from nightfleet_core.reports.elements import (
    Bars,
    Dots,
    Element,
    Headlines,
    Lines,
    Marks,
    Section,
    Table,
    Text,
    in_percent,
)
from nightfleet_core.study import Placement, Report
from nightfleet_core.values import Json
from nightfleet_tasks.vision.evaluation.backtest import DeviceScore, Key, VisionBacktest
from nightfleet_tasks.vision.evaluation.dealing import Dealer
from nightfleet_tasks.vision.records.pixels import shape_of

_TITLES = {
    "mscfl": "MSCFL",
    "fedavg": "FedAvg",
    "local": "alone",
    "oneshot": "One-shot",
    "flhc": "FL+HC",
    "ifca": "IFCA",
    "flexcfl": "FlexCFL",
    "nxor": "Nxor",
}
_MOST_DRAWN = 40  # devices or groups in one picture; the table has them all


def report(dealer: Dealer, runs: Sequence[VisionBacktest]) -> Report:
    """The first run is the chosen method's."""
    sections = [_overview(dealer, runs), _accuracy(dealer, runs)]
    if grouped := [run for run in runs if run.placements]:
        sections.append(_groups(grouped))
    return Report(
        _figures(dealer, runs), _summary(dealer, runs), [*sections, _by_device(dealer, runs)]
    )


def _figures(dealer: Dealer, runs: Sequence[VisionBacktest]) -> Json:
    """Each figure is given for each method."""
    grouped = [run for run in runs if run.placements]
    return {
        "dealing": dealer.dealing.model_dump(),
        "classes": dealer.source.classes,
        "test_images": _tested(runs[0]),
        "accuracy": {run.method: run.accuracy for run in runs},
        "accuracy_by_ratio": {run.method: run.by_ratio for run in runs},
        "accuracy_by_true_group": {run.method: run.by_true_group for run in runs},
        "accuracy_by_device": {
            run.method: {name: device.accuracy for name, device in run.devices.items()}
            for run in runs
        },
        "held_out_accuracy_by_round": {run.method: dict(run.by_round) for run in runs},
        "clustering_accuracy": {run.method: _placed_right(run) for run in grouped},
        "groups_found": {run.method: _groups_found(run) for run in grouped},
        "notes": _notes(dealer, runs),
    }


def _summary(dealer: Dealer, runs: Sequence[VisionBacktest]) -> list[str]:
    lines = [
        f"Accuracy of each device's own model, on {_tested(runs[0]):,} test images in all:",
        "  " + ", ".join(f"{_title(run)} {in_percent(run.accuracy)}" for run in runs),
    ]
    for run in (run for run in runs if run.placements):
        right, found = _placed_right(run), _groups_found(run)
        lines += [
            f"{_title(run)} after round {number}: {right[number]:.0%} of the devices placed right; "
            f"groups found {found[number]}, true {dealer.groups}."
            for number in sorted({min(right), max(right)})
        ]
    return [*lines, *_notes(dealer, runs)]


def _notes(dealer: Dealer, runs: Sequence[VisionBacktest]) -> list[str]:
    notes, every = list(dealer.source.notes), dealer.dealing.drift_every
    if every and not _has_drifted(runs):
        notes.append(f"Nothing drifted: the first drift would come after round {every}.")
    for run in runs:
        if _has_drifted(runs) and not _has_drifted([run]):
            notes.append(
                f"Under {_title(run)} nothing drifted: it trained and was tested on the first deal."
            )
        if lacking := sum(not device.weights for device in run.devices.values()):
            notes.append(
                f"Devices without a model under {_title(run)}, which answer with their commonest "
                f"class: {lacking}."
            )
    return notes


def _has_drifted(runs: Sequence[VisionBacktest]) -> bool:
    return any(device.hand.drifts for run in runs for device in run.devices.values())


def _overview(dealer: Dealer, runs: Sequence[VisionBacktest]) -> Section:
    source, dealing = dealer.source, dealer.dealing
    backbone = dealer.settings.backbone
    seen = f"seen through {backbone}" if backbone else shape_of(source.images.pixels).in_words()
    about = (
        f"How often a device's own pruned model named the class, on {_tested(runs[0]):,} test "
        "images in all, dealt as that device's last training images were. The images are "
        f"{seen}, of {len(source.classes):,} classes."
    )
    if dealer.groups == 1:
        about += " They are dealt alike to all devices."
    else:
        about += f" They are split by {dealing.split} into {dealer.groups} true groups."
        if dealing.difference < 1:
            about += f" Only {dealing.difference:.0%} of a device's images show its group."
        if _has_drifted(runs):
            rounds = "round" if dealing.drift_every == 1 else f"{dealing.drift_every} rounds"
            about += f" Some devices change group after every {rounds}."
    parts: list[Element] = [
        Headlines({_title(run): in_percent(run.accuracy) for run in runs}),
        Text(about),
        *map(Text, _notes(dealer, runs)),
    ]
    if runs[0].method == "mscfl":
        departures = (
            "Unlike the paper's, this MSCFL prunes whole units only and, by default, groups by "
            "signatures, finds the number of groups and tests drift against measured noise."
        )
        parts.append(Text(departures))
    return Section("Accuracy", parts)


def _accuracy(dealer: Dealer, runs: Sequence[VisionBacktest]) -> Section:
    weights = {device.ratio: device.weights for device in runs[0].devices.values()}
    ratios, groups = sorted(weights), list(runs[0].by_true_group)[:_MOST_DRAWN]
    rounds = sorted({number for run in runs for number in run.by_round})
    curves = {_title(run): _points(run.by_round, rounds) for run in runs}
    by_round = Lines(
        "By round, on held-out images", rounds, curves, "rounds", "accuracy, %", _ticks(rounds)
    )
    by_ratio = Marks(
        "By ratio",
        [f"{ratio:g} ({weights[ratio]:,} weights)" for ratio in ratios],
        {_title(run): _points(run.by_ratio, ratios) for run in runs},
        "accuracy, %",
    )
    by_group = Marks(
        "By true group",
        [dealer.describe(group) for group in groups],
        {_title(run): _points(run.by_true_group, groups) for run in runs},
        "accuracy, %",
    )
    parts: list[Element] = [by_ratio, by_group, by_round]
    if _has_drifted(runs) and dealer.groups > 1:
        dip = "The last round before a drift is scored on the new images, before any regrouping."
        parts.append(Text(dip))
    return Section("By ratio, group and round", parts)


def _groups(runs: Sequence[VisionBacktest]) -> Section:
    about = (
        "Clustering accuracy is the share of devices placed right, under the best one-to-one "
        "matching of found groups to true ones."
    )
    right = {_title(run): _placed_right(run) for run in runs}
    rounds = _by_round(runs[0].placements)
    first = sorted(rounds[min(rounds)], key=lambda each: (each.true_group, each.device))
    drawn = first[:: math.ceil(len(first) / _MOST_DRAWN)]
    places = {placement.device: place for place, placement in enumerate(drawn, 1)}
    dots = defaultdict(list)
    for each in sorted(runs[0].placements, key=lambda each: each.group):
        if each.device in places:
            dots[f"group {each.group}"].append((places[each.device], each.round))
    found = Dots(
        f"Where {_title(runs[0])} placed each device",
        dots,
        "devices, in the order of their first true groups",
        "round",
        y_ticks=_ticks(list(rounds)),
    )
    rows = [_round_row(number, rounds, right[_title(runs[0])][number]) for number in rounds]
    header = ["round", "sizes of the groups", "changed true group", "moved", "placed right"]
    shares = {title: _points(by_round, list(rounds)) for title, by_round in right.items()}
    chart = Bars("Clustering accuracy", list(map(str, rounds)), shares, "round", "placed right, %")
    return Section("Groups", [Text(about), chart, found, Table(header, rows)])


def _round_row(number: int, rounds: Mapping[int, Sequence[Placement]], right: float) -> list[str]:
    before = {each.device: each for each in rounds.get(number - 1, ())}
    pairs = [(before[each.device], each) for each in rounds[number] if each.device in before]
    sizes = Counter(each.group for each in rounds[number])
    return [
        str(number),
        " + ".join(str(sizes[group]) for group in sorted(sizes)),
        str(sum(old.true_group != new.true_group for old, new in pairs)),
        str(sum(old.group != new.group for old, new in pairs)),
        in_percent(right),
    ]


def _by_device(dealer: Dealer, runs: Sequence[VisionBacktest]) -> Section:
    def row(name: str, device: DeviceScore) -> list[str]:
        hand = device.hand
        about = [dealer.describe(hand.group), f"{device.ratio:g}", f"{len(hand.images):,}"]
        scores = [in_percent(run.devices[name].accuracy) for run in runs]
        return [name, *about, f"{len(hand.test):,}", *scores]

    header = ["device", "true group", "ratio", "images", "test images", *map(_title, runs)]
    rows = [row(name, device) for name, device in runs[0].devices.items()]
    return Section("By device", [Table(header, rows)])


def _by_round(placements: Sequence[Placement]) -> dict[int, list[Placement]]:
    rounds = defaultdict(list)
    for placement in placements:
        rounds[placement.round].append(placement)
    return dict(sorted(rounds.items()))


def _placed_right(run: VisionBacktest) -> dict[int, float]:
    return {
        number: clustering_accuracy(
            [each.true_group or 0 for each in placed], [each.group for each in placed]
        )
        for number, placed in _by_round(run.placements).items()
    }


def _groups_found(run: VisionBacktest) -> dict[int, int]:
    rounds = _by_round(run.placements)
    return {number: len({each.group for each in placed}) for number, placed in rounds.items()}


def _ticks(rounds: Sequence[int]) -> dict[float, str]:
    return {number: str(number) for number in rounds[:: max(1, math.ceil(len(rounds) / 12))]}


def _points(shares: Mapping[Key, float], keys: Sequence[Key]) -> list[float]:
    return [100 * shares.get(key, math.nan) for key in keys]


def _tested(run: VisionBacktest) -> int:
    return sum(len(device.guesses) for device in run.devices.values())


def _title(run: VisionBacktest) -> str:
    return _TITLES.get(run.method, run.method)
