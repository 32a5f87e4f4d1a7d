"""Adds updates in the clear to their mean as they arrive, so that their files need not wait.

An outlier is known only at the end, by the medians of all. So the first updates wait, to give the
medians so far, and after them only one that comes near the limits. A round of no more than those
first adds each at once and keeps its file, so that the mean can be taken again.
"""

from collections.abc import Mapping
from dataclasses import replace

from coordinator.records import Device
from coordinator.rules.phases.checks import UpdateChecks, Usual
from nightfleet_core.methods.combiner import Combiner, Lineup, Replies
from nightfleet_core.methods.mean import RunningMean
from nightfleet_core.methods.update import Update
from nightfleet_core.protocol.messages import Trained
from nightfleet_core.values import Arrays

FIRST_TO_WAIT = 32
MARGIN = 3  # by which the medians may yet fall


class Folding:
    """The mean of one try of a round, so far. It lives in memory, so a crash redoes the round."""

    def __init__(
        self, combiner: Combiner, lineup: Lineup, checks: UpdateChecks, devices: int
    ) -> None:
        self.only_in_mean: set[str] = set()  # devices whose file may have been removed
        self._combiner, self._lineup, self._checks = combiner, lineup, checks
        self._is_small = devices <= FIRST_TO_WAIT
        self._arrived: dict[str, Trained] = {}
        self._folded: set[str] = set()
        self._strict: Usual | None = None
        self._mean: RunningMean | None = None

    def take(self, device: Device, reply: Trained, update: Update) -> bool:
        """Whether the update's file is needed no more."""
        self._arrived[device.name] = reply
        is_plain = self._strict is not None and not self._checks.oddity(device, reply, self._strict)
        if is_plain or self._is_small:
            self._begun().add(update, reply.examples)
            self._folded.add(device.name)
        if is_plain:
            self.only_in_mean.add(device.name)
        if (count := len(self._arrived)) >= FIRST_TO_WAIT and count.bit_count() == 1:
            claim, move = self._checks.usual(self._arrived)
            # A smaller usual claim allows a larger move, by its root.
            self._strict = Usual(claim / MARGIN, move / MARGIN**1.5)
        return is_plain

    def combine(self, replies: Mapping[str, Trained]) -> Lineup:
        """The next lineup. The replies must include all that are `only_in_mean`."""
        if not self._folded <= replies.keys():
            self._mean, self._folded = None, set()
        for name, reply in replies.items():
            if name not in self._folded:
                self._begun().add(self._combiner.update_in(reply), reply.examples)

        def aggregate(_: Combiner, __: Arrays, ___: Replies) -> Arrays:
            return self._begun().result()

        return replace(self._combiner, aggregate=aggregate).combine(self._lineup, replies)

    def _begun(self) -> RunningMean:
        if self._mean is None:
            start = self._combiner.start_of_round(self._lineup.shared or self._combiner.untrained)
            self._mean = RunningMean(start, self._combiner.layout)
        return self._mean
