"""Reads a TOML file as people save it, and takes no misspelt key for a missing one."""

import difflib
import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from nightfleet_core.errors import Refusal, dotted, explain
from nightfleet_core.values import Json

MAX_TOML_BYTES = 64 * 1024

Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: Path) -> Json:
    with path.open("rb") as file:
        data = file.read(MAX_TOML_BYTES + 1)
    if len(data) > MAX_TOML_BYTES:
        raise Refusal(f"{path} is larger than {MAX_TOML_BYTES} bytes.")
    try:
        # TOML is UTF-8, but Windows saves it with a byte order mark or as UTF-16, as it does JSON.
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        raise Refusal(f"{path} is not in UTF-8. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} is not valid TOML: {error}.") from error


def as_toml(fields: Json) -> str:
    """For flat fields, which TOML and JSON write alike."""
    return "\n".join(
        f"{key} = {json.dumps(each, ensure_ascii=False)}" for key, each in fields.items()
    )


def checked(model: type[Model], fields: Json, path: Path) -> Model:
    """The fields that were read from `path`, whose tables are the models nested in `model`."""
    if unknown := _unknown_key(model, fields):
        near = difflib.get_close_matches(unknown.lower(), _keys(model), n=1, cutoff=0.5)
        hint = f' Did you mean "{near[0]}"?' if near else ""
        raise Refusal(f'{path} has the unknown key "{unknown}".{hint}')
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise Refusal(f"{path} is wrong. {explain(error, _named).rstrip('.')}.") from error


def _named(place: Sequence[int | str]) -> str:
    """People count from 1, and know the first of [[outputs]] as Output 1."""
    match place:
        case [str(tables), int(index), *keys]:
            table = f"{tables.removesuffix('s').capitalize()} {index + 1}"
            key = dotted([each for each in keys if isinstance(each, str)])
            return f"{table}, {key}" if key else table
    return dotted(place)


def _unknown_key(model: type[BaseModel], fields: Json) -> str | None:
    for key, value in fields.items():
        if key not in model.model_fields:
            return key
        if inner := _model_in(model.model_fields[key].annotation):
            for table in value if isinstance(value, list) else [value]:
                if isinstance(table, dict) and (unknown := _unknown_key(inner, table)):
                    return f"{key}.{unknown}"
    return None


def _keys(model: type[BaseModel]) -> list[str]:
    keys = list(model.model_fields)
    for key, field in model.model_fields.items():
        if inner := _model_in(field.annotation):
            keys += [f"{key}.{each}" for each in _keys(inner)]
    return keys


def _model_in(annotation: object) -> type[BaseModel] | None:
    """The model of a table, of an optional one, or of an array of tables."""
    for kind in (annotation, *([] if get_origin(annotation) is dict else get_args(annotation))):
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return kind
    return None
