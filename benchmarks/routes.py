"""Replays trips between random stations on the test days: the figures of docs/results/routes.md.

    python benchmarks/routes.py DATA.csv.gz LINKS.csv SIMULATED/predictions.csv

DATA has the columns station_id, time and one for each channel. Each contender gives the device's
planner its forecasts, and the advice is then followed through what really happened. With speeds,
the route is chosen at the wished time. With counts, the trip may move by half an hour, and the
question is asked that long beforehand.
"""

import argparse
import csv
import gzip
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache, cached_property
from pathlib import Path

import networkx
import numpy as np

from nightfleet_core.values import Array
from nightfleet_tasks.routes.conditions import (
    DAY,
    Conditions,
    Outlook,
    Outlooks,
    layered,
    minutes_of,
)
from nightfleet_tasks.routes.links import LinkNetwork
from nightfleet_tasks.routes.network import Link
from nightfleet_tasks.routes.planning import Plan
from nightfleet_tasks.routes.search import follow
from nightfleet_tasks.traffic.records.channel_kinds import kind_of

ADVISED, USUAL, FORESIGHT = "the fleet's forecasts", "the usual day", "perfect foresight"
HOURS = 6.5, 21  # in which trips are wished
ROAD_MINUTES, ROAD_SPEED, TRACK_MINUTES = 1, 60, 2.5

Key = tuple[str, str]  # a station and a channel


@cache
def minute_of(time: str) -> int:
    return round(minutes_of(datetime.fromisoformat(time)))


