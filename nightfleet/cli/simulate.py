"""`nightfleet simulate`"""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from nightfleet.cli import options
from nightfleet.cli.output import note, say, show
from nightfleet.experiment import Experiment
from nightfleet.progress import Progress
from nightfleet.results import prepare_folder, write_results
from nightfleet_core.tables.options import ReadOptions

_DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.argument("task")
@click.option("--data", type=click.Path(path_type=Path), required=True, help="All the records.")
@click.option("--out", type=click.Path(path_type=Path), required=True, help="For the results.")
@options.method_option
@click.option("--devices", type=click.IntRange(1), help="How many devices share the records.")
@options.rounds_option
@options.seed_option
@click.option("--valid-from", type=_DAY, metavar="DATE", help="Hold out from this day on.")
@click.option("--test-from", type=_DAY, metavar="DATE", help="Test from this day on.")
@options.country_option
@options.set_option
@click.option(
    "--compare",
    metavar="METHODS",
    help='The methods to show beside it, with commas, or "none". Default: the task\'s.',
)
@options.json_option
@options.options_of(ReadOptions)
def simulate(
    task: str,
    data: Path,
    out: Path,
    method: str | None,
    devices: int | None,
    rounds: int | None,
    seed: int,
    valid_from: datetime | None,
    test_from: datetime | None,
    country: str | None,
    assignments: tuple[str, ...],
    compare: str | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Run a night in one process, test it, and write a report."""
    settings = options.task_settings(
        assignments,
        country=country,
        timezone=reading["timezone"],
        held_out_from=valid_from and valid_from.date(),
    )
    experiment = Experiment(task, method, settings, rounds=rounds, seed=seed, devices=devices)
    rivals = experiment.rivals(compare)
    prepare_folder(out)
    experiment.read(data, options.read_options(reading), test_from and test_from.date())

    chosen = experiment.simulate(experiment.job.method, Progress(note, experiment.job.method))
    beside = [experiment.simulate(rival, Progress(note, rival)) for rival in rivals]
    results = write_results(out, experiment, chosen, beside)
    show(results.report, "\n".join(results.summary), as_json)
    if not as_json:
        say(f"Report: {out / 'report.html'}")
