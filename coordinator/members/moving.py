"""Changes the coordinator's name or ports in two steps: devices are told, and then it moves.

They need only learn the new HTTP address. There they ask for the broker's, once they lose it.
"""

import shlex
from contextlib import suppress

from pydantic import ValidationError

from coordinator.home import audit
from coordinator.home.folder import SETTINGS_FILE, Home
from coordinator.home.settings import Move, Settings
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.addresses import HostPort

MAX_NAMES = 10


class AddressWatch:
    """What a running coordinator tells its devices, which follows `coordinator.json`."""

    def __init__(self, home: Home) -> None:
        self._file, self._changed_ns = home.folder / SETTINGS_FILE, 0
        self._running_at = home.settings.http
        self._addresses = home.settings.addresses

    def current(self) -> tuple[HostPort, ...]:
        """Where it is, and where it will be if that differs."""
        with suppress(OSError, ValidationError):  # someone is editing the file
            if (changed_ns := self._file.stat().st_mtime_ns) != self._changed_ns:
                self._changed_ns = changed_ns
                goal = Settings.model_validate_json(self._file.read_bytes()).addresses[-1]
                self._addresses = tuple(dict.fromkeys((self._running_at, goal)))
        return self._addresses


def announce(home: Home, move: Move | None) -> Home:
    """Without a move, the one that was announced is called off."""
    changed = home.change_settings(home.settings.with_(move=move))
    audit.record(home.folder, "announced a move", str(move.http) if move else "called off")
    return changed


def uninformed(home: Home) -> list[str]:
    """The devices that would not find the coordinator, if it moved now."""
    goal = home.settings.addresses[-1]
    return sorted(
        device.name
        for device in home.store().devices()
        if device.hello is None or goal not in device.hello.addresses
    )


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMES:,} more" * (len(names) > MAX_NAMES)
    return ", ".join(names[:MAX_NAMES]) + more


def finish(home: Home, *, anyway: bool) -> Home:
    if (move := home.settings.move) is None:
        raise Refusal(
            "No move has been announced, and nothing changed. First give the new --host, "
            "--http-port or --mqtt-port."
        )
    if not anyway and (left := uninformed(home)):
        raise Refusal(
            f"{some_of(left)} would be left behind, so nothing changed. An agent learns of the "
            "move within a minute of being connected to the running coordinator, unless it needs "
            "an upgrade. Wait for that, or add --anyway and then run on each of them:\n"
            f"  {command_for_stragglers(move)}"
        )
    settings = home.settings.with_(http=move.http, mqtt=move.mqtt, listen=move.listen, move=None)
    moved = home.change_settings(settings)
    audit.record(home.folder, "moved the coordinator", str(move.http))
    return moved


def command_for_stragglers(move: Move) -> str:
    return f"nightfleet agent move {shlex.quote(str(move.http))}"
