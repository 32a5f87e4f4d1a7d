"""The coordinator's half of MSCFL: test for drift, regroup only then, and combine by group."""

import logging
from collections.abc import Mapping

from nightfleet_core.combining import by_masks, by_signature
from nightfleet_core.combining.combiner import Combiner, Lineup
from nightfleet_core.combining.groups import Groups, average_by_group
from nightfleet_core.methods.mscfl import FIRST_MASK, MscflSettings
from nightfleet_core.methods.signature import Signature, count_links
from nightfleet_core.models.pruning import Mask
from nightfleet_core.models.weights import find_flaw, named
from nightfleet_core.protocol.messages import Trained
from nightfleet_core.seeds import rng_for
from nightfleet_core.values import Arrays

_log = logging.getLogger(__name__)


class GroupThenAverage(Combiner):
    settings: MscflSettings

    def combine(self, previous: Lineup, replies: Mapping[str, Trained]) -> Lineup:
        group = self._by_masks if self.settings.group_by == "masks" else self._by_signature
        memory = self.load(previous.memory) if previous.memory else {}
        groups, memory = group(previous.groups, memory, replies)
        lineup = average_by_group(self, previous, groups, replies)
        return lineup.model_copy(update={"memory": self.save(memory) if groups else None})

    def _by_signature(
        self, groups: Groups, memory: Arrays, replies: Mapping[str, Trained]
    ) -> tuple[Groups, Arrays]:
        groups, grouped_by = by_signature.keep_groups(
            groups,
            by_signature.recalled(memory, groups),
            signatures_in(self, replies),
            self.settings.most_groups,
            rng_for(self.seed, "sample"),
        )
        return groups, by_signature.remembered(grouped_by) if groups else {}

    def _by_masks(
        self, groups: Groups, memory: Arrays, replies: Mapping[str, Trained]
    ) -> tuple[Groups, Arrays]:
        sent = {}
        for device, reply in replies.items():
            update = self.update_in(reply)
            first: Mask = named(FIRST_MASK, update.extras)
            sent[device] = by_masks.Trail(
                update.mask if find_flaw(first, update.mask) else first, update.mask
            )
        before = by_masks.recalled(memory, groups)
        groups, trails = by_masks.keep_groups(
            groups, before, sent, self.settings, rng_for(self.seed, "sample")
        )
        return groups, by_masks.remembered(trails)


def signatures_in(combiner: Combiner, replies: Mapping[str, Trained]) -> dict[str, Signature]:
    """A device without a sound signature stays where it is, and does not fail the night."""
    links = count_links(combiner.load(None), combiner.layout)
    signatures = {}
    for device, reply in replies.items():
        if signature := Signature.among(combiner.update_in(reply).extras, links):
            signatures[device] = signature
        else:
            _log.warning("%s sent no signature that fits the model.", device)
    return signatures
