"""Builds a backbone from timm's own code and a safetensors file. Nothing else of it is run."""

import importlib
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from pydantic import Field, PositiveFloat, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file

from nightfleet_core.errors import Refusal, explain
from nightfleet_core.values import Json
from nightfleet_tasks.vision.backbones.fetching import CONFIG, files_of, read_config
from nightfleet_tasks.vision.records.framing import Framing

MAX_INPUT_SIDE = 1024

# Arguments of `timm.create_model` that would have it read other files.
_READING = ("pretrained", "checkpoint", "cache")
_NEEDS_OPERATORS = "torchvision._meta_registrations"


class Described(Framing):
    """What `pretrained_cfg` says of a backbone's inputs."""

    input_size: tuple[int, int, int]
    mean: tuple[float, ...] = Field(min_length=1)
    std: tuple[PositiveFloat, ...] = Field(min_length=1)


@dataclass(frozen=True)
class Backbone:
    """A pretrained network without its classifier, and the inputs that it expects."""

    network: Any
    inputs: Described


def load(name: str) -> Backbone:
    timm, files = import_timm(), files_of(name)
    config = read_config(files.config)
    architecture, arguments = config["architecture"], dict(config.get("model_args") or {})
    if not architecture.isidentifier() or not timm.is_model(architecture):
        raise Refusal(
            f'the backbone {name} is a "{architecture}", which timm {timm.__version__} lacks. '
            "Upgrade timm, or choose another."
        )
    if reading := [each for each in arguments if each.startswith(_READING)]:
        raise Refusal(f'{files.config} sets "{reading[0]}", which reads other files. Remove it.')
    if "num_classes" in config:
        arguments["num_classes"] = config["num_classes"]
    usual = timm.get_pretrained_cfg(architecture)
    inputs = _inputs_of(name, config, usual.to_dict() if usual else {})
    try:
        # timm takes the channels from this, and a transformer's number of patches.
        sizes = {"input_size": inputs.input_size}
        network = timm.create_model(
            architecture, pretrained=False, pretrained_cfg_overlay=sizes, **arguments
        )
        network.load_state_dict(load_file(files.weights))
    except (SafetensorError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise Refusal(f"{files.weights} holds no weights of a {architecture}: {cause}") from error
    network.reset_classifier(0)
    return Backbone(network, inputs)


def _inputs_of(name: str, config: Json, usual: Json) -> Described:
    try:
        inputs = Described(**usual | (config.get("pretrained_cfg") or config))
    except ValidationError as error:
        raise Refusal(f"cannot use the {CONFIG} of {name}. {explain(error)}") from error
    channels, *sides = inputs.input_size
    if channels not in (1, 3) or not 0 < min(sides) <= max(sides) <= MAX_INPUT_SIDE:
        raise Refusal(
            f"the backbone {name} takes inputs of {inputs.input_size}. Choose one for 1 or 3 "
            f"channels, and at most {MAX_INPUT_SIDE:,} pixels a side."
        )
    if not {len(inputs.mean), len(inputs.std)} <= {1, channels}:
        raise Refusal(f'the {CONFIG} of {name} needs one "mean" and "std" for each channel.')
    return inputs


def import_timm() -> Any:
    """timm imports torchvision, whose default build does not import beside a CPU build of torch.

    Its compiled operators do not load there, and one module describes them all the same. They are
    for detection, so that module is then left out. A build that matches is imported as it is.
    """
    try:
        importlib.import_module("torchvision")
    except RuntimeError:
        for name in [each for each in sys.modules if each.partition(".")[0] == "torchvision"]:
            del sys.modules[name]
        sys.modules[_NEEDS_OPERATORS] = ModuleType(_NEEDS_OPERATORS)
    return importlib.import_module("timm")


if __name__ == "__main__":  # prints where the hub has the usual weights of an architecture
    print((import_timm().get_pretrained_cfg(sys.argv[1]).hf_hub_id or "").strip("/"))
