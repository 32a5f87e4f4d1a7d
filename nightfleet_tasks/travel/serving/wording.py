"""The words for residents, in each language."""

from dataclasses import dataclass

from nightfleet_core.day.outputs import Language
from nightfleet_tasks.travel.serving.peak import Advice
from nightfleet_tasks.travel.settings import clock, span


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
        move="If you can, leave at {instead}, when {fewer:.0%} fewer people do.",
        space=" ",
    ),
    "zh": _Words(
        leaving="预计您将在{time}左右出门。",
        leaving_by="预计您将在{time}左右出门（{destination}）。",
        peak="{peak}是小区的出行高峰。",
        allow_time="请多预留一些时间。",
        move="如果可以错峰，建议{instead}出门，届时出行人次少{fewer:.0%}。",
        space="",
    ),
}


def advice(given: Advice, language: Language) -> str:
    words = _WORDS[language]
    way_out = words.allow_time
    if given.instead is not None:
        way_out = words.move.format(instead=clock(given.instead), fewer=given.fewer)
    return words.space.join([words.peak.format(peak=span(*given.peak)), way_out])


def reminder(time: str, destination: str | None, advice: str | None, language: Language) -> str:
    words = _WORDS[language]
    leaving = words.leaving_by if destination else words.leaving
    return words.space.join(
        filter(None, [leaving.format(time=time, destination=destination), advice])
    )
