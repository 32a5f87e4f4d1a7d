"""Which devices have weights of their own, when a night starts and in its release."""

from collections.abc import Collection, Mapping

from coordinator.records import Night
from nightfleet_core.gate import PASSING
from nightfleet_core.methods.combiner import Lineup
from nightfleet_core.protocol.messages import Verdict


def lineup_at_dusk(night: Night) -> Lineup:
    """A fleet that has grown large enough for a sum goes back to one model."""
    assert night.base is not None
    lineup = night.base.lineup
    if night.is_apart or not lineup.home:
        return lineup
    if not lineup.groups:
        return lineup.with_(home=frozenset(), own={})
    sharing = {lineup.of(name) for name in night.devices if name not in lineup.home}
    return lineup.with_(home=frozenset(k for k in lineup.home if lineup.of(k) not in sharing))


def lineup_at_dawn(
    night: Night, verdicts: Mapping[str, Verdict], stayers: Collection[str], is_summed: bool
) -> Lineup:
    """Nobody is given weights that no gate has passed, in a sum of scores or on that device.

    The `stayers` train the shared model, and serve their own until the shared one is as good.
    """
    before, lineup = night.base.lineup if night.base else Lineup(), night.lineup
    home = {name for name, each in verdicts.items() if each in PASSING or before.of(name)}
    home |= before.home & {*lineup.home, *stayers} if is_summed else before.home
    if is_summed:
        unmoved = lineup.home - home
        lineup = lineup.with_(own={k: v for k, v in lineup.own.items() if k not in unmoved})
    else:
        lineup = lineup.with_(shared=before.shared, own=before.own)
    # An order names some weights, and a device that is at home takes their shapes from them.
    shapes = {name: night.untrained for name in home if lineup.of(name) is None}
    return lineup.with_(own=lineup.own | shapes, home=frozenset(home))
