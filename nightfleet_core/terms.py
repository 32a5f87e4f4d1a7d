"""What devices and the coordinator settle before a night's first round."""

from datetime import date

from pydantic import Field

from nightfleet_core.privacy.floor import LEAST_CROWD
from nightfleet_core.values import Json, Value
from nightfleet_core.workdays import Calendar

MAX_EXAMPLES = 10**9
UNDATED = date(2000, 1, 1)  # the first and last day of records that have no dates


class Holdings(Value):
    """How much a device has ingested for one task. It travels, so it holds only totals.

    What travels is coarse, and a device with few residents sends no count and no date.
    """

    counts: dict[str, int]  # such as {"events": 120, "residents": 9}
    newest: date | None
    as_of: date | None = None  # the day up to which no newer record had come
    seems_dead: bool = False  # in place of the dates: no record for `DEAD_AFTER_WEEKS`


class Offer(Value):
    """What a device can bring to a night. It travels, so it holds no record and no one's name."""

    first: date
    last: date
    examples: int | None = Field(None, ge=1, le=MAX_EXAMPLES)  # as `Task.usage` counts them
    crowd: int = Field(LEAST_CROWD, ge=0, le=LEAST_CROWD)  # `Task.crowd`, counted no further
    details: Json = {}  # the task's own, such as the interval of a grid


class Agreement(Value):
    """What a task makes of all the offers."""

    details: Json = {}
    left_out: dict[str, str] = {}  # devices that cannot take part, each with the reason


class Terms(Value):
    """What all devices of a night agree on. It is kept with the night's release."""

    seed: int
    calendar: Calendar
    has_floors: bool = False  # whether every sum must meet `privacy.floor`
    details: Json = {}
