"""What a night tells its devices."""

import math
from collections.abc import Iterable

from coordinator.records import Device, Job, Night, Release
from nightfleet_core.methods.combining import Lineup
from nightfleet_core.models.graphs import Compiled
from nightfleet_core.models.weights import find_flaw, pack, unpack
from nightfleet_core.plugins import AnyTask
from nightfleet_core.protocol.messages import Brief, Kit, Order, Plan, Score, Survey, Train
from nightfleet_core.storage.blobs import Blobs

CURVE_POINTS = 6  # rounds that are scored before the last; each costs a pass over held-out records


def brief(job: Job, task: AnyTask) -> Brief:
    return Brief(
        job=job.name,
        task=job.task,
        task_version=task.version,
        # In full, so that a device of another version cannot fill in other defaults.
        settings=task.settings.model_dump(mode="json"),
        method=job.method,
    )


def worth_asking(devices: Iterable[Device], task: str) -> tuple[str, ...]:
    """All but the absent devices that are known to have no records for the task."""
    return tuple(
        sorted(
            device.name
            for device in devices
            if device.connected or device.hello is None or task in device.hello.holdings
        )
    )


def equip(
    night: Night, model: Compiled, current: Release | None, blobs: Blobs
) -> dict[str, object]:
    """The fields of a night that its compiled model settles."""
    assert night.brief is not None and night.terms is not None
    base = current if current and _can_start_from(current, night, model, blobs) else None
    plan = Plan(
        brief=night.brief,
        terms=night.terms,
        layout=model.layout,
        rounds=night.job.rounds,
        base=base.night if base else None,
    )
    kit = Kit(
        plan=blobs.put(plan.model_dump_json().encode()),
        graphs={name: blobs.put(graph) for name, graph in model.graphs.items()},
    )
    return {
        "kit": kit,
        "untrained": blobs.put(pack(model.weights)),
        "base": base,
        "lineup": base.lineup if base else Lineup(),
    }


def order_for(night: Night, device: str) -> Order:
    if night.state == "survey":
        assert night.brief is not None
        return Survey(turn=night.turn, brief=night.brief)
    assert night.kit is not None and night.untrained is not None
    weights = night.lineup.of(device) or night.untrained
    if night.state == "scoring":
        current = night.base.lineup.of(device) if night.base else None
        return Score(turn=night.turn, kit=night.kit, candidate=weights, current=current)
    return Train(
        turn=night.turn,
        kit=night.kit,
        weights=weights,
        score_first=(night.round - 1) % math.ceil(night.job.rounds / CURVE_POINTS) == 0,
        exchange_every=night.exchange_every,
    )


def _can_start_from(release: Release, night: Night, model: Compiled, blobs: Blobs) -> bool:
    """A job that was added again, or a task that was upgraded, may have another model now."""
    before = Plan.model_validate_json(blobs.get(release.plan)).brief
    if (before, release.blueprint) != (night.brief, night.blueprint):
        return False
    return find_flaw(unpack(blobs.get(release.lineup.blobs()[0])), model.weights) is None
