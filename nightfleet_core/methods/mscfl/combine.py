"""The coordinator's half of MSCFL: test for drift, regroup only then, and combine by group."""

import logging
from collections.abc import Mapping

from nightfleet_core.methods.combiner import Combiner, Lineup
from nightfleet_core.methods.groups import Grouping, average_by_group
from nightfleet_core.methods.mscfl import by_masks, by_signature
from nightfleet_core.methods.mscfl.signature import Signature, count_links
from nightfleet_core.methods.mscfl.train import FIRST_MASK, MscflSettings
from nightfleet_core.methods.update import Update
from nightfleet_core.models.weights import find_flaw, named
from nightfleet_core.protocol.messages import Trained
from nightfleet_core.seeds import rng_for

_log = logging.getLogger(__name__)


class GroupThenAverage(Combiner):
    settings: MscflSettings

    def combine(self, previous: Lineup, replies: Mapping[str, Trained]) -> Lineup:
        groups, memory, drifted = self._group(previous, replies)
        if drifted:
            _log.info("%d of %d devices drifted, so all regrouped.", len(drifted), len(replies))
        lineup = average_by_group(self, previous, groups, replies, drifted)
        return lineup.model_copy(update={"memory": self.save(memory), "drifted": drifted})

    def _group(self, previous: Lineup, replies: Mapping[str, Trained]) -> Grouping:
        memory = self.load(previous.memory) if previous.memory else {}
        rng = rng_for(self.seed, "sample")
        if self.settings.group_by == "masks":
            trails = {device: _trail(self.update_in(reply)) for device, reply in replies.items()}
            return by_masks.keep_groups(previous.groups, memory, trails, self.settings, rng)
        sent, most = signatures_in(self, replies), self.settings.most_groups
        return by_signature.keep_groups(previous.groups, memory, sent, most, rng)


def signatures_in(combiner: Combiner, replies: Mapping[str, Trained]) -> dict[str, Signature]:
    """A device without a sound signature stays where it is, and does not fail the night."""
    links = count_links(combiner.load(None), combiner.layout)
    signatures = {}
    for device, reply in replies.items():
        if signature := Signature.among(extras := combiner.update_in(reply).extras, links):
            signatures[device] = signature
        elif extras:
            _log.warning("%s sent no signature that fits the model.", device)
    return signatures


def _trail(update: Update) -> by_masks.Trail:
    """The update's own mask has been checked, so it stands in for an unsound first one."""
    first = named(FIRST_MASK, update.extras)
    return by_masks.Trail(update.mask if find_flaw(first, update.mask) else first, update.mask)
