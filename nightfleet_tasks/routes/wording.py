"""The advice about a route, in each language."""

from dataclasses import dataclass
from datetime import datetime

from nightfleet_core.day.outputs import Language
from nightfleet_tasks.routes.questions import Route


@dataclass(frozen=True)
class _Words:
    go: str
    go_by: str
    then: str
    saves: str
    minutes: str
    crowding: str
    also: str
    costs: str
    plain_is_best: str
    no_forecasts: str
    avoids: str
    is_closed: str
    comma: str
    space: str


_WORDS = {
    "en": _Words(
        go="Leave at {leave:%H:%M}, to arrive at {arrive:%H:%M}.",
        go_by="Leave at {leave:%H:%M} and take {lines}, to arrive at {arrive:%H:%M}.",
        then=", then ",
        saves="Against the plain route at {wished:%H:%M}, that saves {savings}.",
        minutes="{} min",
        crowding="{}% of the crowding",
        also=" and ",
        costs="It takes {} min longer.",
        plain_is_best="By the forecasts, no other way or time saves enough.",
        no_forecasts="There are no forecasts for that time, so this is the plain quickest route.",
        avoids="The plain route is closed at {}.",
        is_closed="But it is closed at {}, and no way is open.",
        comma=", ",
        space=" ",
    ),
    "zh": _Words(
        go="建议{leave:%H:%M}出发，{arrive:%H:%M}到达。",
        go_by="建议{leave:%H:%M}出发，走{lines}，{arrive:%H:%M}到达。",
        then="，再转",
        saves="与{wished:%H:%M}走常规路线相比，{savings}。",
        minutes="可节省{}分钟",
        crowding="拥挤程度低{}%",
        also="，",
        costs="用时多{}分钟。",
        plain_is_best="根据预测，没有明显更好的路线或时间。",
        no_forecasts="该时段没有预测数据，因此这是常规的最快路线。",
        avoids="常规路线在{}处封闭。",
        is_closed="该路线在{}处封闭，且没有其他可行路线。",
        comma="、",
        space="",
    ),
}


def advice(
    best: Route, wished: datetime, uses_forecasts: bool, language: Language, avoided: list[str]
) -> str:
    """`avoided` are the stations at which the plain route is closed."""
    words = _WORDS[language]
    lines = words.then.join(leg.line for leg in best.legs if leg.line)
    go = (words.go_by if lines else words.go).format(
        leave=best.leave, arrive=best.arrive, lines=lines
    )
    minutes, percent = round(best.minutes_saved), round(100 * (best.crowding_saved or 0))
    saved = ((words.minutes, minutes), (words.crowding, percent))
    if best.closed or avoided:
        form = words.is_closed if best.closed else words.avoids
        why = [form.format(words.comma.join(best.closed or avoided))]
    elif savings := words.also.join(form.format(its) for form, its in saved if its > 0):
        why = [words.saves.format(wished=wished, savings=savings)]
        why += [words.costs.format(-minutes)] * (minutes < 0)
    elif not uses_forecasts:
        why = [words.no_forecasts]
    else:
        why = [words.plain_is_best] * (best.minutes_saved == 0 and best.leave >= wished)
    return words.space.join([go, *why])
