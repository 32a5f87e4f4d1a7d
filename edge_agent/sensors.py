"""What Linux says of this machine. Each reading is None where it has no such sensor."""

from pathlib import Path

from firmware_profiles.containers import ROOT

_PLAUSIBLE_C = (-40, 150)  # an unwired sensor reads far outside


def temperature_c(root: Path = ROOT) -> float | None:
    readings = (_text(path) for path in root.glob("sys/class/thermal/thermal_zone*/temp"))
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


def _megabytes(file: Path, field: str) -> float | None:
    words = _text(file).partition(f"{field}:")[2].split()
    return int(words[0]) / 1024 if words else None


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""
