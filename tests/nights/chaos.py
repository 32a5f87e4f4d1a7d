"""Seeded fault simulation of the shipped state machines.

    python -m tests.nights.chaos --seed 17         replay one seed, and tell its story
    python -m tests.nights.chaos --nights 10000

A seed draws a fleet, a job and the weather: loss, repeats, delay, partitions, restarts between any
two steps, and jumps of the coordinator's clock. After its stormy nights all is mended, and one more
night must succeed. The invariants look only at the wire and at what is stored.
"""

import argparse
import logging
import random
import sys
from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np

from coordinator.jobs import jobs
from edge_agent.training.held_sum import members_in
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.update import Update
from nightfleet_core.models.changes import Change
from nightfleet_core.models.weights import flat, unpack
from nightfleet_core.protocol import messages as m
from tests.nights.eavesdropper import Eavesdropper
from tests.nights.scenes import Fleet, toy_job

NIGHTS = 10  # stormy ones, for each seed
COORDINATOR = "the coordinator"


class Broken(AssertionError):
    pass


class Storm(Fleet):
    def __init__(self, seed, tell=lambda line: None):
        self.seed, self.tell, self.chance = seed, tell, random.Random(seed)
        draw = self.chance.choice
        self.job = toy_job(
            draw(["fedavg", "fedavg", "fedstgd"]),
            rounds=draw([1, 2, 3]),
            aggregation=draw(["secure", "secure", "secure", "mean"]),
            quorum=draw([0.3, 0.5, 0.75]),
            sample=draw([None, None, 3]),
            deadline_seconds=draw([15, 40]),
            exchange_wait_seconds=draw([2, 5]),
            window_minutes=draw([1, 10]),
            compress=seed % 2 == 1,
        )
        self.is_stormy = False
        self.cut_until, self.down_until = defaultdict(float), {}
        self.updates = defaultdict(dict)  # by turn, then by device
        self.weights_of = {}  # by night and round
        self.furthest = m.Turn(0, 0, 0)
        self.promoted = {}
        self.blurred, self.units = set(), defaultdict(float)  # by night and round
        crowds = {f"device-{n}": draw([20, 20, 20, 8]) for n in range(draw([3, 4, 5]))}
        self.eavesdropper = Eavesdropper(crowds)
        super().__init__(self.weather, crowds)
        for number, records in enumerate(self.records.values()):
            records.size, records.crowd = 100 + 10 * number, crowds[records.name]
        self._on_night = self.check_round

    def run(self):
        with self.eavesdropper.listening():
            return self.run_nights()

    def run_nights(self):
        outcomes = [self.stormy_night() for _ in range(NIGHTS)]
        self.is_stormy = False
        self.wait_out(self.now + 200)
        night = self.run_night(self.job.with_(window_minutes=10))
        self.demand(night.state != "failed" and not night.absences, f"a calm night: {night.reason}")
        current = self.store.current_release("toys")
        for name, release in self.releases().items():
            if current is None or current.lineup.of(name):
                self.demand(release == (current and current.number), "all catch up")
        return outcomes

    def stormy_night(self):
        draw = self.chance.choice
        self.is_stormy, self.carried = True, []
        self.loss, self.delay = draw([0, 0.02, 0.1, 0.3]), draw([0.01, 0.1, 1])
        self.mishaps = draw([0, 0.002, 0.01])  # for each step
        for records in self.records.values():
            records.mislabelled = self.chance.random() < 0.15
        number, steps = self.start_night(self.job), iter(range(300_000))

        def is_over():
            self.demand(next(steps, None) is not None, "every night ends")
            self.strike()
            return self.store.last_ended() == number

        self.demand(self.run_until(is_over, seconds=3600), "every night ends")
        night = self.store.night(number)
        self.tell(f"{self.now:8.1f} {night.name}: {night.in_words()}")
        self.demand("met an error" not in night.reason + str(night.absences), night.reason)
        self.wait_out(self.now + draw([0, 3]))
        for device in self.places:
            self.check_serving(device)
        if self.chance.random() < 0.1:
            self.roll_back()
        for records in self.records.values():
            records.mislabelled = False
        return night.state

    def roll_back(self):
        try:
            jobs.roll_back(self.store, "toys")
        except Refusal:
            return
        self.reload()

    def wait_out(self, moment):
        self.run_until(lambda: self.strike() or self.now >= moment)

    def strike(self):
        for victim in [each for each, until in self.down_until.items() if until <= self.now]:
            del self.down_until[victim]
            jump = self.chance.choice([0, 0, 0, 300, 86_400, -min(3600, int(self.clock))])
            self.start_coordinator(jump) if victim == COORDINATOR else self.start_agent(victim)
        if not self.is_stormy or self.chance.random() >= self.mishaps:
            return
        victim = self.chance.choice([COORDINATOR, COORDINATOR, *self.places])
        until = self.now + self.chance.choice([0, 1, 10, 60])
        if self.chance.random() < 0.3:
            self.tell(f"{self.now:8.1f} {victim} is cut off until {until:.1f}")
            self.cut_until[victim] = until
        elif victim not in self.down_until:
            self.tell(f"{self.now:8.1f} {victim} is killed until {until:.1f}")
            self.kill_coordinator() if victim == COORDINATOR else self.kill_agent(victim)
            self.down_until[victim] = until

    def weather(self, device, message):
        self.check_message(device, message)
        if not self.is_stormy:
            return None
        is_cut = self.now < max(self.cut_until[device], self.cut_until[COORDINATOR])
        if is_cut or self.chance.random() < self.loss:
            return []
        straggler = [self.chance.uniform(0, 30 * self.delay)] * (self.chance.random() < 0.1)
        return [self.chance.expovariate(1 / self.delay), *straggler]

    def check_message(self, device, message):
        if self.job.is_secure:
            self.eavesdropper.hear(device, message)
            leaks = self.eavesdropper.leaks
            self.demand(not leaks, f"no single device's values can be had: {leaks}")
        if isinstance(message, m.Conceal) and (message.turn[::2], device) in self.weights_of:
            self.note_rounding(device, message)
        if isinstance(message, m.Order) and message.turn != self.furthest:
            turn, before = message.turn, self.furthest
            is_onward = turn > before and (turn.night, turn.round) >= (before.night, before.round)
            is_stored = self.store.night(turn.night).turn == turn
            self.demand(is_onward and is_stored, "no acknowledged state is lost")
            self.furthest = turn
        if isinstance(message, m.Train):
            first = self.weights_of.setdefault((message.turn[::2], device), message.weights)
            self.demand(first == message.weights, "no finished round is lost")
        elif isinstance(message, m.Trained) and device not in self.updates[message.turn]:
            if self.job.is_secure and message.keys is None:
                return
            self.updates[message.turn][device] = message.examples, self.trained(device, message)
        elif isinstance(message, m.Serve):
            self.promoted |= {each.number: each.lineup for each in self.store.releases()}
            self.demand(message.release in self.promoted, "no acknowledged release is lost")
        elif isinstance(message, m.Hello):
            self.check_serving(device)

    def trained(self, device, message):
        data, blobs = self.places[device].blobs.get(message.update), self.places[device].blobs
        if message.change_from is not None:
            layout = self.store.night(message.turn.night).layout
            return flat(Update.expand(data, unpack(blobs.get(message.change_from)), layout).weights)
        if message.keys is None:
            return flat(Update.unpack(data).weights)
        start = unpack(self.places[device].blobs.get(self.weights_of[message.turn[::2], device]))
        return flat(start) + self._agents[device].trainer._held.change.numbers

    def note_rounding(self, device, order):
        round_ = order.turn[::2]
        self.units[round_] = max(self.units[round_], order.unit / order.share)
        subject = f"toy {self.weights_of[round_, device].sha256}"
        first = self.places[device].store.first_members_for(subject)
        if first not in (None, members_in(order.turn, [device, *order.boxes])):
            self.blurred.add(round_)

    def check_round(self, night):
        """The new weights are the mean of that round's updates, at most one from each device."""
        closed = night.round - 1
        if night.is_over or closed not in night.heard_by_round:
            return
        if night.state == "trial" or night.lineup.home or (night.number, closed) in self.blurred:
            return
        combined = flat(unpack(self.blobs.get(night.lineup.shared)))
        means = (
            np.average([each[1] for each in some], axis=0, weights=[each[0] for each in some])
            for turn, sent in self.updates.items()
            if turn[::2] == (night.number, closed)
            for some in combinations(sent.values(), night.heard_by_round[closed])
        )
        is_a_mean = any(self.is_rounding_of(combined, mean, night) for mean in means)
        self.demand(is_a_mean, "no update counts twice, or in the wrong round")

    def is_rounding_of(self, combined, mean, night):
        """Under compression, by half a step of each array at most."""
        start = unpack(self.blobs.get(night.untrained))
        slack = dict.fromkeys(start, 0.0)
        for patch in night.patches.values():
            sizes = Change.unpack(self.blobs.get(patch.change), start).sizes
            slack = {name: size / 2 for name, size in sizes.items()}
        allowed = flat({name: np.full(start[name].shape, slack[name]) for name in start})
        return (
            np.abs(combined - mean) <= allowed + self.units[night.number, night.round - 1] + 2e-6
        ).all()

    def check_serving(self, device):
        place = self.places[device]
        for order in place.store.serving().values():
            is_whole = all(map(place.blobs.has, order.blobs()))
            lineup = self.promoted.get(order.release)
            is_promoted = lineup is not None and lineup.of(device) == order.weights
            own = place.store.private_of_release(order.job, order.night).own
            is_whole &= bool(own) or not order.at_home
            self.demand(is_whole and is_promoted, "no partial or unpromoted model is served")

    def demand(self, holds, invariant):
        if not holds:
            raise Broken(f"{invariant}. Replay: python -m tests.nights.chaos --seed {self.seed}")


def main():
    parser = argparse.ArgumentParser(description="Simulate nights full of faults.")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--nights", type=int, default=10_000)
    arguments = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).parents[1] / "toy"))
    if arguments.seed is not None:
        storm = Storm(arguments.seed, print)
        print(storm.job)
        storm.run()
        return
    logging.disable(logging.WARNING)
    outcomes, broken = Counter(), 0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.nights // NIGHTS):
        try:
            outcomes.update(Storm(seed).run())
        except Broken as invariant:
            broken += 1
            print(invariant, flush=True)
    print(f"{outcomes.total():,} nights: {dict(outcomes)}. Seeds that broke a rule: {broken}.")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
