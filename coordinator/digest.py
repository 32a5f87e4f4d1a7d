"""A night without what it holds for each device, so that a year of them is quick to list."""

from coordinator.records import Metrics, Night, Outcome, Phase
from nightfleet_core.values import Value


class Digest(Value):
    number: int
    job: str
    name: str
    state: Phase | Outcome
    in_words: str
    started_at: float | None
    ended_at: float | None
    rounds_done: int
    rounds: int
    took_part: int
    sat_out: int  # devices that missed a round or more
    release: int | None
    metrics: Metrics  # the candidate's, on held-out records; empty until it is scored
    baseline_metrics: Metrics
    groups: int  # 0 under a method that does not group
    drifted: int

    @classmethod
    def of(cls, night: Night) -> "Digest":
        is_scored = bool(night.by_device or night.rival_metrics)
        return cls(
            number=night.number,
            job=night.job.name,
            name=night.name,
            state=night.state,
            in_words=night.in_words(),
            started_at=night.started_at,
            ended_at=night.ended_at,
            rounds_done=max(0, night.round - 1),
            rounds=night.job.rounds,
            took_part=len(night.took_part),
            sat_out=len(night.absences),
            release=night.release,
            metrics=night.by_round.get(night.round - 1, {}) if is_scored else {},
            baseline_metrics=night.baseline_metrics,
            groups=len(set(night.lineup.groups.values())),
            drifted=len(night.lineup.drifted),
        )
