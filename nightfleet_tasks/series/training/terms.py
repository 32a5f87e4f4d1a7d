"""What a night's devices agree on: the names of the sensors and of the classes, and no number."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated

import numpy as np
from pydantic import Field, ValidationError

from nightfleet_core.errors import Refusal, explain
from nightfleet_core.privacy.floor import coarse
from nightfleet_core.tables.column_names import key, names
from nightfleet_core.tables.notes import quoted
from nightfleet_core.terms import UNDATED, Agreement, Offer, Terms
from nightfleet_core.values import Value
from nightfleet_tasks.series.records.columns import LONGEST_NAME
from nightfleet_tasks.series.records.machine import Machine, Records
from nightfleet_tasks.series.settings import FEWEST_ROWS, SeriesSettings

MOST_SENSORS, MOST_CLASSES = 128, 100
_MOST_CODES = 10  # whole numbers that are taken for classes
_LABELS = names(
    "anomaly anomalies anomalous is_anomaly outlier is_outlier label labels class fault is_fault "
    "failure attack changepoint ground_truth 异常 标签"
)

Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]


class SeriesTerms(Value):
    """The sensors and the classes that a device offers, or that a night agrees on."""

    sensors: tuple[Name, ...] = Field(min_length=1, max_length=MOST_SENSORS)
    classes: tuple[Name, ...] = Field((), max_length=MOST_CLASSES)  # none for a number

    @classmethod
    def of(cls, terms: Terms) -> "SeriesTerms":
        return cls.model_validate(terms.details)


def is_label(column: str) -> bool:
    """Whether its name says that it holds answers. Such a column is a sensor only on request."""
    return key(column) in _LABELS


def sensors_in(records: Records, settings: SeriesSettings) -> list[str]:
    held = {name for each in records for name in each.columns if each.has_numbers(name)}
    if settings.sensors:
        return sorted(held.intersection(settings.sensors).difference(settings.ignore))
    answers = set(filter(is_label, held)) | {settings.target}
    if settings.ahead and settings.kind != "class":  # then the target's past is known
        answers.discard(settings.target)
    return sorted(held.difference(answers, settings.ignore))


def offer(records: Records, settings: SeriesSettings) -> Offer:
    if not (able := tuple(each for each in records if len(each) >= FEWEST_ROWS)):
        raise Refusal(
            f"A night needs a machine with {FEWEST_ROWS} rows, and it has none. "
            "Add more: nightfleet agent ingest series FILE"
        )
    if not 0 < len(sensors := sensors_in(able, settings)) <= MOST_SENSORS:
        raise Refusal(
            f"It has {len(sensors)} sensors, and a night takes 1 to {MOST_SENSORS}. "
            "Choose them with the settings `sensors` and `ignore`."
        )
    details = {"sensors": sensors, "classes": _classes_in(able, settings)}
    return Offer(first=UNDATED, last=UNDATED, examples=coarse(sum(map(len, able))), details=details)


def agree(offers: Mapping[str, Offer]) -> Agreement:
    """Everyone's sensors and classes. A sensor that a device lacks is missing in all its rows."""
    offered, left_out = {}, {}
    for device, each in offers.items():
        try:
            offered[device] = SeriesTerms.model_validate(each.details)
        except ValidationError as error:
            left_out[device] = f"Its offer is not one of sensor rows. {explain(error)}"
    counts = Counter(name for terms in offered.values() for name in terms.sensors)
    sensors = sorted(sorted(counts, key=lambda name: (-counts[name], name))[:MOST_SENSORS])
    for device in (name for name, terms in offered.items() if {*sensors}.isdisjoint(terms.sensors)):
        left_out[device] = "It has none of the fleet's sensors. Rename its columns with --channel."
    classes = _in_order(name for terms in offered.values() for name in terms.classes)
    if numeric := [device for device, terms in offered.items() if not terms.classes]:
        if not all(map(_is_whole, classes)):
            left_out |= dict.fromkeys(numeric, "Its target holds numbers, and others' hold words.")
        else:  # a count that took only a few values on some devices
            classes = []
    if len(classes) == 1 or len(classes) > MOST_CLASSES:
        reason = (
            f"The fleet's target has {len(classes)} classes, and must have 2 to {MOST_CLASSES}."
        )
        return Agreement(left_out=dict.fromkeys(offers, reason) | left_out)
    return Agreement(details={"sensors": sensors, "classes": classes}, left_out=left_out)


def carry_over(agreed: SeriesTerms, released: SeriesTerms) -> SeriesTerms:
    """Who is away tonight must not change the model: only a new sensor or class does."""
    sensors = sorted({*agreed.sensors, *released.sensors})
    classes = _in_order([*agreed.classes, *released.classes])
    if not (agreed.classes and released.classes) and all(map(_is_whole, agreed.classes)):
        classes = []
    if len(sensors) > MOST_SENSORS or len(classes) > MOST_CLASSES:
        return agreed
    return SeriesTerms(sensors=tuple(sensors), classes=tuple(classes))


def _classes_in(records: Records, settings: SeriesSettings) -> list[str]:
    if (target := settings.target) is None:
        return []
    having = [each for each in records if target in each.columns]
    is_numeric = any(each.has_numbers(target) for each in having)
    labels = set[str]() if settings.kind == "number" else _labels_in(having, target)
    if not labels and not is_numeric:
        what = "number" if settings.kind == "number" else "value"
        raise Refusal(f"No row has a {what} for the target {quoted(target)}.")
    if settings.kind == "auto" and is_numeric:
        is_switch = all(each.columns[target].dtype == object for each in having) and len(labels) < 3
        if not is_switch and (len(labels) > _MOST_CODES or not all(map(_is_whole, labels))):
            return []
    if len(labels) > MOST_CLASSES or max(map(len, labels), default=0) > LONGEST_NAME:
        raise Refusal(
            f"Its target has over {MOST_CLASSES} classes, or one with a name of over "
            f"{LONGEST_NAME} characters. Name another column, or set kind=number."
        )
    return _in_order(labels)


def _labels_in(records: Iterable[Machine], target: str) -> set[str]:
    return {str(label) for each in records for label in np.unique(each.labels(target))} - {""}


def _is_whole(label: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+", label))


def _in_order(labels: Iterable[str]) -> list[str]:
    return sorted(set(labels), key=lambda label: (int(label) if _is_whole(label) else 0, label))
