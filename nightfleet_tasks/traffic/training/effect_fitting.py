"""Learns by night what an owner's conditions do, from the training days and recalled ones."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from nightfleet_core.values import Array
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.records.channel_kinds import kind_of
from nightfleet_tasks.traffic.records.clock import DAY, day_number
from nightfleet_tasks.traffic.records.conditions import Conditions
from nightfleet_tasks.traffic.records.reading.condition_names import AND, is_holiday, is_weather
from nightfleet_tasks.traffic.records.series import Records, mean_along, or_zero, ratio
from nightfleet_tasks.traffic.training import factors
from nightfleet_tasks.traffic.training.effects import Effect, Effects, Holidays, Rows
from nightfleet_tasks.traffic.training.exposure import Exposure, exposures, open_shares
from nightfleet_tasks.traffic.training.grid import Flows, on_grid
from nightfleet_tasks.traffic.training.ridge import fit_if_it_helps
from nightfleet_tasks.traffic.training.tracks import Track
from nightfleet_tasks.traffic.training.usual import (
    day_weights,
    earlier_steps,
    usual_counts,
    workdays,
)

_MOST_WORDS = 16
_QUANTILES = 0.02, 0.25, 0.5, 0.75, 0.98
_MOST_SLOTS = 48
_FLOOR = 0.02  # of a station's mean, and for a count one more: added, so that 0 has a logarithm
_PRIOR_DAYS, _PRIOR_HOLIDAYS, _MOST_LIKENESS = 0.25, 2, 1.25
# In standard errors. An occasion has few days, so one that is real would seldom pass the other.
_SURE_OF_WEATHER, _SURE_OF_OCCASIONS = 2.0, 1.0
_ALWAYS = 0.6  # of the steps; what covers more is no occasion, and has no ordinary days beside it


def with_fitted_effects(track: Track, records: Records, calendar: Calendar) -> Track:
    if not track.flows.conditions:
        return track
    flows = _learned_from(track, records.recalled, calendar)
    effects = _Fitter(Track(track.terms, flows), calendar).fit() if flows.steps.size else Effects()
    return replace(track, flows=replace(track.flows, effects=effects))


def _learned_from(track: Track, recalled: Records | None, calendar: Calendar) -> Flows:
    """The counts from before the held-out days, without those of closures."""
    flows, terms = track.flows, track.terms
    steps, counts = flows.steps, flows.counts[:-1]
    if recalled is not None:
        older = on_grid(recalled, terms.grid, terms.channels).of(flows.stations)
        rows = older.steps < steps[0]
        steps = np.concatenate([older.steps[rows], steps])
        counts = np.concatenate([older.counts[:-1][rows], counts])
    days = terms.grid.day(steps)
    rows = (days >= day_number(calendar.first)) & (days < terms.training_days.stop)
    counts = np.concatenate([counts[rows], flows.counts[-1:]])
    counts[:-1][open_shares(flows, terms.grid, steps[rows]) < 1] = np.nan
    return replace(flows, steps=steps[rows], counts=counts)


class _Fitter:
    """Takes one name after another, each for what the earlier ones left unexplained."""

    def __init__(self, track: Track, calendar: Calendar) -> None:
        self._flows = flows = track.flows
        self._terms, self._grid, self._calendar = track.terms, track.terms.grid, calendar
        self._exposures = defaultdict[str, list[Exposure]](list)
        self._ordinary, self._occasional = flows.counts.copy(), set[str]()
        for each in exposures(flows, self._grid, flows.steps):
            self._exposures[each.name].append(each)
        for name, its in self._exposures.items():
            are_on = [each.share(each.telling()) > 0 for each in its]
            if not is_weather(name) and np.mean(are_on) < _ALWAYS:
                self._occasional.add(name)
                for each, is_on in zip(its, are_on, strict=True):
                    self._ordinary[np.ix_(np.flatnonzero(is_on), np.array(each.places))] = np.nan
        plain = replace(flows, counts=self._ordinary, conditions=Conditions())
        usual = usual_counts(plain, track.terms, calendar, flows.steps)
        counts, expected = flows.counts[:-1], (usual.counts + usual.weekly) / 2
        self._floor = _FLOOR * or_zero(mean_along(counts, 0)) + np.maximum(
            flows.are_counts, 1e-6, dtype="f"
        )
        self._left = or_zero(np.log((counts + self._floor) / (expected + self._floor)))
        # An error in a logarithm matters as much as the count is large.
        self._weights = or_zero(expected + self._floor) * (counts >= 0) * (usual.trust > 0)

    def fit(self) -> Effects:
        holidays, by_name = self._fit_holidays(), {}
        for name in sorted(self._exposures, key=lambda name: name not in self._occasional):
            effect = self._unfitted(name)
            weights: dict[str, Rows] = {}
            for each in self._exposures[name]:
                weights |= self._fit(each, effect)
            if weights:
                by_name[name] = effect.with_(weights=weights)
        return Effects(by_name=by_name, holidays=holidays)

    def _fit_holidays(self) -> Holidays:
        """A holiday starts as a rest day, and each time that it was seen moves it from there."""
        found = [each for name, its in self._exposures.items() if is_holiday(name) for each in its]
        if not found:
            return Holidays()
        holidays, days = Holidays(rest=self._rest_days()), self._grid.day(self._flows.steps)
        seen = defaultdict[tuple[str, int], Array](lambda: np.zeros(2))
        for each in found:
            share, rests = factors.holiday_shares(each, self._calendar)
            logs = factors.rest_logs(holidays, self._names(each), each.starts)
            heed = self._weights[:, each.places] * share[:, None, None] * logs
            as_workday = self._left[:, each.places] + rests[:, None, None] * logs
            sums = np.column_stack([(heed * its).sum(axis=(1, 2)) for its in (as_workday, logs)])
            for word in set(each.spans.words[each.telling()]):
                is_on = (each.share(each.spans.words == word) > 0) & (sums[:, 1] > 0)
                for day in np.unique(days[is_on]).tolist():
                    seen[word, day] += sums[is_on & (days == day)].sum(axis=0)
        if seen:
            holidays = _with_likeness(holidays, seen)
        fitted = replace(self._flows, effects=Effects(holidays=holidays))
        for part in factors.parts(fitted, self._grid, self._calendar, fitted.steps):
            self._left[:, part.exposure.places] -= part.logs
        return holidays

    def _rest_days(self) -> dict[str, Rows]:
        steps, count = self._flows.steps, min(_MOST_SLOTS, DAY // self._grid.interval)
        slots = self._grid.start(steps) % DAY * count // DAY
        works, logs = workdays(self._calendar, self._grid.day(steps)), []
        for slot in range(count):
            rest, work = (
                mean_along(self._ordinary[:-1][(slots == slot) & its], 0) for its in (~works, works)
            )
            logs.append(or_zero(np.log((rest + self._floor) / (work + self._floor))))
        return dict(zip(self._flows.stations, map(_rows, np.stack(logs, axis=-1)), strict=True))

    def _unfitted(self, name: str) -> Effect:
        """Its commonest words and the quantiles of its numbers, so a wild one has no leverage."""
        end, days = self._terms.training_days.stop * DAY, set[tuple[str, int]]()
        known = [
            replace(each, spans=each.spans.take((each.spans.since < end) & ~each.closing()))
            for each in self._exposures[name]
        ]
        for spans in (each.spans for each in known):
            for said, day in set(zip(spans.words, (spans.since // DAY).tolist(), strict=True)):
                days.update((word, day) for word in said.split(AND) if word)
        commonest = Counter(word for word, _ in sorted(days)).most_common(_MOST_WORDS)
        numbers = np.concatenate([each.spans.numbers for each in known])
        numbers, knots = numbers[~np.isnan(numbers)], list[float]()
        if numbers.size:
            # Most hours have no rain, and the knots belong among those that have some.
            others = numbers[numbers != np.median(numbers)]
            quantiles = np.quantile(
                others if others.size else numbers, _QUANTILES, method="nearest"
            )
            knots = sorted({float(np.median(numbers)), *map(float, quantiles)})
        effect = Effect(words=tuple(word for word, _ in commonest), knots=tuple(knots))
        table = np.concatenate([factors.span_features(each, effect) for each in known])
        if name in self._occasional or not table.size:
            return effect
        return effect.with_(centre=tuple(table.mean(axis=0).round(4).tolist()))

    def _fit(self, each: Exposure, effect: Effect) -> dict[str, Rows]:
        """First what these stations have in common, and then how each differs."""
        steps, features = self._flows.steps, factors.features(each, effect)
        if effect.centre:
            features = features - self._usual_features(features, each)
        table = factors.design(features, self._grid, self._calendar, steps)
        left, weights = (
            its[:, each.places].reshape(steps.size, -1) for its in (self._left, self._weights)
        )
        days = self._grid.day(steps)
        sureness = _SURE_OF_WEATHER if effect.centre else _SURE_OF_OCCASIONS
        # What doubles a count does not double a speed, so each kind is fitted apart.
        kinds = np.tile([*map(kind_of, self._terms.channels)], len(each.places))
        shared = np.zeros((table.shape[1], kinds.size))
        for is_alike in (kinds == kind for kind in set(kinds.tolist())):
            total = (weights * is_alike).sum(axis=1, keepdims=True)
            mean = or_zero(ratio((weights * is_alike * left).sum(axis=1, keepdims=True), total))
            shared[:, is_alike] = fit_if_it_helps(table, mean, total, days, sureness)
        own = np.zeros((len(shared), left.shape[1]))
        if left.shape[1] > 1:
            own = fit_if_it_helps(table, left - table @ shared, weights, days, sureness)
        shape = steps.size, len(each.places), -1
        self._left[:, each.places] -= (table @ (shared + own)).reshape(shape)
        by_channel = shared.T[: len(self._terms.channels)]
        found = {each.station: _rows(by_channel)} if shared.any() else {}
        by_station = own.T.reshape(len(each.places), -1, len(shared))
        for station, its in zip(self._names(each), by_station, strict=True):
            if its.any():
                found[station] = _rows(its + by_channel)
        return found

    def _usual_features(self, features: Array, each: Exposure) -> Array:
        """A usual count has the weather of its own days in it, so only the difference shows."""
        steps, usual = self._flows.steps, np.zeros_like(features)
        is_read = np.any(self._ordinary[:-1, each.places] >= 0, axis=(1, 2)).ravel()
        earlier = earlier_steps(self._terms, steps)
        rows = np.searchsorted(steps, earlier)
        read = (steps[rows] == earlier) & is_read[rows]
        weights = day_weights(self._terms, self._calendar, steps) * read[:, None]
        daily, weekly = ratio(weights, weights.sum(axis=2, keepdims=True)).swapaxes(0, 1)
        shares = or_zero(daily + np.where(np.isnan(weekly), daily, weekly)) / 2
        for share, its in zip(shares.T, rows.T, strict=True):
            usual += share[:, None] * features[its]
        return usual.round(4)

    def _names(self, each: Exposure) -> list[str]:
        return [self._flows.stations[place] for place in each.places]


def _with_likeness(holidays: Holidays, seen: dict[tuple[str, int], Array]) -> Holidays:
    a_day = float(np.median([size for _, size in seen.values()]))
    by_word = defaultdict[str, Array](lambda: np.zeros(2))
    for (word, _), sums in seen.items():
        by_word[word] += sums
    found = [np.clip(total / size, 0, _MOST_LIKENESS) for total, size in by_word.values()]
    prior, weight = (
        (sum(found) + _PRIOR_HOLIDAYS) / (len(found) + _PRIOR_HOLIDAYS),
        _PRIOR_DAYS * a_day,
    )
    likeness = {
        word: round(float((own * size + prior * weight) / (size + weight)), 3)
        for own, (word, (_, size)) in zip(found, by_word.items(), strict=True)
    }
    return holidays.with_(likeness=dict(sorted(likeness.items())), of_others=round(float(prior), 3))


def _rows(table: Array) -> Rows:
    return tuple(map(tuple, table.astype(np.float64).round(4).tolist()))
