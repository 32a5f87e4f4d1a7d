"""What a device's owner decides, whatever the coordinator asks: settings.toml in its home."""

import ipaddress
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    StringConstraints,
    field_validator,
    model_validator,
)

from edge_agent.home.live_settings import HomeAssistant, Output, SiteBroker, Source
from edge_agent.home.route_settings import Routes
from edge_agent.home.section import Section, TaskName, Zone
from nightfleet_core.errors import Refusal
from nightfleet_core.privacy.budget import Budget
from nightfleet_core.protocol.messages import Brief
from nightfleet_core.toml_file import checked, read_toml
from nightfleet_core.values import Json

SETTINGS_FILE = "settings.toml"
SAVING_SECONDS = 10.0  # for which an editor may leave the file empty, or gone

_EMPTY = f"{SETTINGS_FILE} has just become empty, and may be being saved."
_TOKEN = re.compile("[!-~]{16,}")
_TIME = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_WINDOW = re.compile(rf"\s*{_TIME}\s*(?:-|\u2013|to)\s*{_TIME}\s*", re.ASCII)


def _sha256(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", digits := text.strip().lower()):
        raise ValueError("a hash has 64 hexadecimal digits")
    return digits


class Conditions(Section):
    """When the device trains."""

    window: str | None = Field(None, description='the hours of training, such as "22:00-06:00"')
    timezone: Zone | None = Field(None, description="of the window; else the system's")
    highest_temperature_c: float = Field(85, gt=0, le=150, description="of any sensor")
    least_free_disk_mb: float = Field(64, ge=0, description="on the disk of the home")
    least_free_memory_mb: float = Field(64, ge=0, description="before a night's training starts")
    train_on_battery: bool = Field(False, description="whether it trains while a battery drains")
    least_battery_percent: float = Field(30, ge=0, le=100, description="if it does")
    monthly_allowance_mb: float | None = Field(None, gt=0, description="sent and received")

    @field_validator("window")
    @classmethod
    def _is_a_span(cls, window: str) -> str:
        opens, closes = minutes_of(window)
        if opens == closes:
            raise ValueError("it opens when it closes; leave it out to allow every hour")
        return "-".join(f"{minute // 60:02}:{minute % 60:02}" for minute in (opens, closes))


def minutes_of(window: str) -> tuple[int, int]:
    """When it opens and when it closes, since midnight."""
    if not (match := _WINDOW.fullmatch(window)):
        raise ValueError('give two times of day, such as "22:00-06:00"')
    hour, minute, last_hour, last_minute = map(int, match.groups())
    return 60 * (hour % 24) + minute, 60 * last_hour + last_minute


class Records(Section):
    """How long records are kept, and which jobs may read them."""

    keep_days: int = Field(730, ge=1, le=36_500, description="the newest days that have records")
    readers: dict[TaskName, list[Annotated[str, StringConstraints(strip_whitespace=True)]]] = Field(
        {}, description="by task, the only jobs that may read its records"
    )


class Alarms(Section):
    """How readily the device raises alarms."""

    sensitivity: float = Field(
        1.0, ge=0, le=10, description="at 2, half the evidence raises one; 0 turns them off"
    )


class Graphs(Section):
    """Which compiled graphs may run on the device."""

    pinned: list[Annotated[str, AfterValidator(_sha256)]] | None = Field(
        None, description="the SHA-256 of the only graphs that may run"
    )


class Privacy(Section):
    """What the owner asks of every job."""

    secure_aggregation: bool = Field(False, description="whether a job must have it")
    epsilon: float | None = Field(
        None, ge=0.01, le=100, description="the most that a job may spend"
    )
    delta: float = Field(1e-5, ge=1e-15, le=0.01, description="at which that epsilon holds")
    period_days: int = Field(365, ge=1, le=3660, description="the shortest period to spend it in")

    def unmet_by(self, brief: Brief) -> str | None:
        if self.secure_aggregation and not brief.is_secure:
            return "secure aggregation"
        if self.epsilon is None:
            return None
        given, most = brief.privacy, Budget(epsilon=self.epsilon, delta=self.delta).rho
        if given is None or given.rho > most or given.period_days < self.period_days:
            return f"an epsilon of at most {self.epsilon:g} over {self.period_days} days or more"
        return None


class Api(Section):
    """Where the local HTTP API listens, and who may ask it."""

    listen: str = Field("127.0.0.1", description="an address of this device, or 0.0.0.0 for all")
    port: int | None = Field(None, ge=0, le=65535, description="else 8472, or any free one")
    token: SecretStr | None = Field(
        None, strict=False, description="that all must bear; else only root and the owner may ask"
    )

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if self.token is not None and not _TOKEN.fullmatch(self.token.get_secret_value()):
            raise ValueError("a token has 16 or more ASCII characters, and no space")
        if not ipaddress.ip_address(self.listen).is_loopback and self.token is None:
            raise ValueError("answers name households, so listening beyond loopback needs a token")
        return self


class Settings(Section):
    """All of settings.toml."""

    conditions: Conditions = Field(default_factory=Conditions)
    records: Records = Field(default_factory=Records)
    alarms: Alarms = Field(default_factory=Alarms)
    graphs: Graphs = Field(default_factory=Graphs)
    privacy: Privacy = Field(default_factory=Privacy)
    api: Api = Field(default_factory=Api)
    site_broker: SiteBroker | None = None
    sources: list[Source] = Field([], max_length=64)
    outputs: list[Output] = Field([], max_length=64)
    home_assistant: HomeAssistant = Field(default_factory=HomeAssistant)
    routes: Routes | None = None

    @field_validator("sources", "outputs", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: object) -> object:
        """[sources] is an easy slip for [[sources]], and can mean nothing else."""
        return [given] if isinstance(given, dict) else given

    @field_validator("outputs")
    @classmethod
    def _no_file_has_both(cls, outputs: list[Output]) -> list[Output]:
        kinds = {(each.file, each.tells_events) for each in outputs if each.file}
        if len(kinds) > len(dict(kinds)):
            raise ValueError("a file holds either the newest answer or a line for each event")
        return outputs

    @field_validator("outputs")
    @classmethod
    def _no_address_has_two_tokens(cls, outputs: list[Output]) -> list[Output]:
        tokens = {(each.url, each.token) for each in outputs if each.url}
        if len(tokens) > len(dict(tokens)):
            raise ValueError("outputs with the same url share its queue; give them the same token")
        return outputs


class _Version(NamedTuple):
    """Tells one state of the file from another."""

    inode: int
    changed_ns: int
    size: int


class SettingsFile:
    """The settings in force, which follow the file.

    While the file is wrong, `problem` says why, and each wrong section stays as it last was.
    """

    def __init__(self, home: Path) -> None:
        self.path = home / SETTINGS_FILE
        self.current = Settings()
        self.problem = ""
        self._seen: _Version | None = None
        self._blank_since: float | None = None
        self.refresh()

    def refresh(self) -> bool:
        """Read the file again if it has changed, and say whether it has."""
        seen = self._version()
        if self._may_be_saving(seen) or (seen == self._seen and self.problem != _EMPTY):
            return False
        fields: Json = {}
        try:
            fields = read_toml(self.path) if seen else {}
            if not fields and self._version() != seen:  # it was emptied just now
                return False
            self.current, self.problem = checked(Settings, fields, self.path), ""
        except OSError as error:
            self.problem = f"Cannot read {self.path}: {error.strerror}."
        except Refusal as refusal:
            self.problem = str(refusal)
            self._take_sound_sections(fields)
        self._seen, self._blank_since = seen, None
        return True

    def _version(self) -> _Version | None:
        with suppress(OSError):
            found = self.path.stat()
            return _Version(found.st_ino, found.st_ctime_ns, found.st_size)
        return None

    def _may_be_saving(self, seen: _Version | None) -> bool:
        """To follow a file without settings would delete the queues of all that it named."""
        if (seen and seen.size) or (seen == self._seen and self.problem != _EMPTY):
            self._blank_since = None
            return False
        if self._blank_since is None:
            if seen and self._seen is None:  # no earlier settings can stay in force
                if abs(time.time() - seen.changed_ns / 1e9) >= SAVING_SECONDS:
                    return False
                self.problem = _EMPTY
            self._blank_since = time.monotonic()
        return time.monotonic() < self._blank_since + SAVING_SECONDS

    def _take_sound_sections(self, fields: Json) -> None:
        """So that a slip in one section does not move the local API at the next start."""
        for name, section in fields.items():
            with suppress(Refusal):
                sound = getattr(checked(Settings, {name: section}, self.path), name)
                self.current = self.current.with_(**{name: sound})
