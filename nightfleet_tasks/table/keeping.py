"""Predicts the target of each row that arrives after a release, and scores that."""

from collections.abc import Iterable, Sequence

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.guesses import Guess, score_of_classes, score_of_numbers
from nightfleet_core.day.scores import Score
from nightfleet_core.models.served import Served
from nightfleet_core.values import Array
from nightfleet_tasks.arrays.keeping import ExampleGuesser
from nightfleet_tasks.table.records import store
from nightfleet_tasks.table.records.upkeep import TableUpkeep
from nightfleet_tasks.table.training import Scaling


class RowGuesser(ExampleGuesser):
    """The simple rule is the device's mean, or its commonest class. A class goes by its place."""

    held, at_once = store.ROWS, 1024

    def __init__(self, db: Database, served: Served, columns: store.Columns) -> None:
        super().__init__(db, served, TableUpkeep(lambda: columns))
        self._columns, self.usable = columns, f"columns = {columns.mark}"

    def rule(self) -> str:
        if not len(targets := self.newest().targets):
            return "nan"
        usual = (
            np.bincount(targets.astype(int)).argmax() if self._columns.classes else targets.mean()
        )
        return str(usual)

    def guess(self, keys: Sequence[int]) -> list[str]:
        scale = Scaling(**self.served.terms.details)
        outputs = self.served.run(scale.inputs(self._rows(keys)[1][:, :-1]))
        said = outputs["prediction"].argmax(1) if self._columns.classes else scale.values(outputs)
        return list(map(str, said.tolist()))

    def score(self, guesses: Sequence[Guess]) -> Score:
        hashes, numbers = self._rows(each.key for each in guesses)
        said = np.array([(each.guess, each.rule) for each in guesses], float)
        table = np.column_stack([said, numbers[:, -1]])[self.are_believed(hashes)]
        return (score_of_classes if self._columns.classes else score_of_numbers)(*table.T)

    def _rows(self, keys: Iterable[int]) -> tuple[Sequence[int], Array]:
        query = "SELECT hash, numbers FROM rows WHERE key = ?"
        hashes, packed = zip(*(self.db.execute(query, [k]).fetchone() for k in keys), strict=True)
        return hashes, store.unpacked(packed, self._columns)
