"""Runs one method's night on a data set."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import date
from itertools import cycle
from typing import Any

from coordinator.jobs.checkpoints import Checkpoint
from coordinator.records import Aggregation, Job, Night
from coordinator.rules.releases import candidate_of, serve_order
from edge_agent.serving.releases import stored_release
from firmware_profiles.containers import cpu_quota
from firmware_profiles.probe import usable_cores
from nightfleet.simulation import cluster, on_processes
from nightfleet.simulation.fleet import AMPLE, SimulatedFleet
from nightfleet.simulation.hosts import Call
from nightfleet.simulation.kept_features import on_kept_features
from nightfleet_core.errors import Refusal
from nightfleet_core.models.served import Served
from nightfleet_core.models.state_dict import as_state_dict
from nightfleet_core.models.weights import loader
from nightfleet_core.plugins import find_method
from nightfleet_core.seeds import rng_for
from nightfleet_core.storage.blobs import Blobs
from nightfleet_core.study import Placement, Study, TrainedFleet
from nightfleet_core.values import Arrays, Json

POOLED_DEVICE = "central"
# A process takes a second to start and keeps its devices, so a few uneven ones suit threads better.
PROCESSES_FROM_DEVICES, MOST_PROCESSES = 32, 16


def simulated_protection(method: str, beside: Aggregation = "secure") -> Json:
    """Secure, as on a fleet, unless the method or the one that it is compared with cannot be."""
    found = find_method(method)
    is_secure = beside == "secure" and not (found.reads_updates or found.pools_records)
    return {"aggregation": "secure" if is_secure else "mean"}


def run_night(
    job: Job,
    study: Study[Any, Any],
    records: Any,
    test_from: date,
    devices: int | None,
    ratios: Sequence[float] = (0.0,),
    on_night: Callable[[Night], None] = lambda night: None,
    *,
    one_process: bool = False,
    checkpoint: Checkpoint | None = None,
) -> tuple[Night, TrainedFleet[Any]]:
    method = find_method(job.method)
    if method.pools_records:
        by_device, ratios = {POOLED_DEVICE: study.pool(records, devices)}, (0.0,)
    else:
        by_device = study.partition(records, devices)
    placements: list[Placement] = []

    def between_rounds(night: Night) -> None:
        on_night(night)
        if night.state in ("training", "scoring") and night.round > 1:
            placements.extend(placements_of(night, study, by_device))
        if night.state == "training" and not method.pools_records:
            for name, changed in study.drift(by_device, night.round).items():
                by_device[name] = changed
                fleet.replace_records(name, study.before(changed, test_from))

    known = {name: study.before(own, test_from) for name, own in by_device.items()}
    profiles = {
        name: AMPLE.model_copy(update={"least_ratio": ratio})
        for name, ratio in deal_ratios(list(by_device), ratios, job.seed).items()
    }
    with nullcontext(()) if one_process else _hosts_for(known) as hosts:
        fleet = SimulatedFleet(known, profiles=profiles, on_night=between_rounds, hosts=hosts)
        if checkpoint is not None:
            checkpoint.keep_in(fleet.blobs)
        night = fleet.run_night(job)
    if night.state == "failed":
        raise Refusal(f"The simulated night failed. {night.reason}")
    served = {name: model for name in by_device if (model := _candidate(fleet, night, name))}
    exchanges = method.exchanges and not night.lineup.home
    state = state_dict_of(night, fleet.blobs)
    return night, TrainedFleet(
        job.method, exchanges, by_device, served, night.by_round, placements, night.ratios, state
    )


def state_dict_of(night: Night, blobs: Blobs) -> Arrays:
    """The whole weights that all devices pruned their own from, if there are such."""
    lineup = night.lineup
    if lineup.own or lineup.home or not (night.kit and night.layout):
        return {}
    weights = loader(blobs, night.kit.frozen)() | loader(blobs, lineup.shared or night.untrained)()
    return as_state_dict(weights, night.layout.state)


def deal_ratios(devices: Sequence[str], ratios: Sequence[float], seed: int) -> dict[str, float]:
    """Each ratio equally often, and shuffled, so that a ratio says nothing of a true group."""
    order = rng_for(seed, "ratios").permutation(len(devices))
    return {devices[index]: float(ratio) for index, ratio in zip(order, cycle(ratios))}


def placements_of(
    night: Night, study: Study[Any, Any], by_device: Mapping[str, Any]
) -> Iterator[Placement]:
    """Where the round that has just closed left each device."""
    for device, group in sorted(night.lineup.groups.items()):
        ratio, true_group = night.ratios.get(device, 0.0), study.true_group(by_device[device])
        yield Placement(night.round - 1, device, ratio, true_group, group)


def _hosts_for(records: Mapping[str, Any]) -> AbstractContextManager[Sequence[Call]]:
    if cluster.is_connected():
        from nightfleet.simulation.on_ray import actors

        return actors(len(records))
    cores = min(usable_cores(cpu_quota()) or 1, MOST_PROCESSES)
    pays = cores > 1 and len(records) >= PROCESSES_FROM_DEVICES
    if pays and all(map(on_processes.can_take, records.values())):
        return on_processes.processes(cores)
    return nullcontext(())


def _candidate(fleet: SimulatedFleet, night: Night, device: str) -> Served | None:
    """What the night trained for this device, whether or not its gate passed it."""
    lineup = night.lineup
    if device in night.took_part and (night.all_judge or device in lineup.home):
        own = lineup.own | {device: lineup.of(device) or night.untrained}
        lineup = lineup.with_(own=own, home=frozenset([device]))
    order = serve_order(candidate_of(night.with_(lineup=lineup), night.release or 0), device)
    if order is None:
        return None
    assert night.kit is not None
    place = fleet.places[device]
    return on_kept_features(
        stored_release(order, fleet.blobs, place.store).served, night.kit, place
    )
