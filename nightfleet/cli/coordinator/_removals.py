"""What the commands say of removals, and of those whom a restore has switched off."""

import shlex
from pathlib import Path

from coordinator.home.folder import Home
from coordinator.members.carrying import wait_for_carriers
from coordinator.members.confirmation import Unconfirmed
from nightfleet.cli.output import note


def hand_out(home: Home) -> None:
    """Wait until devices carry a removal that was just made, and say so if too few do."""
    carriers, devices = wait_for_carriers(home)
    if not carriers or 2 * carriers < devices:
        note(
            f"So far {carriers} of {devices} devices carry this removal, so a restore might not "
            "learn of it. Make a new backup: nightfleet coordinator backup FILE"
        )


def waiting_in_words(waiting: Unconfirmed, home: Path, most: int = 20) -> str:
    if not waiting:
        return ""
    lines = ["These are off, as they may have been removed after the backup:"]
    lines.append(waiting.in_words(most))
    if waiting.devices:
        lines.append("A device comes back by itself once most of the others have spoken for it.")
    lines.append("Remove any that should be gone, and then confirm the rest:")
    return "\n".join(
        [*lines, f"  nightfleet coordinator confirm --all --home {shlex.quote(str(home))}"]
    )
