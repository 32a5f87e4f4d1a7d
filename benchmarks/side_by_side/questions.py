"""Asks an agent travel questions through its local API, and times the answers."""

import time
from collections.abc import Sequence
from datetime import date, timedelta
from http.client import HTTPConnection
from urllib.parse import urlencode

import numpy as np

QUESTIONS = 300
PAUSE_SECONDS = 0.01


def questions_about(community, *, is_tomorrow: bool = False, seed: int = 0) -> list[str]:
    """Each names another resident and another day, for as long as the records have others.

    So no answer can be a remembered one. The days are the newest, which have the longest past.
    """
    rng, newest = np.random.default_rng(seed), community.timeline.days[-QUESTIONS:] + 1
    residents = np.resize(rng.permutation(np.unique(community.events["resident"])), QUESTIONS)
    days = np.resize(newest[-1:] if is_tomorrow else rng.permutation(newest), QUESTIONS)
    return [
        urlencode({"household": community.households[resident], "date": _written(day)})
        for resident, day in zip(residents.tolist(), days.tolist(), strict=True)
    ]


def _written(day: int) -> str:
    return str(date(1970, 1, 1) + timedelta(day))


def answer_ms(api, questions: Sequence[str]) -> list[float]:
    """Each comes on a new connection. One more question loads the model first, and is not timed."""

    def ask(question: str) -> float:
        time.sleep(PAUSE_SECONDS)
        connection, started = HTTPConnection(api.host, api.port), time.monotonic()
        connection.request("GET", f"/predict/travel?{question}")
        with connection.getresponse() as response:
            assert response.status == 200, response.read()
            response.read()
        return 1000 * (time.monotonic() - started)

    ask(questions[-1].partition("&")[0])
    return [ask(question) for question in questions]
