"""The coordinator's half of MSCFL: test for drift, regroup only then, and combine by group."""

import logging

from nightfleet_core.methods.combiner import Combiner, Lineup, Replies
from nightfleet_core.methods.groups import average_by_group, without_rows
from nightfleet_core.methods.mscfl import by_masks, by_signature
from nightfleet_core.methods.mscfl.signature import Signature, count_links
from nightfleet_core.methods.mscfl.train import FIRST_MASK, MscflSettings
from nightfleet_core.methods.update import Update
from nightfleet_core.models.weights import find_flaw, named
from nightfleet_core.seeds import rng_for

_log = logging.getLogger(__name__)


class GroupThenAverage(Combiner):
    """MSCFL's combiner: keeps the groups up to date, and averages within each."""

    settings: MscflSettings
    without = without_rows

    def combine(self, previous: Lineup, replies: Replies) -> Lineup:
        memory = self.load(previous.memory) if previous.memory else {}
        rng = rng_for(self.seed, "sample")
        if self.settings.group_by == "masks":
            trails = {device: _trail(self.update_in(reply)) for device, reply in replies.items()}
            found = by_masks.keep_groups(previous.groups, memory, trails, self.settings, rng)
        else:
            sent, most = signatures_in(self, replies), self.settings.most_groups
            found = by_signature.keep_groups(previous.groups, memory, sent, most, rng)
        if drifted := found.drifted:
            _log.info("%d of %d devices drifted, so all regrouped.", len(drifted), len(replies))
        lineup = average_by_group(self, previous, found.groups, replies, drifted)
        return lineup.with_(memory=self.save(found.memory), drifted=drifted)


def signatures_in(combiner: Combiner, replies: Replies) -> dict[str, Signature]:
    """The sound signatures among the replies. A device without one does not fail the night."""
    links = count_links(combiner.load(None), combiner.layout)
    signatures = {}
    for device, reply in replies.items():
        if signature := Signature.among(extras := combiner.update_in(reply).extras, links):
            signatures[device] = signature
        elif extras:
            _log.warning("%s sent no signature that fits the model.", device)
    return signatures


def _trail(update: Update) -> by_masks.Trail:
    """A device's masks. The update's own has been checked, so it replaces an unsound first one."""
    first = named(FIRST_MASK, update.extras)
    return by_masks.Trail(update.mask if find_flaw(first, update.mask) else first, update.mask)
