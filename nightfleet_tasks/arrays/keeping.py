"""Predicts the targets of each example that arrives after a release, and scores that."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import compress

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.guesses import MOST_A_DAY, Guess, Guesser
from nightfleet_core.day.scores import Score, total_of
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.models.served import Served
from nightfleet_core.values import Array, Arrays
from nightfleet_tasks.arrays.records import EXAMPLES, Examples, Shapes, by_name, width_of
from nightfleet_tasks.arrays.training import Batching
from nightfleet_tasks.arrays.upkeep import ArrayUpkeep, FarUpkeep

_KEPT_NUMBERS, _FEWEST_A_DAY = 2**15, 4  # of a day's outputs, so wide ones are sampled thinly


class ExampleGuesser(Guesser):
    """What tables and arrays share: a record that is set aside is not scored."""

    def __init__(self, db: Database, served: Served, upkeep: FarUpkeep) -> None:
        super().__init__(db, served)
        self._upkeep, self._blocks = upkeep, upkeep.verdicts(db)
        self._is_aside: dict[int, bool] = {}

    def keep_score(self) -> bool:
        with closing(self._blocks):
            return super().keep_score()

    def accepted(self) -> int:
        return int(self.db["accepted"].count)

    def newest(self) -> Examples:
        """A block of the newest records that are believed."""
        with closing(self._upkeep.verdicts(self.db)) as blocks:
            block = next(blocks)
        return block.rows.take(~block.aside)

    def are_believed(self, hashes: Sequence[int]) -> Array:
        """By `Examples.keys`. It judges records no further back than the oldest of these."""
        while not self._is_aside.keys() >= {*hashes} and (block := next(self._blocks, None)):
            self._is_aside.update(zip(block.rows.keys.tolist(), block.aside.tolist(), strict=True))
        return np.array([not self._is_aside.get(each) for each in hashes])


class ArrayGuesser(ExampleGuesser):
    """The simple rule is the device's mean of each target, and the loss is the task's own."""

    held = EXAMPLES

    def __init__(
        self,
        db: Database,
        served: Served,
        shapes: Shapes,
        measure: Callable[[Arrays, Arrays], Arrays],
    ) -> None:
        super().__init__(db, served, ArrayUpkeep(lambda: shapes))
        self._shapes, self._measure, self.usable = shapes, measure, f"shapes = {shapes.mark}"
        self._inputs, self._targets = width_of(shapes.inputs), width_of(shapes.targets)
        self.at_once = Batching.of(MOST_A_DAY, self._inputs).scoring_batch
        self.most_a_day = min(max(_KEPT_NUMBERS // self._targets, _FEWEST_A_DAY), MOST_A_DAY)

    def rule(self) -> str:
        targets = self.newest().targets
        return json.dumps(targets.mean(0).tolist() if len(targets) else [math.nan] * self._targets)

    def guess(self, keys: Sequence[int]) -> list[str]:
        outputs = self.served.run(by_name(self._shapes.inputs, self._numbers(keys)))
        said = np.hstack([outputs[name].reshape(len(keys), -1) for name in self._shapes.targets])
        return list(map(json.dumps, said.tolist()))

    def score(self, guesses: Sequence[Guess]) -> Score:
        kept = list(compress(guesses, self.are_believed([each.key for each in guesses])))
        starts = range(0, len(kept), self.at_once)
        return total_of(self._score_batch(kept[at : at + self.at_once]) for at in starts)

    def _score_batch(self, guesses: Sequence[Guess]) -> Score:
        """A task that measures `accuracy` as right or wrong chooses; any other gives numbers."""
        numbers, shapes = self._numbers(each.key for each in guesses), self._shapes
        batch = by_name({**shapes.inputs, **shapes.targets}, numbers)
        said = np.array([[*map(json.loads, its)] for _, *its in guesses], np.float32).swapaxes(0, 1)
        measured = [self._measure(batch, by_name(shapes.targets, its)) for its in said]
        losses = np.array([its[LOSS] for its in measured], np.float64)
        is_scored = np.isfinite(losses).all(0) & np.isfinite(said).all((0, 2))
        score = Score.of_cases(*losses[:, is_scored])
        if "accuracy" in measured[0]:
            hits = np.array([its["accuracy"] for its in measured], np.float64)[:, is_scored]
            if np.isin(hits := hits[:, ~np.isnan(hits).any(0)], (0, 1)).all():
                return score + Score.of_choices(*hits)
        guess, rule = said[:, is_scored]
        return score + Score.of_numbers(guess, rule, numbers[is_scored, self._inputs :])

    def _numbers(self, keys: Iterable[int]) -> Array:
        query = "SELECT numbers FROM examples WHERE key = ?"
        packed = b"".join(self.db.execute(query, [key]).fetchone()[0] for key in keys)
        return np.frombuffer(packed, "<f4").reshape(-1, self._inputs + self._targets).copy()
