"""`nightfleet simulate`"""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from nightfleet.cli import options
from nightfleet.cli.bars import counting_lines
from nightfleet.cli.light_options import json_option
from nightfleet.cli.output import note, say, show
from nightfleet.experiment import Experiment, is_fleet_only
from nightfleet.results import prepare_folder, write_results
from nightfleet.simulation.cluster import connected_to

_DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@click.argument("task")
@click.option("--data", type=click.Path(path_type=Path), required=True, help="All the records.")
@click.option("--out", type=click.Path(path_type=Path), required=True, help="For the results.")
@options.method_option
@click.option("--devices", type=click.IntRange(1), help="How many devices share the records.")
@options.rounds_option
@options.seed_option
@click.option(
    "--seeds",
    type=int,
    default=1,
    metavar="N",
    help="Run N seeds, from --seed on, and report the mean and the spread. Default: 1.",
)
@click.option("--valid-from", type=_DAY, metavar="DATE", help="Hold out from this day on.")
@click.option("--test-from", type=_DAY, metavar="DATE", help="Test from this day on.")
@options.country_option
@options.set_option
@options.method_set_option
@options.tuning_options
@options.start_options
@options.ratios_option
@click.option("--split", type=click.Choice(["rotation", "labels", "iid"]), help="Of images.")
@click.option("--groups", type=int, help="How many true groups the split makes. Default: 4.")
@click.option(
    "--difference", type=float, help="How unlike the groups are, from 0 to 1. Default: 1."
)
@click.option(
    "--drift-every", type=int, metavar="N", help="Some devices change group every N rounds."
)
@click.option(
    "--compare",
    metavar="METHODS",
    help='The methods to show beside it, with commas, or "none". Default: the task\'s.',
)
@options.protection_options
@options.compress_option
@options.fleet_only_option("on if --method or --compare names a method")
@options.ray_option
@click.option("--one-process", is_flag=True, help="Train a large fleet here too, to debug a task.")
@click.option(
    "--show-individuals", is_flag=True, help="Draw single residents too, and mark the page private."
)
@json_option
@options.reading_options
def simulate(
    task: str,
    data: Path,
    out: Path,
    method: str | None,
    devices: int | None,
    rounds: int | None,
    seed: int,
    seeds: int,
    valid_from: datetime | None,
    test_from: datetime | None,
    country: str | None,
    assignments: tuple[str, ...],
    method_assignments: tuple[str, ...],
    ratios: list[float],
    compare: str | None,
    compress: bool | None,
    fleet_only: bool | None,
    ray: str | None,
    one_process: bool,
    show_individuals: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Run a night without a broker, test it, and write a report."""
    settings = options.settings_from(
        assignments,
        country=country,
        timezone=reading["timezone"],
        held_out_from=valid_from and valid_from.date(),
    )
    dealing = {name: reading.pop(name) for name in ("split", "groups", "difference", "drift_every")}
    experiment = Experiment(
        task,
        method,
        settings,
        rounds=rounds,
        seed=seed,
        seeds=seeds,
        devices=devices,
        method_settings=options.settings_from(method_assignments),
        tuning=options.take_tuning(reading),
        start_from=reading.pop("start_from"),
        start_without=reading.pop("start_without"),
        ratios=ratios,
        dealing=options.given(dealing),
        protection=options.take_protection(reading),
        compress=compress is not False,
        fleet_only=is_fleet_only(fleet_only, method, compare),
        one_process=one_process,
    )
    experiment.shows_individuals = show_individuals
    rivals = experiment.rivals(compare)
    prepare_folder(out)
    with counting_lines():
        experiment.read(data, options.read_options(reading), test_from and test_from.date())

    with connected_to(ray, one_process):
        chosen, *beside = experiment.simulate_beside(rivals, note)
    results = write_results(out, experiment, chosen, beside)
    show(results.report, "\n".join(results.summary), as_json)
    if not as_json:
        say(f"Report: {out / 'report.html'}")
