"""Rounds each new model to a small change from the last, so that only the change has to travel."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from nightfleet_core.methods.combiner import Combiner, Lineup
from nightfleet_core.models.changes import FINE, Change
from nightfleet_core.protocol.messages import Patch
from nightfleet_core.storage.blobs import Blob


def as_patches(
    combiner: Combiner, previous: Lineup, lineup: Lineup
) -> tuple[Lineup, dict[str, Patch]]:
    """The lineup with its new models rounded, and their patches by the hash of the result."""
    old = {combiner.untrained, *previous.blobs()}
    bases = defaultdict[Blob, Counter[Blob]](Counter)
    for model, before in _successions(previous, lineup):
        if model not in old:
            bases[model][before or combiner.untrained] += 1
    patches = {
        model: _patch(combiner, held.most_common(1)[0][0], model) for model, held in bases.items()
    }

    def rounded(model: Blob) -> Blob:
        return patches[model].result if model in patches else model

    lineup = lineup.with_(
        shared=lineup.shared and rounded(lineup.shared),
        own={device: rounded(model) for device, model in lineup.own.items()},
        choices=tuple(map(rounded, lineup.choices)),
    )
    return lineup, {patch.result.sha256: patch for patch in patches.values()}


def _successions(previous: Lineup, lineup: Lineup) -> Iterator[tuple[Blob, Blob | None]]:
    """Each model with the one that it replaces, in an order that every run shares."""
    yield from zip(lineup.choices, previous.choices, strict=False)
    for device, model in sorted(lineup.own.items()):
        yield model, previous.of(device)
    if lineup.shared is not None:
        yield lineup.shared, previous.shared


def _patch(combiner: Combiner, base: Blob, model: Blob) -> Patch:
    before, after = combiner.start_of_round(base), combiner.load(model)
    change = Change.near({name: after[name] - before[name] for name in before}, FINE)
    result = combiner.save(change.added_to(before))
    return Patch(base=base, change=combiner.blobs.put(change.pack()), result=result)
