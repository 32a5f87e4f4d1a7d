"""What a counter file's names say: which columns are stations, counts, hours, or none of these."""

import re

import numpy as np

from nightfleet_core.tables.cells import BadCell, number_readings
from nightfleet_core.tables.column_names import Roles, bare, is_missing, key, names, plain, words
from nightfleet_core.tables.dates import DAY, HOUR, read_clock
from nightfleet_core.tables.table import Table
from nightfleet_core.tables.time_columns import TIME_ROLES
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.channel_kinds import kind_of

PLACES = names(
    "station site location sensor counter detector stop zone device countline count_point camera "
    "segment junction intersection installation logger messstelle "
    "zaehler zählstelle zaehlstelle standort lage compteur "
    "estacion 站点 车站 站 点位 路口 卡口 设备"
)
IDS = names("id code no number nr 编号 编码 代码")
LABELS = names("name title 名称 名")
ROLES: Roles = {
    # An id comes before a name, since names get changed.
    "station": tuple(place + end for end in (*IDS, "", *LABELS) for place in PLACES),
    "count": names(
        "count counts volume traffic_volume flow traffic value hourly_counts inflow outflow "
        "vol cnt entries exits anzahl 数量 流量 客流 客流量 车流量 人数 进站 出站"
    ),
    "from": names(
        "from_station from_station_id from_id from source_station source source_id src "
        "origin_station origin station_a station_1 起点 起点站 起始站"
    ),
    "to": names(
        "to_station to_station_id to_id to target_station target target_id dst "
        "destination_station destination station_b station_2 终点 终点站 到达站"
    ),
    "share": names("share shared 共享"),
    "condition": (),
    "until": names(
        "until to end end_time end_date to_date last_day bis ende fin 结束时间 结束日期"
    ),
    **TIME_ROLES,
}

COUNT_PARTS = re.compile(
    r"count(?!er|r|y)|volume|flow|traffic|entries|exits|pickups|dropoffs|boardings|alightings"
    r"|passenger|pedestrian|vehicle|cyclist|bicycle|bike|footfall|visitor|ridership|anzahl"
    r"|comptage|fussganger|radfahrer|流量|客流|数量|人数|人次|进站|出站"
)
COUNT_WORDS = frozenset(
    names(
        "in out entry exit inbound outbound cars trucks buses vans motorcycles trips people adults "
        "children value north south east west northbound southbound eastbound westbound nb sb eb "
        "wb vol cnt rides kfz pkw lkw car truck bus van motorcycle lorries hgv lgv peds scooters"
    )
)
# A name's last word says what it holds: `Snow Hill` is a station, and `Total Snow (cm)` is not.
OTHER_WORDS = frozenset(
    IDS
    + names(
        "status flag quality valid validity index unnamed objectid fid recno version year yr "
        "month week weekday weekend workday day mdate dow hour minute season holiday date "
        "time timestamp epoch interval duration lat latitude lon lng long longitude coordinates "
        "easting northing altitude elevation temp rain rainfall snow snowfall "
        "precip prcp clouds cloud cover wind windspeed gust pressure "
        "visibility sunshine speed occupancy percent pct capacity jahr monat woche kw "
        "wochentag stunde niederschlag regen bewolkung sonnenstunden luftfeuchtigkeit "
        "geschwindigkeit annee mois semaine pluie lluvia hum radiation workingday "
        "mnth"
    )
)
# These count only as a whole name, since `Park Row` and `West End` are stations.
OTHER_NAMES = frozenset(
    (*names("row key quarter to end until bis ende"), *TIME_ROLES["time"], *TIME_ROLES["hour"])
)
FOREIGN_MEASURES = r"\b(vitesse|velocidade?|velocita|snelheid|belegung|occupation|ocupacion)\b"
# These say so wherever they stand, and so does a unit.
OTHER_PARTS = re.compile(
    r"temperatur|humidity|precipitation|weather|identifi|^fk_|(count|record|row|site)id$"
    rf"|\bspeed[ _]?(p?85|avg|mean|max)|{FOREIGN_MEASURES}"
    r"|[%°º]|\b(mph|km/h|m/s)\b"
)
OTHER_ENDINGS = re.compile(
    "(序号|编号|状态|温度|气温|湿度|降水量?|降雨量?|风速|天气|经度|纬度|星期|年份?|月份?|速度|车速|率)$"
)
# What a detector measures beside its counts.
MEASURES = re.compile(
    rf"^(?!.*wind).*(speed|occupancy|geschwindigkeit|速度|车速|占有率|{FOREIGN_MEASURES})"
)
# What a detector says of its own working. `Five Points` is a station, and so is `Battery`.
DIAGNOSTICS = re.compile(
    r"\b(samples?|(lane|data) points|observed|imputed|completeness|confidence|uptime|downtime|rssi"
    r"|snr|signal strength|volts?|voltage|battery (level|mv|v)|firmware|errors?|faults?|checksum"
    r"|headway|occ|vmt|vht|lanes reporting|(num|number of) lanes|reboots?|restarts?|resets?"
    r"|heartbeats?|packets( lost| sent)?|packet loss|retries|(valid|missing) (minutes|intervals)"
    r"|(sensor|device|detector) health|quality (score|code|level)|fehler|erreurs?|errores"
    r"|seq|coverage|qualite|qualitat|calidad"
    r"|\w*spannung|tension( batterie)?|voltaje)( count| rate)?$|(电压|电量|信号强度|样本数|故障数)$"
)
DIAGNOSTIC_UNIT = re.compile(r"[(\[](mV|dBm?|mAh?)[)\]]|(?i:batter|akku).*[(\[]V[)\]]")
MAYBE_DIAGNOSTICS = names(
    "battery batterie batería akku signal lanes points observations records delay gap health"
)
UNITS = frozenset(names("in c f k h mm cm km kmh kph mph all avg mean max min of the"))
HOUR_NUMBER = re.compile(r"(?:h|hr|hour|stunde)?[ _]?(\d\d?)(?: ?[-_] ?\d\d?)?(?: ?h)?")


