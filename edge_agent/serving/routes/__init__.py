"""Answers questions about routes, from the settings, the travel task and traffic forecasts."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from edge_agent.home.folder import Home
from edge_agent.serving.api import Predict
from edge_agent.serving.shelf import Shelf
from nightfleet_core.task import ROUTE, Answer

if TYPE_CHECKING:
    from edge_agent.serving.routes.router import Router


def with_routes(home: Home, shelf: Shelf, of_tasks: Predict) -> Predict:
    """Answers as `of_tasks` does, and about routes too."""

    @cache
    def router() -> "Router":
        from edge_agent.serving.routes.router import Router  # most devices never pay its memory

        return Router(home, shelf, of_tasks)

    def predict(task: str, job: str | None, asked: Mapping[str, object]) -> Answer:
        return router().answer(job, asked) if task == ROUTE else of_tasks(task, job, asked)

    return predict
