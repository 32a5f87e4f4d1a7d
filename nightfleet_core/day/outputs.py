"""What a task gives a device's outputs besides answers: reminders, and sensors for a home hub."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from nightfleet_core.values import Json

Language = Literal["en", "zh"]


@dataclass(frozen=True)
class Departure:
    """A household's likely first trip of a day, and what to tell it beforehand."""

    village: str
    household: str
    time: datetime  # on the site's clock
    message: Json
    advised: datetime | None = None  # another time to leave, which the message suggests

    @property
    def earliest(self) -> datetime:
        """A reminder counts back from this, so that advice to leave earlier comes in time."""
        return min(self.time, self.advised or self.time)


@dataclass(frozen=True)
class Sensor:
    """One figure for a hub such as Home Assistant. It names no household."""

    key: tuple[str, ...]  # what it is of, the same from day to day
    name: str
    state: float | str | None  # None while it is unknown
    is_number: bool = False
    attributes: Json = field(default_factory=dict)
