"""Which devices have weights of their own, when a night starts and in its release."""

from collections.abc import Mapping

from coordinator.records import Night
from nightfleet_core.combining.combiner import Lineup
from nightfleet_core.gate import PASSING
from nightfleet_core.protocol.messages import Verdict


def lineup_at_dusk(night: Night) -> Lineup:
    """A fleet that has grown large enough for a sum goes back to one model."""
    assert night.base is not None
    lineup = night.base.lineup
    if night.is_apart or lineup.groups or not lineup.home:
        return lineup
    return lineup.with_(home=frozenset(), own={})


def lineup_at_dawn(night: Night, verdicts: Mapping[str, Verdict], is_summed: bool) -> Lineup:
    """Nobody is given weights that no gate has passed, in a sum of scores or on that device."""
    before, lineup = night.base.lineup if night.base else Lineup(), night.lineup
    home = {name for name, each in verdicts.items() if each in PASSING or before.of(name)}
    home |= before.home & lineup.home if is_summed else before.home
    if is_summed:
        unmoved = lineup.home - home
        lineup = lineup.with_(own={k: v for k, v in lineup.own.items() if k not in unmoved})
    else:
        lineup = lineup.with_(shared=before.shared, own=before.own)
    # An order names some weights, and a device that is at home takes their shapes from them.
    shapes = {name: night.untrained for name in home if lineup.of(name) is None}
    return lineup.with_(own=lineup.own | shapes, home=frozenset(home))
