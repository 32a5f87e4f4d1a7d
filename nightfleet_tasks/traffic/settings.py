"""What an operator may set for the traffic task."""

from pydantic import Field

from nightfleet_core.task import TaskSettings


class TrafficSettings(TaskSettings):
    """What an operator may set for the traffic task."""

    steps_in: int = Field(4, ge=1, le=96, description="how many of the latest steps are read")
    steps_out: int = Field(4, ge=1, le=96, description="how many steps ahead are forecast")
    interval_minutes: int | None = Field(
        None, ge=1, le=1440, description="one length of step for all, instead of each station's own"
    )
    window_days: int | None = Field(
        None, ge=4, le=1100, description="how many days a night reads, instead of about 6,000 steps"
    )
    last_hour_only: bool = Field(
        False, description="read only the steps in and the time of day, as published models do"
    )
    round_steps: int = Field(20, ge=1, le=1000, description="how many batches a round trains on")
    size: float = Field(1.0, ge=0.25, le=16, description="multiplies the model's 64 units")

    @property
    def hidden(self) -> int:
        return round(self.size * 64)

    @property
    def keeps_own_steps(self) -> bool:
        """The last-hour model is told one time of day for each step, the same for all stations."""
        return self.interval_minutes is None and not self.last_hour_only
