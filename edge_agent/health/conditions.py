"""Reads the machine's sensors from Linux, and says whether it is fit to carry out an order."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from edge_agent.home.settings import Conditions, minutes_of
from firmware_profiles.containers import ROOT
from firmware_profiles.profile import MB
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.faults import free_bytes

_PLAUSIBLE_C = (-40, 150)  # an unwired sensor reads far outside
_NO_SENSOR = "PMIC-Die"  # on a Jetson Nano, this zone always reads 100 °C


def temperature_c(root: Path = ROOT) -> float | None:
    zones = root.glob("sys/class/thermal/thermal_zone*")
    readings = (_text(zone / "temp") for zone in zones if _text(zone / "type") != _NO_SENSOR)
    degrees = (int(text) / 1000 for text in readings if text.removeprefix("-").isdecimal())
    return max((each for each in degrees if _PLAUSIBLE_C[0] < each < _PLAUSIBLE_C[1]), default=None)


def draining_battery_percent(root: Path = ROOT) -> float | None:
    for supply in root.glob("sys/class/power_supply/*"):
        # A mouse's battery has the scope "Device".
        if _text(supply / "status") == "Discharging" and _text(supply / "scope") != "Device":
            return float(text) if (text := _text(supply / "capacity")).isdecimal() else 0.0
    return None


def free_memory_mb(root: Path = ROOT) -> float | None:
    return _megabytes(root / "proc/meminfo", "MemAvailable")


def own_memory_mb(process: int) -> float | None:
    """Without its libraries, which the kernel can drop and read again."""
    return _megabytes(ROOT / f"proc/{process}/status", "RssAnon")


def share_of_memory_mb(process: int) -> float | None:
    """Likewise, with each page divided among the forks that share it. Linux tells it since 5.3."""
    return _megabytes(ROOT / f"proc/{process}/smaps_rollup", "Pss_Anon")


def _megabytes(file: Path, field: str) -> float | None:
    words = _text(file).partition(f"{field}:")[2].split()
    return int(words[0]) / 1024 if words else None


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


@dataclass(frozen=True)
class Readings:
    """The machine's disk, memory, heat, battery and used data at one moment."""

    moment: float
    free_disk_mb: float
    free_memory_mb: float | None = None
    temperature_c: float | None = None
    draining_battery_percent: float | None = None
    data_this_month_mb: float = 0.0

    @classmethod
    def take(cls, folder: Path, moment: float, data_this_month_mb: float) -> "Readings":
        return cls(
            moment,
            free_bytes(folder) / MB,
            free_memory_mb(),
            temperature_c(),
            draining_battery_percent(),
            data_this_month_mb,
        )


def hindrance(order: m.Order, limits: Conditions, now: Readings) -> str | None:
    """Heat passes, so it costs a round and not the night. Scoring is brief, and needs only disk."""
    if not isinstance(order, m.SumStep) and now.free_disk_mb < limits.least_free_disk_mb:
        least = limits.least_free_disk_mb
        return f"Its disk has {now.free_disk_mb:,.0f} MB free, and needs {least:,.0f}."
    if isinstance(order, m.Survey):
        return _short_of_memory(limits, now) or _against_training(limits, now)
    if isinstance(order, m.Train):
        return _too_hot(limits, now) or _against_training(limits, now)
    return None


def _short_of_memory(limits: Conditions, now: Readings) -> str | None:
    if now.free_memory_mb is None or now.free_memory_mb >= limits.least_free_memory_mb:
        return None
    least = limits.least_free_memory_mb
    return f"It has {now.free_memory_mb:.0f} MB of memory free, and needs {least:g}."


def _too_hot(limits: Conditions, now: Readings) -> str | None:
    if now.temperature_c is None or now.temperature_c <= limits.highest_temperature_c:
        return None
    return (
        f"It is at {now.temperature_c:.0f} °C, and trains up to {limits.highest_temperature_c:g}."
    )


def _against_training(limits: Conditions, now: Readings) -> str | None:
    if (charge := now.draining_battery_percent) is not None:
        if not limits.train_on_battery:
            return "It is on battery."
        if charge < limits.least_battery_percent:
            return f"Its battery is at {charge:.0f}%."
    allowance = limits.monthly_allowance_mb
    if allowance is not None and now.data_this_month_mb >= allowance:
        return f"It has used this month's {allowance:g} MB of data."
    if limits.window is not None:
        zone = ZoneInfo(limits.timezone) if limits.timezone else None
        clock, (opens, closes) = datetime.fromtimestamp(now.moment, zone), minutes_of(limits.window)
        if (60 * clock.hour + clock.minute - opens) % 1440 >= ((closes - opens) % 1440 or 1440):
            return f"It is {clock:%H:%M} there, outside its window of {limits.window}."
    return None
