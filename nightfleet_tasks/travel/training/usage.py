"""How a night of the travel task uses its model. An example is a resident's day out.

The factors are fitted to measurements, and benchmarks/pruning.py holds them against real agents.
"""

import math

from pydantic import Field

from nightfleet_core.footprint import Usage, offered
from nightfleet_core.terms import MAX_EXAMPLES
from nightfleet_core.values import Json, Value
from nightfleet_tasks.travel.settings import TravelSettings
from nightfleet_tasks.travel.training.dataset import HOME_SHARE, MAX_DAYS_OUT, batch_size
from nightfleet_tasks.travel.training.diary import LOOKBACK

_TYPICAL_DAYS_OUT = 20_000


class Extent(Value):
    """What a device's offer says of the size of its records."""

    days: int = Field(ge=1, le=MAX_EXAMPLES)  # that the night trains on or holds out
    events: int = Field(ge=1, le=MAX_EXAMPLES)  # that it loads


def usage(settings: TravelSettings, days_out: int | None, details: Json) -> Usage:
    days_out = days_out or _TYPICAL_DAYS_OUT
    extent = offered(Extent, details, Extent(days=365, events=min(3 * days_out, MAX_EXAMPLES)))
    examples = min(days_out, MAX_DAYS_OUT) * (1 + HOME_SHARE)
    held_out = examples * min(settings.held_out_days / extent.days, 1 / 4)
    batch = batch_size(round(examples - held_out))
    steps = math.ceil((examples - held_out) / batch)
    # Each day's features read the events of the days before it.
    events_read = extent.events * min(LOOKBACK, extent.days / 2)
    return Usage(
        basis=f"{days_out:,} days out",
        examples=round(examples),
        steps=steps,
        batch=batch,
        held_out=held_out,
        scoring_batch=256,
        record_bytes=450 * examples + 100 * extent.events,
        preparing_work=1e10 + 1e8 * extent.days + 2e5 * extent.events + 3e3 * events_read,
        batch_work=1e7 + 1e5 * batch,
    )
