"""Says who was missing and why, in a few sentences however many devices there are."""

from collections import defaultdict
from collections.abc import Mapping

MAX_REASONS, MAX_NAMES = 5, 8


def describe_absences(absences: Mapping[str, str]) -> str:
    by_reason = defaultdict(list)
    for device, reason in sorted(absences.items()):
        by_reason[reason.rstrip(".")].append(device)
    sentences = [f"{_some_of(names)}: {reason}." for reason, names in by_reason.items()]
    if len(sentences) > MAX_REASONS:
        sentences[MAX_REASONS:] = ["`nightfleet coordinator status` names the others."]
    return " ".join(sentences)


def _some_of(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + more