def rows_of(path: Path) -> Iterator[list[str]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        yield from csv.reader(file)


@dataclass
class Readings:
    keys: list[Key]
    step: int
    days: Array
    starts: Array  # of a day's steps, in minutes
    values: Array  # (days, steps, keys)
    rest_days: list[date]

    @classmethod
    def read(cls, path: Path, rest_days: list[date]) -> "Readings":
        (_, _, *channels), *rows = rows_of(path)
        stations, station = np.unique([row[0] for row in rows], return_inverse=True)
        minutes = np.array([minute_of(row[1]) for row in rows])
        days, day = np.unique(minutes // DAY, return_inverse=True)
        starts, start = np.unique(minutes % DAY, return_inverse=True)
        values = np.full((len(days), len(starts), len(stations), len(channels)), np.nan)
        values[day, start, station] = np.array([row[2:] for row in rows], float)
        if np.isnan(values).any():
            raise SystemExit(f"{path} has gaps, so what a trip met is not known.")
        keys = [(name, channel) for name in stations.tolist() for channel in channels]
        by_key = values.reshape(len(days), len(starts), -1)
        return cls(keys, int(np.diff(starts).min()), days, starts, by_key, rest_days)

    @cached_property
    def are_speeds(self) -> bool:
        return any(kind_of(channel) == "speed" for _, channel in self.keys)

    def outlooks(self, starts: Array, values: Array) -> Outlooks:
        ends = starts + self.step
        return {
            key: Outlook(starts, ends, its) for key, its in zip(self.keys, values.T, strict=True)
        }

    def usual(self, day: int, reach: int = 0) -> Array:
        """The mean of the earlier days of its kind, and of `reach` steps to either side."""
        works = np.is_busday(self.days.astype("datetime64[D]"), holidays=self.rest_days)
        alike = self.values[(self.days < day) & (works == works[self.days == day])]
        steps = np.arange(len(self.starts))[:, None] + np.arange(-reach, reach + 1)
        return alike.mean(0)[steps.clip(0, len(self.starts) - 1)].mean(1)


def read_predictions(path: Path, readings: Readings) -> dict[int, Array]:
    """By the start of the first step, shaped (steps ahead, keys)."""
    column = {key: number for number, key in enumerate(readings.keys)}
    _, *rows = rows_of(path)
    shape = max(int(row[2]) for row in rows), len(column)
    made = defaultdict[int, Array](lambda: np.full(shape, np.nan))
    for station, time, step, channel, value in rows:
        origin = minute_of(time) - (int(step) - 1) * readings.step
        made[origin][int(step) - 1, column[station, channel]] = float(value)
    return {origin: its for origin, its in sorted(made.items()) if not np.isnan(its).any()}


def contenders(readings: Readings, origin: int, predicted: Array) -> dict[str, Outlooks]:
    """Past their last step, the forecasts of the next steps give way to the usual day."""
    day = origin // DAY
    whole, truth = DAY * day + readings.starts, readings.values[readings.days == day][0]
    usual = readings.outlooks(whole, readings.usual(day))
    ahead = origin + readings.step * np.arange(len(predicted))
    found = {USUAL: usual}
    if readings.are_speeds:
        found["the usual day, smoothed"] = readings.outlooks(whole, readings.usual(day, 2))
        last = truth[whole < origin][-1:].repeat(len(ahead), 0)
        found["the last value"] = layered([readings.outlooks(ahead, last), usual])
    found[ADVISED] = layered([readings.outlooks(ahead, predicted), usual])
    return found | {FORESIGHT: readings.outlooks(whole, truth)}


def replay(
    readings: Readings, pairs: list[list[str]], made: dict[int, Array], trips: int, seed: int
) -> dict[str, Array]:
    """By contender, shaped (moments, trips, 3): true minutes, true crowded minutes, and shift."""
    length = (ROAD_MINUTES, ROAD_SPEED) if readings.are_speeds else (TRACK_MINUTES,)
    links = (Link(*ends, "", *length) for pair in pairs for ends in (pair, pair[::-1]))
    network, shift = LinkNetwork(links, 0), 0 if readings.are_speeds else 30
    stations = sorted(max(networkx.connected_components(networkx.Graph(pairs)), key=len))
    rng, met = np.random.default_rng(seed), defaultdict[str, list[list[float]]](list)
    origins = [each for each in made if HOURS[0] <= (each + shift) % DAY / 60 < HOURS[1]]
    for origin in origins:
        day, wish = date(1970, 1, 1) + timedelta(origin // DAY), origin % DAY + shift
        told = {
            name: Conditions(outlooks, network.find, day, wish)
            for name, outlooks in contenders(readings, origin, made[origin]).items()
        }
        for _ in range(trips):
            ends = tuple(rng.choice(stations, 2, replace=False).tolist())
            plans = {
                name: Plan(network.graph(day), ends, wish, its, shift, 1)
                for name, its in told.items()
            }
            chosen = {"no forecast": plans[USUAL].plain} | {k: v.best for k, v in plans.items()}
            if not readings.are_speeds:
                choices = [chosen[FORESIGHT], *(its for _, its in plans[FORESIGHT].alternatives())]
                near = (its for its in choices if abs(its.leave - wish) <= shift)
                chosen[f"{FORESIGHT}, quietest"] = min(near, key=lambda its: its.crowded_minutes)
            for name, journey in chosen.items():
                went = follow(journey.ways, journey.leave, told[FORESIGHT])
                met[name].append([went.minutes, went.crowded_minutes, abs(went.leave - wish)])
    return {name: np.reshape(its, (len(origins), trips, 3)) for name, its in met.items()}


def saving(ours: Array, theirs: Array, hours: int) -> str:
    """With its 95% margin. Trips of one hour err together, so hours are the cases."""
    gains = (theirs - ours).sum(1)
    share = gains.sum() / theirs.sum()
    errors = [its.sum() for its in np.array_split(gains - share * theirs.sum(1), hours)]
    return f"{share:.1%} ± {1.96 * np.linalg.norm(errors) / theirs.sum():.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Replay trips on the test days.")
    for name in ("data", "links", "predictions"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--trips", type=int, default=4, help="at each step of the test days")
    parser.add_argument("--rest-day", type=date.fromisoformat, action="append", default=[])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    readings = Readings.read(given.data, given.rest_day)
    pairs = [row[:2] for row in rows_of(given.links)][1:]
    made = read_predictions(given.predictions, readings)
    met = replay(readings, pairs, made, given.trips, given.seed)

    plain, measure = met["no forecast"], 0 if readings.are_speeds else 1
    hours = max(len(plain) * readings.step // 60, 1)
    print(f"{plain[..., 0].size:,} trips. Savings are in {('minutes', 'crowding')[measure]}.\n")
    print("| advice by | minutes | saved | saved against the usual day | worse off | mean shift |")
    print("|---" * 6 + "|")
    for name, its in met.items():
        costs = its[..., measure]
        saved = (saving(costs, other[..., measure], hours) for other in (plain, met[USUAL]))
        worse = (costs > plain[..., measure] + 1e-9).mean()
        cells = f"{its[..., 0].mean():.2f}", *saved, f"{worse:.1%}", f"{its[..., 2].mean():.1f}"
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
