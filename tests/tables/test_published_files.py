"""Real exports give their known answers with no options."""

import json

import pytest

from nightfleet_core.errors import Refusal
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.traffic.task import Traffic
from nightfleet_tasks.travel.task import Travel


def test_every_sample_export_gives_its_answer(shared_data):
    folder = shared_data / "forms"
    answers = json.loads((folder / "ANSWERS.json").read_text())
    assert answers
    for name, answer in answers.items():
        task = Travel if "events" in answer else Traffic
        if "ambiguous" in answer:
            with pytest.raises(Refusal, match="--counts cumulative"):
                task.inspect(folder / name, ReadOptions())
        else:
            facts = task.inspect(folder / name, ReadOptions()).facts
            assert {fact: facts[fact] for fact in answer} == answer, name
