"""The page of `agent report`: each machine's sensors, and what the release makes of its rows."""

import numpy as np
from sqlite_utils import Database

from nightfleet_core.models.served import Served
from nightfleet_core.reports.elements import Element, Headlines, Section, Table, Text, in_percent
from nightfleet_tasks.series.records import doubts, store
from nightfleet_tasks.series.records.machine import Machine
from nightfleet_tasks.series.serving.answers import newest_readings
from nightfleet_tasks.series.serving.charts import score_chart, value_chart
from nightfleet_tasks.series.serving.scoring import Scorer, Uncalibrated
from nightfleet_tasks.series.settings import SeriesSettings

_MOST_MACHINES, _ROWS_DRAWN = 20, 5000


def device_report(db: Database, served: Served | None, settings: SeriesSettings) -> list[Section]:
    names = store.machines(db)
    figures = {
        "machines": f"{len(names):,}",
        "rows": f"{store.rows(db).count(db):,}",
        "release": str(served.release if served else "none yet"),
    }
    parts: list[Element] = [Headlines(figures)]
    if served:
        parts += (Text(r.in_words(settings.target)) for r in newest_readings(db, served, settings))
    if len(names) > _MOST_MACHINES:
        parts.append(Text(f"The first {_MOST_MACHINES} machines are drawn below."))
    sections = [Section("Sensor rows", parts)]
    for name in names[:_MOST_MACHINES]:
        if not len(machine := doubts.believed(db, name, _ROWS_DRAWN)):
            continue
        try:
            parts = _judged(machine, Scorer.on_device(db, served, settings, name)) if served else []
        except Uncalibrated:  # which the readings above tell
            parts = []
        title = f"{name or 'The machine'}: the newest {len(machine):,} rows"
        sections.append(Section(title, [*parts, _columns(machine)]))
    return sections


def _judged(machine: Machine, scorer: Scorer) -> list[Element]:
    settings, frame, rows = scorer.settings, scorer.frame(machine), np.arange(len(machine))
    if settings.target is None:
        scores = scorer.scores(frame).scores
        title = f"{in_percent(float(np.mean(scores > settings.threshold)))} of them raise an alarm"
        return [score_chart(title, rows, scores, settings.threshold)]
    if not len(rows := rows[frame.since_gap >= settings.ahead]):
        return []
    said = scorer.predictions(frame, rows - settings.ahead)
    if not (classes := scorer.terms.classes):
        series = {"predicted": said, "measured": machine.numbers(settings.target)[rows]}
        return [value_chart("Its target", rows, series, settings.target)]
    guesses, truth = np.array(classes)[said.argmax(1)], machine.labels(settings.target)[rows]
    flags = ((name, guesses == name, truth == name) for name in classes)
    lines = [(name, *(f"{n.sum():,}" for n in (a, b, a & b))) for name, a, b in flags]
    note = Text("These rows include some that the release was trained on.")
    return [Table(("class", "predicted", "labelled", "both"), lines), note]


def _columns(machine: Machine) -> Table:
    lines = []
    for name in filter(machine.has_numbers, machine.columns):
        known = (values := machine.numbers(name))[~np.isnan(values)]
        figures = (f"{figure:.5g}" for figure in (known.mean(), known.std(), known[-1]))
        lines.append((name, in_percent(1 - len(known) / len(values)), *figures))
    return Table(("column", "missing", "mean", "deviation", "newest"), lines)
