"""What a coordinator could work out from all that it receives under secure aggregation.

It is told which values lie under each device's pads, as opaque names. A sum that came out is then
a set of such names, and two sums that share some can be subtracted.
"""

from collections import defaultdict
from contextlib import ExitStack, contextmanager
from unittest import mock

from nightfleet_core.privacy.floor import FEWEST_IN_A_SUM, is_enough
from nightfleet_core.protocol import messages as m
from nightfleet_core.sums import fixed_point, pads
from nightfleet_core.sums.secure_sum import threshold


class Eavesdropper:
    def __init__(self, crowds):
        self.crowds, self.leaks, self.sums = crowds, [], 0
        self._encoded, self._under_pads = {}, defaultdict(dict)
        self._dealt_to, self._revealed, self._summed = {}, defaultdict(set), {}
        self._sums_with = defaultdict(set)

    @contextmanager
    def listening(self):
        spies = (
            (fixed_point, "encode_change", lambda change, *_: {"change": change.tobytes()}),
            (fixed_point, "encode_tallies", lambda by_name, _: by_name),
            (pads, "encode_summary", lambda summary: {"summary": summary.tobytes()}),
        )
        with ExitStack() as stack:
            for module, name, values_in in spies:
                spy = self._spy(getattr(module, name), values_in)
                stack.enter_context(mock.patch.object(module, name, spy))
            yield

    def _spy(self, encode, values_in):
        def spy(*given):
            self._encoded |= values_in(*given)
            return encode(*given)

        return spy

    def hear(self, device, message):
        """A device's message is heard right after the device has made it."""
        if isinstance(message, m.Trained | m.Scored) and message.metrics:
            self.leaks.append(f"{device} showed its scores")
        if isinstance(message, m.Trained) and message.keys is None and message.examples > 1:
            self.leaks.append(f"{device} showed its update")
        if isinstance(message, m.Part | m.Concealed):
            place = message.turn, getattr(message, "index", None)
            self._under_pads[place].setdefault(device, self._encoded)
            self._encoded = {}
        elif isinstance(message, m.Sum) and message.payload:
            parts = self._under_pads[message.turn, message.index]
            self._came_out({name: each for name, each in parts.items() if each}, night=None)
        elif isinstance(message, m.Deal):
            self._dealt_to[message.turn[::2], message.turn.attempt + 2] = len(message.peers) + 1
        elif isinstance(message, m.Reveal):
            self._summed[message.turn] = {device, *message.summed}
        elif isinstance(message, m.Revealed):
            self._revealed[turn := message.turn].add(device)
            if len(self._revealed[turn]) >= threshold(self._dealt_to[turn[::2], turn.attempt]):
                parts = self._under_pads[turn._replace(attempt=turn.attempt - 1), None]
                self._came_out({name: parts[name] for name in self._summed[turn]}, turn.night)

    def _came_out(self, parts, night):
        """Between two nights, what changed on one device must not show either."""
        self.sums += 1
        if not is_enough(self.crowds[name] for name in parts):
            self.leaks.append(f"a sum of only {sorted(parts)}")
        for kind in {kind for values in parts.values() for kind in values}:
            one = frozenset((name, values.get(kind)) for name, values in parts.items())
            for other, then in {each for part in one for each in self._sums_with[part]}:
                left = {name for name, _ in one ^ other}
                is_telling = dict(one).keys() != dict(other).keys() or then != night
                if is_telling and 0 < len(left) < FEWEST_IN_A_SUM:
                    self.leaks.append(f"two sums of {kind} differ by {sorted(left)}")
            for part in one:
                self._sums_with[part].add((one, night))
