"""The intervals that both sides of the protocol count on."""

from dataclasses import dataclass

IDLE_BEAT_SECONDS = 60.0
NIGHT_BEAT_SECONDS = 5.0
FORECAST_WAIT_SECONDS = 2.0  # for the peers' summaries, by day
STRETCH_PAST_DEVICES, MAX_STRETCH = 1000, 100


def stretch_for(devices: float) -> float:
    """How much rarer a large fleet's beats and repeats are, or they would crowd out its work."""
    return min(max(1.0, devices / STRETCH_PAST_DEVICES), MAX_STRETCH)


def weight_at(broker_rate: float) -> float:
    """For how many devices each counts, so that beats and answers take a fifth of the rate."""
    return max(1.0, 2 * 5 * STRETCH_PAST_DEVICES / (NIGHT_BEAT_SECONDS * broker_rate))


def beat_seconds(stretch: float, *, is_idle: bool) -> float:
    return max(NIGHT_BEAT_SECONDS * stretch, IDLE_BEAT_SECONDS if is_idle else 0)


@dataclass
class Reminder:
    """A timer that falls due again and again, each time after twice the wait, up to `longest`."""

    due_at: float
    wait: float
    longest: float

    def is_due(self, now: float) -> bool:
        if now < self.due_at:
            return False
        self.due_at = now + self.wait
        self.wait = min(2 * self.wait, self.longest)
        return True


@dataclass
class Allowance:
    """A rate limit: so many a second, and a burst of so many seconds' worth."""

    rate: float
    burst_seconds: float = 1.0
    _free_at: float = float("-inf")

    def take(self, now: float) -> bool:
        free_at = max(self._free_at, now - self.burst_seconds) + 1 / self.rate
        if free_at > now + 1e-9:
            return False
        self._free_at = free_at
        return True
