"""The intervals that both sides of the protocol count on."""

from dataclasses import dataclass

IDLE_BEAT_SECONDS = 60.0
NIGHT_BEAT_SECONDS = 5.0
FORECAST_WAIT_SECONDS = 2.0  # for the peers' summaries, by day


@dataclass
class Reminder:
    """Falls due again and again, each time after twice the wait, up to `longest`."""

    due_at: float
    wait: float
    longest: float

    def is_due(self, now: float) -> bool:
        if now < self.due_at:
            return False
        self.due_at = now + self.wait
        self.wait = min(2 * self.wait, self.longest)
        return True
