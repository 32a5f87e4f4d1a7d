"""`nightfleet paper`"""

from dataclasses import replace
from pathlib import Path

import click

from nightfleet.cli.options import ray_option, set_option, settings_from
from nightfleet.cli.output import note, say
from nightfleet.paper.experiments import EXPERIMENTS, write_report
from nightfleet.paper.outcome_cache import FULL, QUICK, Lab
from nightfleet.paper.setups import METHODS
from nightfleet.results import prepare_folder
from nightfleet.simulation.cluster import connected_to
from nightfleet_core.plugins import make_task

_QUICK_NOTICE = "A quick run: few devices, images and rounds. Its figures are rough and low."


@click.command()
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    required=True,
    multiple=True,
    help="A set of images. Repeat it for more; the first serves every experiment.",
)
@click.option("--out", type=click.Path(path_type=Path), required=True, help="For the results.")
@click.option("--quick", is_flag=True, help="Small enough for minutes on two cores.")
@click.option(
    "--only", type=click.Choice(list(EXPERIMENTS)), multiple=True, help="Just these experiments."
)
@click.option(
    "--method", "methods", type=click.Choice(METHODS), multiple=True, help="Just these methods."
)
@click.option("--seeds", type=click.IntRange(1, 100), help="Default: 3, or 1 with --quick.")
@set_option
@ray_option
def paper(
    data: tuple[Path, ...],
    out: Path,
    quick: bool,
    only: tuple[str, ...],
    methods: tuple[str, ...],
    seeds: int | None,
    assignments: tuple[str, ...],
    ray: str | None,
) -> None:
    """Rerun the MSCFL paper's experiments, and draw them.

    Each finished night is kept under --out, so the same command goes on where it stopped.
    """
    effort = QUICK if quick else FULL
    settings = effort.settings | settings_from(assignments)
    make_task("vision", settings)  # which refuses a wrong one
    effort = replace(effort, seeds=seeds or effort.seeds, settings=settings)
    prepare_folder(out)
    lab = Lab(data, out / "runs", effort, list(dict.fromkeys(methods or METHODS)), note)
    chosen = list(dict.fromkeys(only or EXPERIMENTS))
    with connected_to(ray):
        write_report(lab, chosen, out / "report.html", _QUICK_NOTICE if quick else None)
    say(f"Report: {out / 'report.html'}")
