"""The part of a simulation's report that says which model each device serves, and why."""

from collections import Counter
from collections.abc import Sequence

from nightfleet.experiment import Run
from nightfleet_core.day.choice import NAMES, Comparison, catching_up
from nightfleet_core.plugins import find_task
from nightfleet_core.reports.elements import Element, Section, Table, Text
from nightfleet_core.study import Report

_MOST_ROWS = 100
_HOW = (
    "Each device compares the fleet's model, one that it trained alone and the task's simple rule "
    "by their loss on its held-out records. It serves the fleet's unless another is better beyond "
    "noise, and the test is of what it serves. To test a method's own model, name it in --method."
)


def comparisons_in(run: Run) -> dict[str, Comparison]:
    return {
        name: found
        for name, served in run.trained.served.items()
        if (found := Comparison.of(served.as_released.private.comparison))
    }


def report_on_choices(chosen: Run, rivals: Sequence[Run]) -> Report:
    if not (compared := comparisons_in(chosen)):
        return Report({}, [], [])
    figures = {
        name: {"model": its.chosen, "why_model": its.in_words(), **its.figures()}
        for name, its in compared.items()
    }
    summary = [line for run in (chosen, *rivals) if (line := _stand_ins(run))]
    # The page shows no figure of only a few people.
    hidden = chosen.night.few if find_task(chosen.night.job.task).protects else ()
    rows = [_row(name, its) for name, its in compared.items() if name not in hidden]
    header = ("device", "serves", "fleet's model", "own model", "simple rule", "gain over alone")
    alone = [its.own_training for its in compared.values() if its.released == "fleet"]
    caveat = catching_up(max(alone)) if any(alone) else ""
    parts: list[Element] = [
        Text(" ".join([_HOW, *summary, caveat])),
        *[Table(header, rows[:_MOST_ROWS])] * bool(rows),
    ]
    return Report({"serves": figures}, summary, [Section("What each device serves", parts)])


def _stand_ins(run: Run) -> str | None:
    compared = comparisons_in(run).values()
    counts = Counter(its.chosen for its in compared if its.chosen != its.released)
    listed = " and ".join(f"{NAMES[model]} on {count:,}" for model, count in sorted(counts.items()))
    whole = f"Under {run.trained.method}, what is served and tested is {listed}"
    return f"{whole} of the {len(run.trained.served):,} devices." if counts else None


def _row(device: str, compared: Comparison) -> list[str]:
    losses = [compared.losses.get(model) for model in ("fleet", "own", "rule")]
    gain = compared.figures()["gain_over_alone"]
    within = gain is not None and not compared.is_beyond_noise("own")
    return [
        device,
        NAMES[compared.chosen],
        *("-" if loss is None else f"{loss:.4g}" for loss in losses),
        "-" if gain is None else f"{gain:+.1%}" + ", within noise" * within,
    ]
