"""Plays a day of counts into the demo's running agents, with two made-up faults."""

import json
import shlex
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np

from edge_agent.home.folder import Home
from edge_agent.records.payloads import ingest_payloads
from edge_agent.serving.api import get_from_running_agent
from edge_agent.serving.scorecard import scorecard_remarks, scorecard_table
from nightfleet.cli.output import table
from nightfleet_core.errors import Refusal
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.evaluation.study import TrafficStudy
from nightfleet_tasks.traffic.records.clock import DAY, as_time, day_number, to_minute
from nightfleet_tasks.traffic.records.series import Records, Series

_SECONDS = 45  # that the day takes, on a machine that keeps up
_FEWEST_STEPS, _LINES = 24, 24


def play_day(
    homes: Mapping[str, Home],
    study: TrafficStudy,
    by_device: Mapping[str, Records],
    first: date,
    tell: Callable[[str], None],
) -> bool:
    """Return whether there was a day to play. The first device is followed, and has the faults."""
    name, own = next(iter(by_device.items()))
    if (times := _times(own, day_number(first) * DAY)).size < _FEWEST_STEPS:
        return False
    own, station, faults = _with_faults(own, times)
    tell(f"\nPlaying {first} into the agents, a step at a time, and following {name}. {faults}")
    home, by_device, told = homes[name], {**by_device, name: own}, set[tuple[str, str, bool]]()
    for number, start in enumerate(times.tolist()):
        due = time.monotonic() + _SECONDS / times.size
        if number % (times.size // _LINES) == 0:
            tell(_forecast_in_words(home, own, station, start))
        end = times[number + 1] if number + 1 < times.size else start + 60
        for device, records in by_device.items():
            _send(homes[device], study, _between(records, start, end))
        alarms = _ask(home, "/alarms")
        for each in (*alarms["closed"], *alarms["alarms"]):
            if (key := (each["subject"], each["since"], each["until"] is None)) not in told:
                told.add(key)
                news = each["text"] if each["until"] is None else "over."
                tell(f"  Alarm for {each['subject']}: {news}")
        time.sleep(max(due - time.monotonic(), 0))
    quoted_home, card = shlex.quote(str(home.folder)), _ask(home, "/scorecard/traffic")
    shown = scorecard_table(card, len(card["days"]))
    tell(f"\n$ nightfleet agent scorecard traffic --home {quoted_home}")
    tell("\n".join([table(shown.header, shown.rows), *scorecard_remarks(card)]))
    return True


def _times(records: Records, start: int) -> Array:
    """Those of one day, or of more where the steps are long."""
    times = np.unique(to_minute(np.concatenate([*records.times().values()])))
    times = times[times >= start]
    return times[: max(int((times < start + DAY).sum()), _FEWEST_STEPS)]


def _with_faults(records: Records, times: Array) -> tuple[Records, str, str]:
    """The records, the busiest station, and what was done to them in words."""
    played = _between(records, times[0], times[-1] + 60).series
    busiest, *others = sorted(played, key=lambda name: -np.nansum(played[name].counts))
    # The drop starts at the peak of the day's first half, so that it is over before the day is.
    early = played[busiest].times <= times[times.size // 2]
    peak = played[busiest].times[np.argmax(np.nansum(played[busiest].counts, axis=1) * early)]
    start, away, back = int(peak), *(int(times[fifths * times.size // 5]) for fifths in (3, 4))
    end = start + (times[-1] - times[0]) // 10
    its = records.series[busiest]
    is_low = (its.times >= start) & (its.times < end)
    changed = {
        busiest: replace(its, counts=np.where(is_low[:, None], its.counts // 10, its.counts))
    }
    words = f"As a made-up fault, {busiest} drops to a tenth at {as_time(start):%H:%M}"
    if len(others) > 1:
        its = records.series[others[0]]
        is_heard = (to_minute(its.times) < away) | (to_minute(its.times) >= back)
        changed[others[0]] = Series(its.times[is_heard], its.counts[is_heard])
        words += f", and {others[0]} is silent from {as_time(away):%H:%M} to {as_time(back):%H:%M}"
    return replace(records, series={**records.series, **changed}), busiest, f"{words}."


def _between(records: Records, start: int, end: int) -> Records:
    series = {
        name: Series(its.times[kept], its.counts[kept])
        for name, its in records.series.items()
        if (kept := (to_minute(its.times) >= start) & (to_minute(its.times) < end)).any()
    }
    return Records(records.channels, series)


def _send(home: Home, study: TrafficStudy, records: Records) -> None:
    if records.series:
        with tempfile.TemporaryDirectory() as scratch:
            [file] = study.write(records, Path(scratch))
            ingest_payloads(home, "traffic", [file.read_bytes()], ReadOptions(), "the demo")


def _forecast_in_words(home: Home, records: Records, station: str, start: int) -> str:
    when = as_time(start)
    try:
        answer = _ask(home, f"/predict/traffic?{urlencode({'station': station, 'time': when})}")
    except Refusal:
        return f"{when:%H:%M}  {station}: no forecast"
    told, counted = answer["forecasts"][0], _between(records, start, start + 60).series.get(station)
    words = f"forecast {told['prediction']:,.0f} ({told['low']:,.0f} to {told['high']:,.0f})"
    if counted and told["channel"] in records.channels:
        words += f", counted {counted.counts[0, records.channels.index(told['channel'])]:,.0f}"
    return f"{when:%H:%M}  {station}, {told['channel']}: {words}"


def _ask(home: Home, path: str) -> Any:
    if (activity := home.activity()) is None:
        raise Refusal(f"The agent in {home.folder} has stopped. See log.txt there.")
    return json.loads(get_from_running_agent(home, activity.api, path))
