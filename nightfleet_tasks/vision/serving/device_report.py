"""The page of `agent report`: a device's images by class, and how its release does on them."""

import numpy as np

from nightfleet_core.models.served import Served
from nightfleet_core.reports.elements import Bars, Element, Headlines, Section, Table, Text
from nightfleet_tasks.vision.records.images import Records
from nightfleet_tasks.vision.records.pixels import shape_of
from nightfleet_tasks.vision.serving.answers import probabilities_of
from nightfleet_tasks.vision.training.terms import VisionTerms

_MOST_DRAWN = 20


def device_report(records: Records, served: Served | None) -> list[Section]:
    if served is None:
        return [_holdings(records), Section("Release", [Text("This device serves none yet.")])]
    return [_holdings(records), _accuracy(records, served)]


def _holdings(records: Records) -> Section:
    images = records.images
    counts = np.bincount(images.labels)
    drawn = np.sort(np.argsort(-counts, kind="stable")[: min(_MOST_DRAWN, (counts > 0).sum())])
    figures = {
        "images for a night": f"{len(images):,}",
        "of which held out": f"{images.held_out.sum():,}",
        "classes": f"{np.count_nonzero(counts):,}",
    }
    if images.copies is None:
        figures["shape"] = shape_of(images.pixels).in_words()
    if records.too_small:
        figures["too small for a backbone"] = f"{records.too_small:,}"
    names = [records.classes[label] for label in drawn]
    chart = Bars("The commonest classes", names, {"images": counts[drawn].tolist()}, "", "images")
    return Section("Images", [Headlines(figures), chart])


def _accuracy(records: Records, served: Served) -> Section:
    title = f"Release {served.release} on the held-out images"
    images = records.images.take(records.images.held_out)
    if not len(images):
        return Section(title, [Text("None is held out yet. About one image in ten is.")])
    truth = np.array(records.classes)[images.labels]
    guesses = np.array(VisionTerms.of(served.terms).classes)[
        probabilities_of(served, images).argmax(1)
    ]
    rows = []
    for name in (records.classes[label] for label in np.unique(images.labels)):
        its = guesses[truth == name]
        mistakes, counts = np.unique(its[its != name], return_counts=True)
        commonest = f"{mistakes[counts.argmax()]} ({counts.max()})" if counts.size else "-"
        rows.append([name, f"{len(its):,}", f"{np.mean(its == name):.0%}", commonest])
    figures = {
        "accuracy": f"{np.mean(guesses == truth):.1%}",
        "weights": f"{sum(weight.size for weight in served.weights.values()):,}",
    }
    parts: list[Element] = [Headlines(figures)]
    parts.append(Table(["class", "images", "right", "commonest mistake"], rows))
    return Section(title, parts)
