"""Which columns tell of weather, holidays, events or closures, and what their words mean."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

from nightfleet_core.tables.column_names import bare, key, names, words
from nightfleet_core.tables.table import Table
from nightfleet_tasks.traffic.records.reading.columns import holds_numbers, names_something_else

YES, NOTHING = "yes", ""
PREFIX = "condition_"  # makes any column one of conditions
AND = " + "  # between the words that hold at one time

_WEATHER = re.compile(
    r"\b(a?temp|rain(fall)?|snow(fall)?|precip|prcp|clouds?|wind(speed)?|gusts?|pressure|hum"
    r"|visibility|sunshine|radiation|fog|regen|schnee|pluie|neige|lluvia|meteo|bewolkung)\b"
    r"|temperatur|humidity|precipitation|weather|wetter|niederschlag|sonnenstunden"
    r"|luftfeuchtigkeit|温度|气温|湿度|降水|降雨|降雪|风速|天气"
)
_WEATHER_NAMES = names(
    "conditions dewpoint dew_point feels_like uv uv_index snow_depth wind_deg wind_dir "
    "wind_direction sea_level tmin tmax tavg wspd wdir dwpt rhum"
)
_OF_THE_DEVICE = re.compile(
    r"\b(cpu|board|battery|device|sensor|internal|cabinet|flag|status|quality|station|icon)\b"
)
_CODED = re.compile(r"\b(code|id|type|weathersit|weather)$")
_HOLIDAYS = names(
    "holiday holidays is_holiday holiday_name public_holiday bank_holiday rest_day day_off "
    "feiertag jour_ferie ferie festivo feriado 节假日 假日 节日"
)
_SPECIAL_DAYS = names(
    "special_day special_days is_special_day day_type school_holiday school_holidays vacation "
    "festival ferien schulferien vacances 特殊日"
)
_EVENTS = names(
    "event events is_event event_name event_type special_event roadworks strike "
    "veranstaltung evenement evento 活动 事件"
)
_SIZES = names("attendance expected_attendance spectators tickets audience")  # of an event
_CLOSURES = names(
    "closed is_closed closure closures closure_reason gesperrt geschlossen sperrung ferme "
    "fermeture cerrado cierre 关闭 封闭 停运"
)
# In a file without counts, these say what happens.
_DESCRIPTIONS = names("name title type kind what reason description summary status condition label")
_WHOLE_NAMES = {*_HOLIDAYS, *_SPECIAL_DAYS, *_CLOSURES, *_WEATHER_NAMES}
_CLOSED_WORDS = {*_CLOSURES, *names("shut station_closed road_closed road_closure full_closure")}
_PARTLY = re.compile(r"partial|partly|\blanes?\b|teil")
_NOT_CLOSED = re.compile(
    r"\b(not?|non|nicht|pas|never)\W+(longer\W+)?(clos|shut|gesperrt|geschlossen|ferm|cerrad)"
    r"|^(now |fully |road |station )?(re-?)?open(ed)?\b|^(closure )?(lifted|ended|over|cleared)$"
    r"|cancel|postponed|^(unknown|tb[acd]|maybe|ok|clear|offen|geöffnet|frei|ouverte?|abiert[oa])$"
    r"|^[未不](关闭|封闭|停运)|^已?(恢复|开放|正常|解除)"
)
_YES_WORDS = {"1", *names("yes y true x ja oui si 是")}
_NO_WORDS = {"0", *names("no n false none normal regular open cancelled canceled nein non 否 无")}


@lru_cache(256)
def is_weather(name: str) -> bool:
    spelt = " ".join(words(name))
    is_named = key(bare(name)) in _WEATHER_NAMES or bool(_WEATHER.search(spelt))
    return is_named and not _OF_THE_DEVICE.search(spelt)


def is_holiday(name: str) -> bool:
    return key(bare(name)) in _HOLIDAYS


def is_of_whole_days(name: str) -> bool:
    """Files mark a holiday on one of its rows, often the first."""
    return key(bare(name)) in (*_HOLIDAYS, *_SPECIAL_DAYS)


def is_of_closures(name: str) -> bool:
    return key(bare(name)) in _CLOSURES


def is_coded(name: str) -> bool:
    """Whether its numbers stand for words, as those of `weather_code` do."""
    return bool(_CODED.search(" ".join(words(bare(name)))))


@lru_cache(4096)
def closes(name: str, word: str) -> bool:
    """In a column of closures any reason does, but a closed lane leaves the road open."""
    if is_of_closures(name):
        return word != NOTHING and not (_PARTLY.search(word) or _NOT_CLOSED.search(word))
    return any(key(each) in _CLOSED_WORDS for each in word.split(AND))


def plain_word(text: str) -> str:
    word = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
    return YES if word in _YES_WORDS else NOTHING if word in _NO_WORDS else word


def name_of(header: str) -> str:
    return header.lower().removeprefix(PREFIX)


def names_in(table: Table, columns: Collection[int]) -> list[str]:
    """Without a unit in brackets, unless that alone tells two columns apart."""
    whole = [name_of(table.names[column]) for column in columns]
    short = [" ".join(bare(name).split()) or name for name in whole]
    return [its if short.count(its) == 1 else name for name, its in zip(whole, short, strict=True)]


def condition_columns(table: Table, taken: Collection[int], channels: Collection[str]) -> list[int]:
    """A name that the device holds as one of its `channels` stays that."""
    if (given := table.given("condition")) is not None:
        return given
    free = {
        column: name
        for column, name in enumerate(table.names)
        if column not in taken and name.lower() not in channels
    }
    keys = {column: key(bare(name)) for column, name in free.items()}
    found = [column for column in free if keys[column] in _EVENTS and not _tallies(table, column)]
    if found:
        found += [column for column in free if keys[column] in _SIZES]
    found += [c for c in free if keys[c] in _WHOLE_NAMES]
    found += [column for column, name in free.items() if name_of(name) not in (name.lower(), "")]
    # `Snow Hill` is a station.
    found += [
        column
        for column, name in free.items()
        if is_weather(name) and (names_something_else(name) or not holds_numbers(table, column))
    ]
    return sorted(set(found))


def in_words(table: Table, columns: Collection[int]) -> str:
    kinds = defaultdict[str, list[int]](list)
    for column in columns:
        name = name_of(table.names[column])
        kinds[next((kind for kind, test in _KINDS if test(name)), "events")].append(column)
    parts = [f"{kind} from {table.listed(its)}" for kind, its in kinds.items()]
    return f"Known ahead: {'; '.join(parts)}."


_KINDS = ("weather", is_weather), ("holidays", is_holiday), ("closures", is_of_closures)


def describing_columns(table: Table, taken: Collection[int]) -> list[int]:
    return [
        column
        for column, name in enumerate(table.names)
        if column not in taken and key(bare(name)) in _DESCRIPTIONS and table.sample(column)
    ]


def _tallies(table: Table, column: int) -> bool:
    """A detector may count `events`."""
    cells = set(table.sample(column))
    is_plural = key(bare(table.names[column])) == "events"
    return is_plural and bool(cells) and holds_numbers(table, column)
