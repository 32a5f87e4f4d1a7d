"""Puts a question that came as JSON, and gives its answer as JSON."""

import json
from collections.abc import Mapping

from edge_agent.api import Predict
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_task
from nightfleet_core.task import MAX_FILE_BYTES

MAX_QUESTION_BYTES = 8192


def answer_to(predict: Predict, task: str, question: Mapping[str, object]) -> str:
    # As text, like the options of `agent predict`: an id is often sent as a number.
    asked = {key: each if isinstance(each, bytes) else str(each) for key, each in question.items()}
    job = asked.pop("job", None)
    return predict(task, None if job is None else str(job), asked).model_dump_json()


def question_in(task: str, payload: bytes) -> Mapping[str, object]:
    field = find_task(task).question_type.file_field()
    if len(payload) > (limit := MAX_FILE_BYTES if field else MAX_QUESTION_BYTES):
        raise Refusal(f"A question has at most {limit:,} bytes.")
    if field is not None:
        return {field: payload}
    try:
        question = json.loads(payload or b"{}")
    except (ValueError, RecursionError):
        question = None
    if not isinstance(question, dict):
        raise Refusal('A question is a JSON object, such as {"household": "17"}.')
    return question
