"""Keeps a forecast for every step, whether or not anyone asked for it.

The next step's is kept as soon as it can be made. Steps whose readings came in one batch are
forecast afterwards, each from the readings before it, as those were believed at the time. Peers
are not asked, but an answer that was given with their help takes the place of the lone forecast.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.scores import KEPT_DAYS, maker_id
from nightfleet_core.day.tables import keep_note, noted
from nightfleet_core.models.served import Served
from nightfleet_core.records import renamings
from nightfleet_core.values import Array, Value
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.channel_kinds import decimals_of
from nightfleet_tasks.traffic.records.clock import DAY, MINUTE, as_seconds
from nightfleet_tasks.traffic.records.kept import NUMBERS, USUAL, as_numbers
from nightfleet_tasks.traffic.serving.forecaster import Forecaster
from nightfleet_tasks.traffic.serving.history import History, held_names, under_present_names
from nightfleet_tasks.traffic.serving.ordinary import ordinary
from nightfleet_tasks.traffic.serving.questions import TrafficAnswer
from nightfleet_tasks.traffic.serving.scoring import score_days
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import Track, side_by_side

_KEPT_BYTES, _ROW_BYTES, _FEWEST_DAYS = 64 * 2**20, 32, 3
_STATIONS_AT_ONCE = 500  # onnxruntime keeps the memory of the largest batch that it ever ran
_COLUMNS = "start, station, channel, seconds, maker, was_asked, numbers"
_ADD = f"INSERT INTO forecasts ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, 0, ?) ON CONFLICT"
_OR_REPLACE = """DO UPDATE SET (seconds, maker, was_asked, numbers)
    = (excluded.seconds, excluded.maker, 0, excluded.numbers)
    WHERE NOT was_asked OR maker != excluded.maker"""

_Row = tuple[int, int, int, int, int, bytes]


class Keeping(Value):
    """How far the forecasts have come."""

    maker: int
    since: int  # the time before which that maker may have seen the readings
    first_day: int  # whose forecasts are all still kept
    reach: int  # in seconds, of the longest forecast


def keep_score(db: Database, served: Served, answers: Sequence[TrafficAnswer]) -> bool:
    before, maker = noted(db, Keeping), maker_id(db, served)
    sealed = dict(db.execute("SELECT station, forecast FROM followed WHERE forecast NOTNULL"))
    is_new = before is None or before.maker != maker
    if not (is_new or answers or db.execute("SELECT 1 FROM unscored").fetchone()):
        return False
    keeper = _Keeper(db, under_present_names(db, served), maker)
    keeping = keeper.begin(before)
    stop = keeper.catch_up(max(keeping.since, keeping.first_day * DAY))
    if is_new:  # so a release is not loaded until readings or questions come
        db.execute("DELETE FROM forecasts WHERE start >= ?", [keeping.since])
    if stop is None and (answers or not is_new):
        keeper.look_ahead()
    _keep_answers(db, answers, maker, sealed)
    is_left = score_days(db, keeping.first_day, stop, keeping.reach)
    if not is_left:
        newest = (keeper.present if stop is None else stop) // DAY
        keeping = keeping.with_(first_day=max(keeping.first_day, newest - keeper.days_kept()))
        db.execute(
            "DELETE FROM forecasts WHERE start < ?", [keeping.first_day * DAY - keeping.reach]
        )
    keep_note(db, keeping)
    return is_left or stop is not None


class _Keeper:
    def __init__(self, db: Database, served: Served, maker: int) -> None:
        self._db, self._served, self._maker = db, served, maker
        self._terms = terms = TrafficTerms.of(served.terms)
        # The simple rule reads earlier days, also where the model does not.
        self._history = History(db, terms.with_(last_hour_only=False))
        self._grids = [group.terms.grid for group in self._history.groups]
        self.present = self._history.present() if self._grids else terms.held_out_days.stop * DAY
        self._stations = store.stations(db)
        ids = dict(zip(store.channels(db), store.channel_ids(db), strict=True))
        self._channels = [ids.get(name) for name in held_names(db, terms.channels)]
        db.execute("INSERT OR IGNORE INTO followed (station) SELECT id FROM stations")

    def begin(self, before: Keeping | None) -> Keeping:
        reach = self._terms.steps_out * max((grid.interval for grid in self._grids), default=0)
        today = self.present // DAY
        return Keeping(
            maker=self._maker,
            since=before.since if before and before.maker == self._maker else self.present,
            first_day=min(before.first_day, today) if before else today,
            reach=max(reach, before.reach if before else 0),
        )

    def days_kept(self) -> int:
        last_week = list(store.tallies(self._db).values())[-7:]
        rows = max((each.readings for each in last_week), default=0) * len(self._channels)
        size = rows * (_ROW_BYTES + 4 * len(NUMBERS) * self._terms.steps_out)
        return min(max(_KEPT_BYTES // max(size, 1), _FEWEST_DAYS), KEPT_DAYS)

    def catch_up(self, since: int) -> int | None:
        """Forecast the first day that has new readings. Return its end, if later ones have more."""
        if not (firsts := self._first_new_readings(since)):
            return None
        start = min(firsts.values())
        stop = min((start // DAY + 1) * DAY, self.present)
        # What was forecast while a station's readings were still on their way is made again.
        self._db.conn.create_function("first_new", 1, firsts.get)
        self._db.execute(
            f"""DELETE FROM forecasts WHERE start > ? AND maker = ? AND NOT was_asked
            AND start > first_new(station) + {MINUTE // 2}""",
            [start, self._maker],
        )
        self._db.execute("INSERT OR IGNORE INTO unscored VALUES (?)", [start // DAY])
        readings = store.timely(self._db, start, stop)
        if (moments := self._lacking(readings, since)).size:
            origins = np.column_stack([grid.step_at(moments) for grid in self._grids])
            self._db.conn.executemany(f"{_ADD} DO NOTHING", self._rows(origins, start))
        self._db.conn.executemany(
            "UPDATE followed SET forecast = ?1 WHERE station = ?2 AND coalesce(forecast < ?1, 1)",
            [(time, id_) for id_, time in {id_: time for time, id_ in readings.tolist()}.items()],
        )
        return stop if self._first_new_readings(since) else None

    def look_ahead(self) -> None:
        """From the next step, and for stations that have closed, from their opening."""
        if starts := [list(self._history.origins(group)) for group in self._history.groups]:
            origins = np.unique(np.array(starts).T, axis=0)
            self._db.conn.executemany(f"{_ADD} {_OR_REPLACE}", self._rows(origins, None))

    def _first_new_readings(self, since: int) -> dict[int, int]:
        query = f"""SELECT station, (SELECT time FROM readings
            WHERE readings.station = followed.station AND time > max(coalesce(forecast, ?1), ?1)
            AND time < ?2 AND {store.is_timely(self._db)} ORDER BY time LIMIT 1) FROM followed"""
        rows = self._db.execute(query, [since - MINUTE // 2, self.present - MINUTE // 2])
        return {station: time for station, time in rows if time is not None}

    def _lacking(self, readings: Array, since: int) -> Array:
        """The starts of the steps that have a reading or follow one, and have no forecast yet."""
        wanted = set[tuple[int, int]]()
        for group, grid in zip(self._history.groups, self._grids, strict=True):
            ids = [self._stations[name] for name in group.stations]
            times, stations = readings[np.isin(readings[:, 1], ids)].T
            for starts in (grid.start(grid.step_at(times) + ahead) for ahead in (0, 1)):
                is_due = (starts + grid.interval > since) & (starts < self.present)
                wanted.update(zip(starts[is_due].tolist(), stations[is_due].tolist(), strict=True))
        if wanted:
            query = "SELECT start, station FROM forecasts WHERE start BETWEEN ? AND ?"
            wanted.difference_update(self._db.execute(query, [min(wanted)[0], max(wanted)[0]]))
        return np.array(sorted({start for start, _ in wanted}), np.int64)

    def _rows(self, origins: Array, unseen_from: int | None) -> list[_Row]:
        """`origins` has a column for each group of stations."""
        groups = zip(self._history.groups, origins.T, strict=True)
        read = [self._history.track(group, np.unique(its), unseen_from) for group, its in groups]
        origins = origins[:, [bool(track.flows.stations) for track in read]]
        if not (tracks := [track for track in read if track.flows.stations]):
            return []
        columns = [place for place, track in enumerate(tracks) for _ in track.flows.stations]
        names = [name for track in tracks for name in track.flows.stations]
        starts = np.column_stack(
            [track.terms.grid.start(its) for track, its in zip(tracks, origins.T, strict=True)]
        ).tolist()
        rows = []
        for first, numbers in self._forecast(tracks, origins):
            is_made = ~np.isnan(numbers[..., 0]).all(axis=3)
            for origin, place, channel in np.argwhere(is_made).tolist():
                if (its := self._channels[channel]) is not None:
                    key = starts[first + origin][columns[place]], self._stations[names[place]], its
                    seconds = tracks[columns[place]].terms.grid.interval
                    kept = numbers[origin, place, channel].tobytes()
                    rows.append((*key, seconds, self._maker, kept))
        return rows

    def _forecast(self, tracks: Sequence[Track], origins: Array) -> Iterator[tuple[int, Array]]:
        """Blocks of (origins, stations, channels, steps, numbers), each after its first origin."""
        model = {"last_hour_only": self._terms.last_hour_only}
        forecaster = Forecaster(
            self._served, [replace(its, terms=its.terms.with_(**model)) for its in tracks], origins
        )
        calendar = self._served.terms.calendar
        size = max(1, _STATIONS_AT_ONCE // len(forecaster.stations))
        for first in range(0, len(origins), size):
            made = forecaster.forecast(block := origins[first : first + size])
            counts, margins = made.counts.astype(np.float64), made.margins.astype(np.float64)
            told = np.stack([counts, np.maximum(counts - margins, 0), counts + margins], axis=-1)
            usual = side_by_side(
                [
                    ordinary(track, calendar, its)
                    for track, its in zip(forecaster.tracks, block.T, strict=True)
                ]
            )
            if made.rule is not None:
                usual[..., 0] = made.rule
            numbers = np.concatenate([told, usual], axis=-1).swapaxes(2, 3)
            for place, channel in enumerate(self._terms.channels):
                numbers[:, :, place] = numbers[:, :, place].round(decimals_of(channel))
            yield first, numbers.astype("<f4")


def _keep_answers(
    db: Database, answers: Sequence[TrafficAnswer], maker: int, sealed: Mapping[int, int]
) -> None:
    """Only of steps whose readings had not come, by the stations' `sealed` times."""
    stations, former = store.stations(db), renamings.former_names(db, "channel")
    channels = dict(zip(store.channels(db), store.channel_ids(db), strict=True))
    query = "SELECT start, station, channel, seconds, numbers FROM forecasts WHERE maker = ?1"
    query += f" AND start > ?2 - {DAY} AND start <= ?2 AND start + seconds > ?2"
    for answer in answers:
        kept: dict[int, dict[tuple[object, object], tuple[int, Array]]] = {}
        changed = {}
        for each in answer.forecasts:
            time = as_seconds(each.time) - (each.step - 1) * each.minutes * MINUTE
            if time not in kept:
                kept[time] = {
                    (station, channel): (start, as_numbers(numbers).copy())
                    for start, station, channel, seconds, numbers in db.execute(
                        query, [maker, time]
                    )
                    if sealed.get(station, -np.inf) + MINUTE // 2 < start
                }
            channel = channels.get(each.channel) or channels.get(former.get(each.channel, ""))
            if found := kept[time].get(key := (stations.get(each.station), channel)):
                found[1][each.step - 1, :USUAL] = each.prediction, each.low, each.high
                changed[found[0], *key] = found[1]
        db.conn.executemany(
            """UPDATE forecasts SET numbers = ?, was_asked = 1
            WHERE start = ? AND station = ? AND channel = ?""",
            [(numbers.tobytes(), *key) for key, numbers in changed.items()],
        )
