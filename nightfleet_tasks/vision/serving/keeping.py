"""Names the class of each labelled image that arrives after a release, and scores that."""

from collections.abc import Sequence

import numpy as np

from nightfleet_core.day.guesses import Guess, Guesser, score_of_classes
from nightfleet_core.day.scores import Score
from nightfleet_tasks.vision.records.store import LABELS, one_image
from nightfleet_tasks.vision.serving.answers import probabilities_of
from nightfleet_tasks.vision.training.terms import VisionTerms

_NAMES = "SELECT name FROM labels JOIN classes ON id = class"


class ImageGuesser(Guesser):
    """The simple rule is the device's commonest class."""

    held = LABELS

    def rule(self) -> str:
        query = f"{_NAMES} GROUP BY id ORDER BY count(*) DESC, name LIMIT 1"
        return next((name for (name,) in self.db.execute(query).fetchall()), "")

    def guess(self, keys: Sequence[int]) -> list[str]:
        classes = VisionTerms.of(self.served.terms).classes
        chances = (probabilities_of(self.served, one_image(self.db, key)) for key in keys)
        return [classes[int(each.argmax())] for each in chances]

    def score(self, guesses: Sequence[Guess]) -> Score:
        query = f"{_NAMES} WHERE key = ?"
        rows = [(*said, *self.db.execute(query, [key]).fetchone()) for key, *said in guesses]
        return score_of_classes(*np.array(rows).T)
