"""Keeps an eye on the device, so that its operator hears of trouble before a night fails."""

import time

from edge_agent.health.conditions import Readings, hindrance
from edge_agent.home.folder import Home
from edge_agent.home.settings import SETTINGS_FILE
from edge_agent.records.safekeeping import NOT_ASKED_YET
from edge_agent.records.standing import Standing
from edge_agent.uplink.meter import Meter
from firmware_profiles.containers import memory_limit
from firmware_profiles.profile import MB
from nightfleet_core.protocol.messages import Order
from nightfleet_core.storage.faults import free_bytes

CLOCK_TOLERANCE_SECONDS = 240
SPARE_DISK_MB = 16

_STORE_REPLACED = (
    "Its database was damaged, and is set aside as damaged-agent.db. Its records are whole, and it "
    "fetches its releases again. Check its disk, and then delete that file."
)


class Watch:
    """Looks at the device's settings, disk, clock and records for what hinders a night."""

    def __init__(self, home: Home) -> None:
        self.meter = Meter(home.folder / "data-used.txt")
        self.settings = home.settings()
        self._home, self._is_disk_low = home, False
        self.records = Standing.of(home)

    def look_at_records(self) -> None:
        self.records = Standing.of(self._home)

    def hindrance(self, order: Order, clock: float) -> str | None:
        """`clock` is the coordinator's, so that a device's wrong one cannot shut its window."""
        self.settings.refresh()
        now = Readings.take(self._home.folder, clock, self.meter.this_month_mb(clock))
        return hindrance(order, self.settings.current.conditions, now)

    def notices(self, clock: float) -> dict[str, str]:
        """Their words hold no changing figure, since each change is sent and stored."""
        self.settings.refresh()
        self.meter.this_month_mb(clock)
        found = dict(self.records.faults)
        least = self.settings.current.conditions.least_free_disk_mb
        if self.settings.problem:
            found["settings"] = (
                f"Its {SETTINGS_FILE} is wrong, so it trains in no night until that is mended."
            )
        # An import takes room for a moment, and must not make the notice come and go.
        margin = min(SPARE_DISK_MB, least) if self._is_disk_low else 0
        self._is_disk_low = free_bytes(self._home.folder) < (least + margin) * MB
        if self._is_disk_low:
            found["disk"] = (
                f"Its disk has under {least:,.0f} MB free, so it serves but does not train."
            )
        if (self._home.folder / "damaged-agent.db").exists():
            found["database"] = _STORE_REPLACED
        if self.records.crowds and self._home.restore_mark.exists():
            found["restored"] = NOT_ASKED_YET
        if abs(ahead := time.time() - clock) > CLOCK_TOLERANCE_SECONDS:
            found["clock"] = (
                f"Its clock is {'ahead of' if ahead > 0 else 'behind'} the coordinator's. Nights "
                "go on, but new records may get wrong times. Set it, with NTP if you can."
            )
        limit, claimed = memory_limit(), self._home.identity.profile.memory_mb
        if limit is not None and limit < claimed * MB:
            found["memory"] = (
                f"It runs under a memory limit of {limit / MB:.0f} MB, and its profile claims "
                f"{claimed}. Make them agree, or training may be killed."
            )
        return found
