"""How a night of the series task uses its model. An example is a row, which ends a window."""

from nightfleet_core.footprint import Usage, offered
from nightfleet_core.values import Json
from nightfleet_tasks.series.settings import SeriesSettings
from nightfleet_tasks.series.training.dataset import BATCH, steps_for
from nightfleet_tasks.series.training.terms import SeriesTerms
from nightfleet_tasks.series.training.windows import SCORING_BATCH

_TYPICAL_ROWS, _TYPICAL_SENSORS = 10_000, tuple("abcdefgh")
_HELD_OUT = 0.2
_SIGNATURE_STEPS = 8
_BYTES, _CHART_BYTES = 40, 180  # for each reading; the charts are of one machine at a time


def typical_terms(settings: SeriesSettings) -> SeriesTerms:
    classes = ("one", "other") if settings.kind == "class" else ()
    return SeriesTerms(sensors=settings.sensors or _TYPICAL_SENSORS, classes=classes)


def usage(settings: SeriesSettings, rows: int | None, details: Json) -> Usage:
    rows = rows or settings.train_rows or _TYPICAL_ROWS
    sensors = len(offered(SeriesTerms, details, typical_terms(settings)).sensors)
    charted = 0 if settings.target else min(rows, settings.train_rows or settings.history)
    return Usage(
        basis=f"{rows:,} rows of {sensors} sensors",
        examples=rows,
        steps=steps_for(round(rows * (1 - _HELD_OUT))),
        batch=BATCH,
        held_out=rows * _HELD_OUT,
        scoring_batch=SCORING_BATCH,
        signature_steps=_SIGNATURE_STEPS,
        record_bytes=(_BYTES * rows + _CHART_BYTES * charted) * sensors,
        preparing_work=5e9 + 3e4 * rows * sensors,
    )
