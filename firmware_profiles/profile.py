"""A device's budgets, from a TOML file: one of those shipped, or the operator's own."""

from pathlib import Path

from pydantic import ConfigDict, Field

from nightfleet_core import toml_file
from nightfleet_core.errors import Refusal
from nightfleet_core.models.pruning import MAX_RATIO
from nightfleet_core.toml_file import checked, read_toml
from nightfleet_core.values import Value

DEFAULT_PROFILE = "generic"
MAX_CORES = 1024
MB = 2**20

_SHIPPED = Path(__file__).parent / "shipped"


class Profile(Value):
    """What a kind of device can afford: its memory, speed, link and time."""

    # Strict, so that `true` or "4" is not taken for a number.
    model_config = ConfigDict(strict=True)

    name: str = Field(min_length=1, max_length=64)
    description: str = Field("", max_length=200)
    memory_mb: int = Field(gt=0, le=2**30, description="memory that the agent may use")
    cores: int = Field(gt=0, le=MAX_CORES, description="cores that training may use")
    gflops: float = Field(ge=0.001, description="float32 compute rate of one core")
    uplink_kbps: float = Field(ge=1, description="uplink, in kilobits a second")
    allowance_mb: float | None = Field(
        None, gt=0, description="data that a night may send and receive on a metered link"
    )
    round_trip_ms: float = Field(ge=0, le=600_000, description="round trip to the broker")
    window_minutes: int = Field(gt=0, le=1440, description="how long a night may last")
    latency_ms: float = Field(gt=0, description="how long a prediction may take by day")
    least_ratio: float = Field(0.0, ge=0, le=MAX_RATIO, description="prune at least this share")
    estimates: list[str] = Field([], max_length=16)  # the figures that nobody has measured


def shipped_profiles() -> list[Profile]:
    return [_read(path) for path in sorted(_SHIPPED.glob("*.toml"))]


def find_profile(name_or_file: str) -> Profile:
    shipped = {profile.name: profile for profile in shipped_profiles()}
    if name_or_file in shipped:
        return shipped[name_or_file]
    if Path(name_or_file).is_file():
        return _read(Path(name_or_file))
    raise Refusal(
        f'"{name_or_file}" is neither a profile nor a file. '
        f"Give the path of a TOML file, or one of: {', '.join(shipped)}."
    )


def as_toml(profile: Profile) -> str:
    """Without its name, which the file's name then gives."""
    return toml_file.as_toml(profile.model_dump(exclude={"name"}, exclude_none=True))


def _read(path: Path) -> Profile:
    try:
        return checked(Profile, {"name": path.stem, **read_toml(path)}, path)
    except Refusal as refusal:
        example = f"`nightfleet profile show {DEFAULT_PROFILE} --toml` prints one to start from."
        raise Refusal(f"The profile {refusal} {example}") from refusal
