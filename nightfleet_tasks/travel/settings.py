"""What an operator may set for a travel job."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal

from pydantic import Field, field_validator

from nightfleet_core.task import TaskSettings

MAX_SLOTS = 24
_DAY = 24 * 60


class TravelSettings(TaskSettings):
    """What an operator may set for the travel task."""

    slot_edges: tuple[str, ...] = Field(
        ("00:00", "04:00", "08:00", "12:00", "16:00", "20:00"),
        description="when each slot starts, as 0,6,9 or 06:00,09:30; midnight is always an edge",
    )
    history_days: int = Field(14, ge=1, le=56, description="how many days the LSTM reads")
    size: float = Field(
        1.0, ge=0.25, le=16, description="multiplies the model's 16 LSTM units and 64 dense units"
    )
    plain: bool = Field(
        False, description="predict the slot from the LSTM and the profile alone, without habit"
    )
    direction: Literal["out", "in", "both"] = Field(
        "out", description="which events are trips; one that names no direction always is"
    )
    training_days: int = Field(
        365, ge=7, le=1096, description="how many days before the held-out ones a night trains on"
    )
    held_out_days: int = Field(
        7,
        ge=1,
        le=92,
        description="how many of the newest days are held out; at most a quarter of all days",
    )
    reminder_chance: float = Field(
        0.3,
        gt=0,
        le=1,
        description="remind those at least this likely to first go out in their predicted slot",
    )

    @field_validator("slot_edges", mode="before")
    @classmethod
    def _read_edges(cls, given: object) -> tuple[str, ...]:
        parts = given if isinstance(given, list | tuple) else str(given).strip("[] ").split(",")
        minutes = [_minutes(str(part).strip(" \"'")) for part in parts[: MAX_SLOTS + 2]]
        for earlier, later in pairwise(minutes):
            if later <= earlier:
                raise ValueError(f"edges must rise, but {clock(later)} follows {clock(earlier)}")
        starts = sorted({0, *minutes} - {_DAY})
        if not 2 <= len(starts) <= MAX_SLOTS or len(parts) > len(minutes):
            raise ValueError(f"give edges that make 2 to {MAX_SLOTS} slots, such as 0,6,9,12,18")
        return tuple(clock(start) for start in starts)

    @property
    def units(self) -> tuple[int, int]:
        """Of the LSTM, and of the dense layer."""
        return round(self.size * 16), round(self.size * 64)

    @property
    def slots(self) -> int:
        return len(self.slot_edges)

    @property
    def edge_minutes(self) -> list[int]:
        """The start of each slot, then the end of the day."""
        return [*map(_minutes, self.slot_edges), _DAY]

    @property
    def slot_times(self) -> list[str]:
        return [span(start, end) for start, end in pairwise(self.edge_minutes)]


@lru_cache(256)
def _minutes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,2})(?::([0-5][0-9]))?", text)
    if match and (minutes := int(match[1]) * 60 + int(match[2] or 0)) <= _DAY:
        return minutes
    raise ValueError(f'"{text[:20]}" is no time of day; write edges as 0,6,9 or 06:00,09:30')


def clock(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}"


def span(start: int, end: int) -> str:
    return f"{clock(start)}-{clock(end)}"
