"""Times each way of grouping on what the devices of one real round sent."""

import time
from collections.abc import Callable
from functools import partial
from itertools import cycle

import numpy as np

from nightfleet.paper.setups import MASKS, Setup, experiment_of
from nightfleet.simulation.fleet import AMPLE, Packet, SimulatedFleet
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.baselines import combine
from nightfleet_core.methods.groups import clustering_accuracy
from nightfleet_core.methods.mscfl import by_masks, clustering
from nightfleet_core.methods.mscfl.signature import Signature, count_links
from nightfleet_core.methods.mscfl.train import MscflSettings
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.weights import flat, unpack
from nightfleet_core.protocol import wire
from nightfleet_core.protocol.messages import Trained
from nightfleet_core.seeds import Rng, rng_for
from nightfleet_core.values import Array, Arrays, Value
from nightfleet_tasks.vision.evaluation.dealing import ImageSet

_REPEATS = 11


class Timing(Value):
    """What one way of grouping costs."""

    method: str
    seconds: float  # of CPU, the least of several tries, with the input ready in memory
    device_bytes: int  # what it reads of each device
    clustering: float | None  # None where the round's masks are not the method's own


class Timings(Value):
    """What each way of grouping costs, for a fleet of one size."""

    devices: int
    rows: tuple[Timing, ...]


def time_grouping(setup: Setup, images: ImageSet) -> Timings:
    updates, kinds, start, layout = _first_round(setup, images)
    links, number = count_links(start, layout), setup.dealing.groups
    sent = clustering.Signatures.of(
        one for update in updates if (one := Signature.among(update.extras, links))
    )
    changes = np.stack([update.change_from(start, layout) for update in updates])
    kept = [update.mask for update in updates]
    bits, most = np.stack([flat(mask) for mask in kept]), MscflSettings().most_groups

    whole, mask_bytes = changes[0].nbytes, np.packbits(bits[0] > 0).nbytes
    ways: dict[str, tuple[Callable[[Rng], Array], int]] = {
        "mscfl": (partial(clustering.find_groups, sent, most), sent.bits[0].nbytes),
        MASKS: (partial(by_masks.find_groups, kept, number, most), mask_bytes),
        "oneshot": (partial(combine.by_k_means, changes, number), whole),
        "flhc": (partial(combine.by_ward, changes, number), whole),
        "flexcfl": (partial(combine.by_decomposed_cosines, changes, number), whole),
        "nxor": (partial(combine.by_k_means, bits, number), mask_bytes),
    }

    def timed(method: str) -> Timing:
        group, device_bytes = ways[method]
        rng, started = rng_for(setup.seed), time.process_time()
        found = group(rng)
        seconds = time.process_time() - started
        right = None if method in (MASKS, "nxor") else clustering_accuracy(kinds, found.tolist())
        return Timing(method=method, seconds=seconds, device_bytes=device_bytes, clustering=right)

    # In turns, so that a busy spell of the machine slows every method alike.
    tries = [[timed(method) for method in ways] for _ in range(_REPEATS)]
    rows = (min(each, key=lambda one: one.seconds) for each in zip(*tries, strict=True))
    return Timings(devices=len(updates), rows=tuple(rows))


def _first_round(setup: Setup, images: ImageSet) -> tuple[list[Update], list[int], Arrays, Layout]:
    """The first round's updates, read as they leave the devices, since a combiner forgets them."""
    experiment = experiment_of(setup, images)
    study = experiment.study
    updates: dict[str, Update] = {}
    hands = study.partition(images, setup.devices)

    def overhear(packet: Packet) -> list[float]:
        if packet.is_upward and isinstance(message := wire.decode(packet.data), Trained):
            data = fleet.places[packet.device].blobs.get(message.update)
            updates[packet.device] = Update.unpack(data)
        return [0.0]

    fleet = SimulatedFleet(
        {name: study.before(hand, experiment.test_from) for name, hand in hands.items()},
        network=overhear,
        profiles={
            name: AMPLE.model_copy(update={"least_ratio": ratio})
            for name, ratio in zip(hands, cycle(setup.ratios))
        },
    )
    number = fleet.start_night(experiment.job.with_(aggregation="mean"))  # a sum hides weights
    fleet.run_until(lambda: len(updates) == len(hands), seconds=3600)
    night = fleet.store.night(number)
    if not updates or night.untrained is None or night.layout is None:
        raise Refusal(f"The simulated night failed. {night.reason}")
    kinds = [study.true_group(hands[name]) or 0 for name in updates]
    return list(updates.values()), kinds, unpack(fleet.blobs.get(night.untrained)), night.layout
