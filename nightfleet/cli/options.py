"""Options that several commands share."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel, ValidationError

from nightfleet.cli.light_options import Command, stacked
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.logs import FORMAT_VARIABLE
from nightfleet_core.methods.optimiser import OPTIMISERS, Recipe
from nightfleet_core.methods.tuning import Tuning
from nightfleet_core.models.pruning import MAX_RATIO
from nightfleet_core.privacy.budget import Budget
from nightfleet_core.tables.options import ReadOptions, read_mapping
from nightfleet_core.values import Json
from nightfleet_core.workdays import check_timezone

country_option = click.option(
    "--country",
    metavar="CODE",
    help="Whose holidays count, such as CN or GB-ENG. Else only weekends do.",
)
method_option = click.option("--method", help="How devices learn together. Default: the task's.")
rounds_option = click.option("--rounds", type=int, help="Rounds in a night. Default: the task's.")
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True
)
compress_option = click.option(
    "--compress/--no-compress",
    default=None,
    help="Send weights as rounded changes, in a fraction of the bytes. Default: compress.",
)
ray_option = click.option(
    "--ray",
    metavar="ADDRESS",
    help='Run the devices on this Ray cluster: HOST:PORT, "auto", or "local" to start one.',
)
set_option = click.option(
    "--set", "assignments", metavar="NAME=VALUE", multiple=True, help="A setting of the task."
)
method_set_option = click.option(
    "--method-set",
    "method_assignments",
    metavar="NAME=VALUE",
    multiple=True,
    help="A setting of the method.",
)


def fleet_only_option(default: str) -> Callable[[Command], Command]:
    return click.option(
        "--fleet-only/--no-fleet-only",
        default=None,
        help="Devices serve the fleet's model even where their own or the simple rule is better, "
        f"and train none alone. Default: {default}.",
    )


def _choose_log_format(ctx: click.Context, option: click.Parameter, name: str) -> None:
    os.environ[FORMAT_VARIABLE] = name


log_format_option = click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    envvar=FORMAT_VARIABLE,
    expose_value=False,
    callback=_choose_log_format,
    help="Of the log on standard error.",
)


def _ratios(ctx: click.Context, option: click.Parameter, text: str) -> list[float]:
    try:
        ratios = [float(part) for part in text.split(",")]
    except ValueError as error:
        raise click.BadParameter("give numbers with commas between, such as 0,0.5.") from error
    if not all(0 <= ratio <= MAX_RATIO for ratio in ratios):
        raise click.BadParameter(f"a ratio lies between 0 and {MAX_RATIO}.")
    return ratios


ratios_option = click.option(
    "--ratios",
    default="0",
    metavar="0,0.25,0.5",
    callback=_ratios,
    help="Shares of units to prune, dealt evenly among the devices. Default: 0.",
)


_BUDGET = {name: field.default for name, field in Budget.model_fields.items()}

# The command hands these five to `take_protection`.
protection_options = stacked(
    click.option(
        "--aggregation",
        type=click.Choice(["secure", "mean", "clipped", "trimmed", "median"]),
        help="All but secure show the coordinator single updates, and the last three "
        "withstand wrong ones. Default: secure.",
    ),
    click.option("--epsilon", type=float, help="Train under differential privacy, on this budget."),
    click.option("--delta", type=float, help=f"Of the budget. Default: {_BUDGET['delta']:g}."),
    click.option(
        "--period-days", type=int, help=f"Of the budget. Default: {_BUDGET['period_days']}."
    ),
    click.option(
        "--private-nights",
        type=int,
        help=f"That may train in a period. Default: {_BUDGET['nights']}.",
    ),
)


def take_protection(options: Json, current: Budget | None = None) -> Json:
    """Remove them from `options`, and return the fields of a job that they set."""
    budget = given(
        {name: options.pop(name) for name in ("epsilon", "delta", "period_days")}
        | {"nights": options.pop("private_nights")}
    )
    if budget and "epsilon" not in budget and current is None:
        raise Refusal("A privacy budget needs --epsilon too.")
    privacy = (current.model_dump() if current else {}) | budget
    return given({"aggregation": options.pop("aggregation"), "privacy": privacy or None})


# The command hands these four to `take_tuning`.
tuning_options = stacked(
    click.option(
        "--optimiser",
        "--optimizer",
        type=click.Choice(list(OPTIMISERS), case_sensitive=False),
        help="With which devices train. Default: the task's, adamw.",
    ),
    click.option("--rate", type=float, help="The highest learning rate. Default: the task's."),
    click.option(
        "--weight-decay", type=float, help="Default: the task's, or 0 with another optimiser."
    ),
    click.option("--momentum", type=float, help=f"Of sgd. Default: {Recipe.momentum}."),
)


def take_tuning(options: Json) -> Json:
    """Remove them from `options`, and return a job's `tuning`."""
    return given({name: options.pop(name) for name in Tuning.model_fields})


start_options = stacked(
    click.option(
        "--start-from",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="A safetensors checkpoint with the names of the module's state_dict.",
    ),
    click.option(
        "--start-without",
        metavar="PART",
        multiple=True,
        help="A part of the module, such as its head, that does not take the checkpoint's weights.",
    ),
)


def options_of(model: type[BaseModel]) -> Callable[[Command], Command]:
    """An option for each field, so that a new field needs no work here."""

    def decorate(command: Command) -> Command:
        for name, field in reversed(model.model_fields.items()):
            kinds = [field.annotation, *get_args(field.annotation)]
            choices = [
                each for kind in kinds if get_origin(kind) is Literal for each in get_args(kind)
            ]
            command = click.option(
                f"--{name.replace('_', '-')}",
                is_flag=True if field.annotation is bool else None,
                multiple=get_origin(field.annotation) is tuple,
                type=click.Choice(choices) if choices else None,
                help=_sentence(field.description or ""),
            )(command)
        return command

    return decorate


def _load_mapping(ctx: click.Context, option: click.Parameter, path: Path | None) -> None:
    if path is not None:
        saved = read_mapping(path).model_dump(exclude_defaults=True)
        ctx.default_map = dict(ctx.default_map or {}) | saved


def reading_options(command: Command) -> Command:
    return click.option(
        "--mapping",
        type=click.Path(dir_okay=False, path_type=Path),
        is_eager=True,
        expose_value=False,
        callback=_load_mapping,
        help="A file of the options below, from `inspect --save-mapping`.",
    )(options_of(ReadOptions)(command))


def given(options: Mapping[str, Any]) -> Json:
    """The options that the user typed."""
    return {
        name: value
        for name, value in options.items()
        if value is not False and value not in (None, ())
    }


def read_options(options: Mapping[str, Any]) -> ReadOptions:
    try:
        chosen = ReadOptions.model_validate(given(options))
    except ValidationError as error:
        raise Refusal(f"An option is wrong. {explain(error)}") from error
    if chosen.timezone is not None:
        check_timezone(chosen.timezone)
    return chosen


def settings_from(assignments: Iterable[str], **options: object) -> Json:
    settings = given(options)
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise Refusal(f'A setting is NAME=VALUE, and "{assignment}" has no "=".')
        settings[name.strip().replace("-", "_")] = value.strip()
    return settings


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}." if text else ""
