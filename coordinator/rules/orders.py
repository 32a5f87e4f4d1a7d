"""What a night tells its devices."""

from coordinator.records import Device, Job, Night, Release
from coordinator.rules.homes import lineup_at_dusk
from coordinator.rules.releases import candidate_of, serve_order
from nightfleet_core.methods.combiner import Combiner, Lineup, make_combiner
from nightfleet_core.methods.robust import ROBUST
from nightfleet_core.models.graphs import Compiled
from nightfleet_core.models.weights import find_flaw, pack, unpack
from nightfleet_core.plugins import AnyTask, find_method, make_method
from nightfleet_core.protocol.messages import (
    DIFFERENTIAL_PRIVACY,
    FLOORS,
    SECURE_AGGREGATION,
    Brief,
    Kit,
    Order,
    Plan,
    Score,
    Survey,
    Train,
    Trial,
)
from nightfleet_core.storage.blobs import Blobs

CURVE_POINTS = 10  # about so many rounds are scored; each costs a pass over held-out records


def brief(job: Job, task: AnyTask) -> Brief:
    return Brief(
        job=job.name,
        task=job.task,
        task_version=task.version,
        # In full, so that a device of another version cannot fill in other defaults.
        settings=task.settings.model_dump(mode="json"),
        method=job.method,
        method_settings=job.method_settings,
        privacy=job.privacy,
        timezone=job.timezone,
        shows_updates=not job.is_secure,
        needs=(SECURE_AGGREGATION, FLOORS) * job.is_secure
        + (DIFFERENTIAL_PRIVACY,) * (job.privacy is not None),
    )


def equip(night: Night, model: Compiled, current: Release | None, blobs: Blobs) -> Night:
    """The night with all that its compiled model settles."""
    if current is not None and not all(
        map(blobs.is_sound, [current.plan, *current.lineup.blobs()])
    ):
        remark = f"A file of release {current.number} is damaged, so the night started afresh."
        night, current = night.with_(remark=f"{remark} Check the coordinator's disk."), None
    assert night.brief is not None and night.terms is not None
    base = current if current and _can_start_from(current, night, model, blobs) else None
    plan = Plan(
        brief=night.brief,
        terms=night.terms,
        layout=model.layout,
        rounds=night.job.rounds,
        base=base.night if base else None,
        compress=night.job.compress,
        is_apart=night.is_apart,
    )
    kit = Kit(
        plan=blobs.put(plan.model_dump_json().encode()),
        graphs={name: blobs.put(graph) for name, graph in model.graphs.items()},
    )
    untrained = blobs.put(pack(model.weights))
    night = night.model_copy(
        update={"kit": kit, "layout": model.layout, "untrained": untrained, "base": base}
    )
    lineup = lineup_at_dusk(night) if base else combiner_of(night, blobs).first_lineup()
    return night.model_copy(update={"lineup": lineup})


def combiner_of(night: Night, blobs: Blobs) -> Combiner:
    method = make_method(night.job.method, night.job.method_settings)
    return make_combiner(
        method,
        night.job.aggregation,
        night.layout,
        night.untrained,
        night.job.seed,
        blobs,
        ROBUST.get(night.job.aggregation),
    )


def order_for(night: Night, asked: Device) -> Order:
    device, is_private = asked.name, night.job.privacy is not None
    if night.state == "survey":
        assert night.brief is not None
        return Survey(turn=night.turn, brief=night.brief)
    if night.state == "trial":
        candidate = serve_order(candidate_of(night, 0), device)
        assert candidate is not None
        return Trial(turn=night.turn, candidate=candidate)
    assert night.kit is not None and night.untrained is not None
    weights = night.lineup.of(device) or night.untrained
    ratio = night.ratios.get(device, 0.0)
    at_home = device in night.lineup.home
    if night.state == "scoring":
        served = night.base.lineup if night.base else Lineup()
        return Score(
            turn=night.turn,
            kit=night.kit,
            candidate=weights,
            current=None if served.of(device) == night.untrained else served.of(device),
            ratio=ratio,
            at_home=at_home,
            current_at_home=device in served.home,
            judges=at_home or night.all_judge,
            patches=night.patches_to(weights),
        )
    method = find_method(night.job.method)
    return Train(
        turn=night.turn,
        kit=night.kit,
        weights=weights,
        ratio=ratio,
        untrained=night.untrained if method.needs_untrained else None,
        choices=night.lineup.choices,
        patches=night.patches_to(weights, *night.lineup.choices),
        # No noise covers a score, so a private job takes only the one that decides on a release.
        # A device at home scores nothing, and all must take the same steps in an exchange.
        score_first=not is_private
        and not (method.exchanges and night.lineup.home)
        and (night.round - 1) % max(1, night.job.rounds // CURVE_POINTS) == 0,
        at_home=at_home,
        is_afresh=_is_afresh(night, device),
        clock=night.started_at or 0.0,
        spent=asked.spent.get(night.job.task, ()) if is_private else (),
        exchange_every=night.exchange_every,
    )


def _is_afresh(night: Night, device: str) -> bool:
    if night.base is None:
        return True
    lineup = lineup_at_dusk(night)
    return device not in lineup.home and lineup.of(device) in (None, night.untrained)


def _can_start_from(release: Release, night: Night, model: Compiled, blobs: Blobs) -> bool:
    """After an upgrade, or with other channels, the task may have another model."""
    before = Plan.model_validate_json(blobs.get(release.plan)).brief
    if not night.learns_as(before) or release.blueprint != night.blueprint:
        return False
    return find_flaw(unpack(blobs.get(release.lineup.models()[0])), model.weights) is None
