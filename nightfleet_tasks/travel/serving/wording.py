"""The words for residents, in each language."""

from dataclasses import dataclass

import numpy as np

from nightfleet_core.day.outputs import Language
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.habit import Ways

_USUAL_SHARE = 0.1  # of the peak's departures; a quieter slot is the dead of night, and no advice


@dataclass(frozen=True)
class _Words:
    leaving: str
    leaving_by: str
    peak: str
    allow_time: str
    move: str
    space: str


_WORDS = {
    "en": _Words(
        leaving="You are likely to go out at about {time}.",
        leaving_by="You are likely to go out at about {time} ({destination}).",
        peak="{peak} is the community's peak.",
        allow_time="Allow some more time.",
        move="If the trip can move, {quieter} has {fewer:.0%} fewer departures an hour.",
        space=" ",
    ),
    "zh": _Words(
        leaving="预计您将在{time}左右出门。",
        leaving_by="预计您将在{time}左右出门（{destination}）。",
        peak="{peak}是小区的出行高峰。",
        allow_time="请多预留一些时间。",
        move="如果可以错峰，{quieter}每小时的出行人次少{fewer:.0%}。",
        space="",
    ),
}


def advice(ways: Ways, settings: TravelSettings, language: Language) -> str | None:
    """For those who leave in the peak. It names the quieter neighbour in which people do go out."""
    if (peak := ways.peak) is None:
        return None
    hourly, times = ways.trips / np.diff(settings.edge_minutes), settings.slot_times
    beside = [slot for slot in (peak - 1, peak + 1) if 0 <= slot < settings.slots]
    words = _WORDS[language]
    way_out = words.allow_time
    if usual := [slot for slot in beside if hourly[slot] >= _USUAL_SHARE * hourly[peak]]:
        quieter = min(usual, key=lambda slot: hourly[slot])
        way_out = words.move.format(
            quieter=times[quieter], fewer=1 - hourly[quieter] / hourly[peak]
        )
    return words.space.join([words.peak.format(peak=times[peak]), way_out])


def reminder(time: str, destination: str | None, advice: str | None, language: Language) -> str:
    words = _WORDS[language]
    leaving = words.leaving_by if destination else words.leaving
    return words.space.join(
        filter(None, [leaving.format(time=time, destination=destination), advice])
    )
