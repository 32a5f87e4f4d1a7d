"""Writes what an experiment found: the report, the predictions and the model."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from coordinator.records import Night
from nightfleet.choices import report_on_choices
from nightfleet.experiment import Experiment, Run
from nightfleet.spread import report_over, scores_in
from nightfleet_core.errors import Refusal
from nightfleet_core.models.weights import pack
from nightfleet_core.reports.html import render
from nightfleet_core.study import Placement, Report
from nightfleet_core.tables.writing import write_csv
from nightfleet_core.terms import UNDATED
from nightfleet_core.values import Json


@dataclass(frozen=True)
class Results:
    """A report in its three forms: report.json, lines for the terminal, and report.html."""

    report: Json
    summary: Sequence[str]
    page: str


def prepare_folder(out: Path) -> None:
    """Before the work, so that a bad --out does not cost it."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / "report.json").touch()
        if not (out / "report.json").stat().st_size:
            (out / "report.json").unlink()
    except OSError as error:
        raise Refusal(f"Cannot write to {out}: {error.strerror}. Give another --out.") from error


def results_of(experiment: Experiment, chosen: Run, rivals: Sequence[Run]) -> Results:
    job, study, night = experiment.job, experiment.study, chosen.night
    made = study.report(chosen.backtest, [rival.backtest for rival in rivals])
    choices = report_on_choices(chosen, rivals)
    spread = Report({}, [], [])
    if later := experiment.later_scores:
        spread = report_over({job.seed: scores_in(made.figures, job.method), **later})
    is_dated = experiment.test_from != UNDATED
    pruned = dict(sorted((night.ratios[name], share) for name, share in night.pruned.items()))
    pruning = [_pruning_in_words(pruned)] if pruned else []
    notes = [*study.notes, *_of_calendar(night, experiment.test_from)]
    report = _finite(
        {
            "task": job.task,
            "method": job.method,
            "method_settings": job.method_settings,
            "tuning": job.tuning,
            "start": job.start and job.start.model_dump(),
            "data": experiment.data.name,
            "synthetic": experiment.is_synthetic,
            "seed": job.seed,
            "aggregation": job.aggregation,
            "privacy": job.privacy and job.privacy.model_dump(),
            "rounds": job.rounds,
            "devices": len(night.took_part),
            "settings": experiment.task.settings.model_dump(mode="json"),
            "test_from": experiment.test_from.isoformat() if is_dated else None,
            "state": night.state,
            "reason": night.reason,
            "pruned_by_ratio": {f"{ratio:g}": share for ratio, share in pruned.items()},
            "absences": night.absences,
            "notes": notes,
            **made.figures,
            **spread.figures,
            **choices.figures,
        }
    )
    period = f", tested from {experiment.test_from}" if is_dated else ""
    sections, notice = [*spread.sections, *made.sections, *choices.sections], None
    if experiment.is_synthetic:
        sections += made.individuals
        notice = "Synthetic data: it says nothing of a real site."
    elif experiment.shows_individuals and made.individuals:
        sections += made.individuals
        notice = "This page shows individuals' private records. Do not pass it on."
    page = render(
        f"{job.task.capitalize()}: one night of {job.method}",
        f"{experiment.data.name}, {len(night.took_part)} devices, {job.rounds} rounds, "
        f"seed {job.seed}{period}. {' '.join([night.reason, *pruning])}",
        sections,
        notice=notice,
    )
    remarks = [night.remark] if night.remark else []
    return Results(
        report,
        [*notes, *pruning, *remarks, *made.summary, *choices.summary, *spread.summary],
        page,
    )


def _of_calendar(night: Night, test_from: date) -> list[str]:
    return night.terms.calendar.cautions(test_from) if night.terms else []


def _pruning_in_words(shares: Mapping[float, float]) -> str:
    each = ", ".join(f"{share:.0%} at ratio {ratio:g}" for ratio, share in shares.items())
    return f"Of the weights that train, devices pruned {each}."


def write_results(out: Path, experiment: Experiment, chosen: Run, rivals: Sequence[Run]) -> Results:
    results, study = results_of(experiment, chosen, rivals), experiment.study
    (out / "report.json").write_text(json.dumps(results.report, indent=2) + "\n")
    (out / "report.html").write_text(results.page, encoding="utf-8")
    _write_csv(
        out / "predictions.csv", study.prediction_columns, study.predictions(chosen.backtest)
    )
    (out / "groups.csv").unlink(missing_ok=True)
    if chosen.trained.placements:
        _write_csv(out / "groups.csv", Placement._fields, chosen.trained.placements)

    # So that a real night can be held against its simulation.
    (out / "weights.safetensors").unlink(missing_ok=True)
    if state := chosen.trained.state_dict:
        (out / "weights.safetensors").write_bytes(pack(state))
    return results


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        write_csv(file, columns, rows)


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
