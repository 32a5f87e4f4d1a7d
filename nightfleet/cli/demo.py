"""`nightfleet demo`"""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from nightfleet.cli import options
from nightfleet.cli.output import say
from nightfleet_core.errors import Refusal

_OF_THE_CITY = ("task", "out", "seed", "rounds", "broker", "keep_running")


@click.command()
@click.argument("task", default="travel")
@click.option("--data", type=click.Path(path_type=Path), help="Default: synthetic records.")
@click.option(
    "--out", type=click.Path(path_type=Path), default="nightfleet-demo", show_default=True
)
@options.method_option
@options.seed_option
@options.country_option
@options.rounds_option
@options.set_option
@options.method_set_option
@options.tuning_options
@options.start_options
@click.option("--devices", type=click.IntRange(1), help="How many agents share the records.")
@click.option(
    "--broker",
    type=click.Choice(["auto", "mosquitto", "embedded"]),
    default="auto",
    envvar="NIGHTFLEET_BROKER",
    help="Default: Mosquitto if it is installed.",
)
@click.option(
    "--keep-running",
    is_flag=True,
    help="Leave the fleet running until Ctrl-C. For traffic, play a day into it.",
)
@options.reading_options
def demo(
    task: str,
    data: Path | None,
    out: Path,
    method: str | None,
    seed: int,
    country: str | None,
    rounds: int | None,
    assignments: tuple[str, ...],
    method_assignments: tuple[str, ...],
    devices: int | None,
    broker: str,
    keep_running: bool,
    **reading: Any,
) -> None:
    """Run a night on this machine, with real processes and a real broker.

    With `city` as the task, synthetic communities and traffic nodes run in one fleet, and a
    resident gets a route.
    """
    if task == "city":
        from nightfleet.demo_city.run import run_city

        _refuse_other_options()
        run_city(out, say, seed=seed, rounds=rounds, broker=broker, keep_running=keep_running)
        return

    from nightfleet.demo import run_demo
    from nightfleet.experiment import Experiment, study_of

    settings = options.settings_from(assignments, country=country, timezone=reading["timezone"])
    study = study_of(task)
    devices = devices or study.demo_devices
    experiment = Experiment(
        task,
        method,
        settings,
        rounds=rounds,
        seed=seed,
        devices=devices,
        method_settings=options.settings_from(method_assignments),
        tuning=options.take_tuning(reading),
        start_from=reading.pop("start_from"),
        start_without=reading.pop("start_without"),
        dealing=study.demo_dealing,
        compress=True,
    )
    if data is not None:
        experiment.read(data, options.read_options(reading))
    run_demo(
        experiment, out, say, synthesise=data is None, broker=broker, keep_running=keep_running
    )


def _refuse_other_options() -> None:
    context = click.get_current_context()
    for option in context.command.params:
        is_typed = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if is_typed and option.name not in _OF_THE_CITY:
            raise Refusal(
                f"The city has its own synthetic records and two jobs, so it takes no "
                f"{option.opts[0]}. Leave it out, or run the demo of one task."
            )