def station_columns(table: Table, when: list[int]) -> list[int]:
    """One column, unless the user says that several together name a station."""
    given = table.given("station")
    if given is not None:
        return given
    # `Station 1` is a column of counts, and so is `Flagstaff Station`.
    found = table.named("station") or [
        column
        for column, name in enumerate(table.names)
        if not set(PLACES).isdisjoint(parts := words(name))
        and (parts[-1] in IDS or parts[0] in ("id", "fk") or not holds_numbers(table, column))
    ]
    # A bare `id` that never repeats numbers the rows.
    found += [
        column
        for column, name in enumerate(table.names)
        if key(name) in (*IDS, *LABELS) and len(set(cells := table.sample(column))) < len(cells)
    ]
    return [column for column in found if column not in when and table.sample(column)][:1]


def possible_counts(table: Table, taken: list[int]) -> list[int]:
    numbers = {
        column: name
        for column, name in enumerate(table.names)
        if column not in taken
        and name
        and (holds_numbers(table, column) or key(bare(name)) in ROLES["count"])
    }
    counts = [column for column, name in numbers.items() if not names_something_else(name)]
    if not is_own_layout(table):
        return [c for c in counts if not _names_a_diagnostic(numbers[c])]
    unread = (c for c, name in enumerate(table.names) if c not in (*taken, *numbers))
    if texts := [c for c in unread if _names_a_measure(table.names[c]) and table.sample(c)]:
        table.notes.say(
            f"Left out {table.listed(texts)}, whose cells are not plain numbers. Write 11 for 11%, "
            "and 150 for 2:30."
        )
    measures = [column for column, name in numbers.items() if _names_a_measure(name)]
    return sorted({*counts, *measures}) or list(numbers)


def is_own_layout(table: Table) -> bool:
    """`station_id,time,` and a column for each channel, whatever its name."""
    return {"stationid", "time"} <= set(map(key, table.names))


