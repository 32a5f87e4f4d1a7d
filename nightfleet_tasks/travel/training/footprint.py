"""What a night of the travel task costs. An example is a resident's day out.

The factors are fitted to measurements, and benchmarks/pruning.py holds them against real agents.
"""

import math

from pydantic import Field

from nightfleet_core.footprint import Footprint, offered
from nightfleet_core.models.pruning import kept_units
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


def footprint(
    settings: TravelSettings, ratio: float, days_out: int | None, details: Json
) -> Footprint:
    days_out = days_out or _TYPICAL_DAYS_OUT
    extent = offered(Extent, details, Extent(days=365, events=min(3 * days_out, MAX_EXAMPLES)))
    examples = min(days_out, MAX_DAYS_OUT) * (1 + HOME_SHARE)
    held_out = examples * min(settings.held_out_days / extent.days, 1 / 4)
    batch = batch_size(round(examples - held_out))
    steps = math.ceil((examples - held_out) / batch)

    memory, width = (kept_units(units, ratio) for units in settings.units)
    lstm, rest = _weights(settings, memory, width)
    days = settings.history_days
    for_graph = 1.2e7 + days * (6e6 + 90 * lstm)
    for_example = 6 * (days * lstm + rest) + 6e5 + 350 * days * memory
    # Each day's features read the events of the days before it.
    events_read = extent.events * min(LOOKBACK, extent.days / 2)
    return Footprint(
        basis=f"{days_out:,} days out",
        weights=lstm + rest,
        record_bytes=450 * examples + 100 * extent.events,
        step_bytes=1.6e7 + 20 * lstm + batch * (1e4 + 40 * days * memory),
        steps=steps,
        step_work=for_graph + batch * for_example,
        preparing_work=1e10 + 1e8 * extent.days + 2e5 * extent.events + 3e3 * events_read,
        scoring_work=0.4 * (for_graph * math.ceil(held_out / 256) + held_out * for_example),
        answer_work=0.25 * (for_graph + for_example),
        signature_steps=steps,
    )


def _weights(settings: TravelSettings, memory: int, width: int) -> tuple[int, int]:
    """Of the LSTM, and of all else."""
    slots = settings.slots
    features, clues = (10, 0) if settings.plain else (53 + 10 * slots, 10)
    heads, places = (width + 1) * (2 * slots + 1 + clues) + clues, 65
    return 4 * memory * (26 + memory), width * (memory + features + 1) + heads + places
