"""Finds a backbone's two files, in a folder or on the Hugging Face hub. It imports no torch."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import MAX_BLOB_BYTES
from nightfleet_core.values import Json

CONFIG, WEIGHTS = "config.json", "model.safetensors"
EXAMPLE = "resnet18.a1_in1k"

_MOST_BYTES = {CONFIG: 16 * 2**20, WEIGHTS: MAX_BLOB_BYTES}
_HUB_NAME = re.compile(r"(?:hf[-_]hub:)?((?:\w[\w.-]*/)?\w[\w.-]*)", re.ASCII)
_HUB_SECONDS = 20
_KIND = f"a model in timm's format, with {CONFIG} and {WEIGHTS}, such as {EXAMPLE}"


class Files(NamedTuple):
    """Where a backbone's description and its weights lie."""

    config: Path
    weights: Path


def full_name(backbone: str) -> str:
    """A folder's absolute path, or OWNER/NAME on the hub. It refuses what cannot be had."""
    _require_timm()
    if folder := _as_folder(backbone):
        name = str(folder)
    elif not (on_hub := _HUB_NAME.fullmatch(backbone)):
        raise Refusal(
            f"The backbone {backbone} is no folder, and no name on the hub. Give {_KIND}."
        )
    elif "." not in (short := on_hub[1].removeprefix("timm/")) and "/" not in short:
        name = _usual_weights_of(short)
    else:
        name = short if "/" in short else f"timm/{short}"
    files_of(name)
    return name


def files_of(backbone: str, **_: object) -> Files:
    """By its `full_name`. What was fetched once is used from then on, without the network."""
    _require_timm()
    find = _in_folder if Path(backbone).is_absolute() else _from_hub
    read_config(config := find(backbone, CONFIG))  # before the far larger file is fetched
    return Files(config, find(backbone, WEIGHTS))


def read_config(file: Path) -> Json:
    try:
        config = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise Refusal(f"Cannot read {file}: {error}. Give {_KIND}.") from error
    if not isinstance(config, dict) or not isinstance(config.get("architecture"), str):
        raise Refusal(f'{file} names no "architecture", so it is not timm\'s. Give {_KIND}.')
    return config


def _as_folder(backbone: str) -> Path | None:
    try:
        return folder.resolve() if (folder := Path(backbone).expanduser()).is_dir() else None
    except (OSError, RuntimeError):  # a name that is too long, or the home of an unknown user
        return None


def _in_folder(folder: str, name: str) -> Path:
    if not (file := Path(folder) / name).is_file():
        raise Refusal(f"There is no {file}, and pickled weights are never read. Give {_KIND}.")
    _check_size(folder, name, file.stat().st_size)
    return file


def _from_hub(backbone: str, name: str) -> Path:
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        if isinstance(cached := hub.try_to_load_from_cache(backbone, name), str):
            return Path(cached)
        about = hub.get_hf_file_metadata(hub.hf_hub_url(backbone, name), timeout=_HUB_SECONDS)
        _check_size(backbone, name, about.size or 0)
        return Path(hub.hf_hub_download(backbone, name))
    except Refusal:
        raise
    except Exception as error:  # each version of the library has its own client, and its errors
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise Refusal(
                f"The hub has no {name} for the backbone {backbone}, or needs a token for it in "
                f"HF_TOKEN; nor is there a folder of that name. Give {_KIND}."
            ) from error
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
        raise Refusal(
            f"Cannot fetch the backbone {backbone} from the hub: {cause}. Check the network and "
            f"the disk, or put its {CONFIG} and {WEIGHTS} in a folder and give that."
        ) from error


def _check_size(backbone: str, name: str, size: int) -> None:
    if size > _MOST_BYTES[name]:
        raise Refusal(
            f"{name} of the backbone {backbone} has {size / 2**20:,.0f} MiB, and the limit is "
            f"{_MOST_BYTES[name] // 2**20} MiB. Choose a smaller one."
        )


def _usual_weights_of(architecture: str) -> str:
    """timm knows them. It is asked in a child, so that this process need not hold torch."""
    command = [sys.executable, "-P", "-m", f"{__package__}.loading", architecture]
    if not (name := subprocess.run(command, capture_output=True, text=True).stdout.strip()):
        raise Refusal(
            f"The backbone {architecture} is no folder, and timm knows no weights of that name. "
            f"Give {_KIND}."
        )
    return name


def _require_timm() -> None:
    if find_spec("timm") is None:
        raise Refusal(
            "A backbone needs the extra `backbones` on this machine, though not on the devices. "
            'In the source folder, run: pip install -c requirements.lock ".[backbones]"'
        )
