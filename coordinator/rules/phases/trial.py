"""The trial: a few devices load the candidate and time an answer, before any serves it."""

from collections.abc import Collection

from coordinator.records import Night
from coordinator.rules.phases.phase import Phase, Step, Steps
from coordinator.rules.poll import describe_absences
from coordinator.rules.presence import Presence
from coordinator.rules.releases import candidate_of, serve_order
from nightfleet_core.protocol import messages as m

TESTERS = 3


class Trial(Phase):
    """Holds a candidate that most of its testers cannot serve."""

    @property
    def quorum(self) -> int:
        return 1

    def run(self) -> Steps[Step]:
        night, candidate = self.night, candidate_of(self.night, 0)
        orders = {
            name: m.Trial(turn=night.turn, candidate=serve_order(candidate, name))
            for name in night.testers
        }
        passed, poll = yield from self.ask(orders, m.Tried)
        if self.has_crash and self.redo():
            return Step("again", night)
        self.note_absences(self.absences)
        # Silence says nothing against a candidate, but one device at least must vouch for it.
        refusals = poll.excused if passed else self.absences
        if len(passed) >= len(refusals):  # those keep their old release, and hold nobody up
            return Step("done", self.night, night.reason)
        reason = (
            f"The candidate failed its trial on {len(refusals)} of {len(passed) + len(refusals)} "
            f"devices. {describe_absences(refusals)}"
        )
        return Step("rejected", self.night, reason)


def testers(night: Night, scorers: Collection[str], presence: Presence) -> tuple[str, ...]:
    """A few devices, as unlike as can be: what is too slow on one kind may suit another."""
    kinds: set[object] = set()

    def repeats_a_kind(name: str) -> bool:
        hello = presence.devices[name].hello
        kind = hello and (str(hello.profile.get("name")), hello.version), night.ratios.get(name)
        is_known = kind in kinds
        kinds.add(kind)
        return is_known

    served = [
        name for name in sorted(scorers) if night.lineup.of(name) and name in presence.devices
    ]
    return tuple(sorted(sorted(served, key=repeats_a_kind)[:TESTERS]))