def may_be_stations(labels: list[str]) -> bool:
    """Beside a column called `volume` or `Lane 2 Flow`, the rest are no stations."""
    spelt = [words(bare(label)) or [""] for label in labels]
    return not any(
        "".join(name) in (*ROLES["count"], *MAYBE_DIAGNOSTICS) or name[-1] in ("flow", "volume")
        for name in spelt
    )


def names_a_count(name: str) -> bool:
    parts = words(name)
    # Only at either end: `battery in volts` counts nothing that comes in.
    return bool(COUNT_PARTS.search(key(name))) or not COUNT_WORDS.isdisjoint(parts[:1] + parts[-1:])


def hour_columns(
    table: Table, taken: list[int], stations: list[int]
) -> tuple[list[int], Array] | None:
    """In a table with a row for each day: the columns named for hours, and when each starts."""
    clocks = {c: _clock(name) for c, name in enumerate(table.names) if c not in taken}
    columns = [column for column, clock in clocks.items() if clock is not None]
    starts = np.array([clocks[column] for column in columns], np.int64)
    numbered = any(HOUR_NUMBER.fullmatch(table.names[column].lower()) for column in columns)
    other_numbers = any(table.names[c].isdecimal() for c, clock in clocks.items() if clock is None)
    if len(columns) < (24 if numbered else 2) or other_numbers:
        return None
    if not (stations or table.options.hours) and table.names[columns[0]].isdecimal():
        raise table.refusal(
            f"the columns {table.listed(columns)} can be hours or stations. For hours, add --hours "
            "start or --hours end. For stations, give --column count=NAME for each."
        )
    steps = np.diff(starts)
    if steps.min() <= 0:
        if len(columns) not in (24, 48, 96) or starts[0] % (12 * HOUR):
            raise table.refusal(
                f"the columns {table.listed(columns)} are hours, but not in the order of a day. "
                "Name them 00:00 to 23:00."
            )
        # `12:00-1:00 AM` says which half of the day only at its end.
        return columns, np.arange(len(columns)) * (DAY // len(columns))
    hours = table.options.hours or ("end" if starts[-1] == DAY else "start")
    table.notes.say(f"Took each column named for an hour as its interval's {hours} (--hours).")
    return columns, starts - (steps.min() if hours == "end" else 0)


def _clock(name: str) -> int | None:
    number = HOUR_NUMBER.fullmatch(name.lower())
    try:
        return read_clock(f"{number[1]}:00" if number else name.lower().lstrip("_")).seconds
    except BadCell:
        return None


def _names_a_diagnostic(name: str) -> bool:
    return bool(DIAGNOSTICS.search(" ".join(words(bare(name)))) or DIAGNOSTIC_UNIT.search(name))


def _names_a_measure(name: str) -> bool:
    """`avg_speed` does, and `speed_status` does not."""
    rest = re.sub("speed|occupancy|geschwindigkeit|percent|pct", "", " ".join(words(bare(name))))
    if kind_of(name) == "time":
        return not _names_a_diagnostic(name)
    return bool(MEASURES.search(plain(name).lower())) and OTHER_WORDS.isdisjoint(rest.split())


def names_something_else(name: str) -> bool:
    parts = [word for word in words(bare(name)) if word not in UNITS]
    if "per" in parts or (parts[-1:] in (["hour"], ["day"]) and names_a_count(name)):
        return False
    if len(parts) > 1 and parts[-1].isdecimal() and parts[-2] not in IDS:
        parts.pop()  # `rain_1h`, but not `Counter No 2`
    last = parts[-1] if parts else key(name)
    by_word = last in OTHER_WORDS or key(bare(name)) in OTHER_NAMES
    by_part = OTHER_PARTS.search(f"{name} {plain(name)}".lower()) or name == "#"
    return by_word or bool(by_part or OTHER_ENDINGS.search(last))


def holds_numbers(table: Table, column: int) -> bool:
    """A blank top may be a station that starts late."""
    cells = [cell for cell in table.sample(column) if not is_missing(cell)]
    return 2 * sum(bool(number_readings(cell)) for cell in cells[:30]) >= len(cells[:30])
