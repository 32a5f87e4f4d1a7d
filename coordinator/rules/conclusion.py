"""What a night's scores and verdicts make of its candidate."""

from collections.abc import Mapping

from coordinator.records import Night, Outcome
from coordinator.rules.homes import lineup_at_dawn
from coordinator.rules.verdict import judge, judge_at_home, mean_metrics, without_extremes
from nightfleet_core.gate import PASSING
from nightfleet_core.methods.robust import ROBUST
from nightfleet_core.plugins import find_method, find_task
from nightfleet_core.privacy.floor import FEWEST_IN_A_SUM, LEAST_CROWD
from nightfleet_core.protocol.messages import Scored


def conclude(
    night: Night, replies: Mapping[str, Scored], summed: Scored | None = None
) -> tuple[Night, Outcome]:
    """Under secure aggregation the replies hold at most a verdict, and all else is `summed`."""
    baseline = "the task's simple baseline"
    rival = f"release {night.base.number}" if night.base else baseline
    shared_rival = rival if night.base and night.base.lineup.shared else baseline
    told = {name: each.verdict for name, each in replies.items() if each.verdict}
    verdicts = {k: v for k, v in told.items() if night.all_judge or k in night.lineup.home}
    stayers = {name for name in told.keys() - verdicts.keys() if told[name] not in PASSING}
    shown = {} if night.job.is_secure else replies
    scores = [summed] if summed else list(shown.values())
    outcome: Outcome = "held"
    reasons = []
    if scores:
        is_robust = night.job.aggregation in ROBUST
        outcome, reason = judge(without_extremes(scores) if is_robust else scores, shared_rival)
        reasons.append(reason)
        night = night.with_(
            by_round=night.by_round | {night.round - 1: mean_metrics(s.metrics for s in scores)},
            rival_metrics=mean_metrics(score.rival_metrics for score in scores),
            baseline_metrics=mean_metrics(score.baseline_metrics for score in scores),
            by_device={name: mean_metrics([each.metrics]) for name, each in shown.items()},
            baseline_by_device={k: mean_metrics([v.baseline_metrics]) for k, v in shown.items()},
        )
    if verdicts:
        at_home, reason = judge_at_home(verdicts.values(), rival)
        outcome = outcome if scores else at_home
        reasons += [_why_at_home(night, len(verdicts)), reason]
    if outcome == "released":
        night = night.with_(lineup=lineup_at_dawn(night, verdicts, stayers, bool(scores)))
        if stayers:
            reasons.append(f"On {len(stayers):,} of the devices, their own model is still better.")
    return night.with_(reason=" ".join(reasons)), outcome


def floor_in_words(task: str) -> str:
    crowd = find_task(task).crowd_of
    more = f", and {LEAST_CROWD} {crowd} besides the largest one's" if crowd else ""
    return f"a secure sum needs {FEWEST_IN_A_SUM} devices that share a model{more}"


def _why_at_home(night: Night, devices: int) -> str:
    who = "1 device kept its" if devices == 1 else f"{devices:,} devices kept their"
    if find_method(night.job.method).stays_home:
        return f"{who} weights at home."
    return f"{who} weights at home, since {floor_in_words(night.job.task)}."
