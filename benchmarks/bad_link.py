"""A real night over a bad link, in network namespaces of its own.

    unshare --map-root-user --net python benchmarks/bad_link.py

The agents live in a second namespace. Every IP packet between the two passes through this program,
which drops and delays them as netem would; not every kernel has netem.
"""

import fcntl
import heapq
import os
import random
import select
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from nightfleet.experiment import Experiment
from nightfleet.local_fleet import NIGHTFLEET, LocalFleet

LOSS, DELAY_SECONDS, PARTITION_SECONDS = 0.1, 0.3, 60  # each way
HUB, SITE = "10.77.0.1", "10.77.0.2"
DEVICES, ROUNDS = 3, 4

_TUNSETIFF, _BARE_IP = 0x400454CA, 0x1001


class BadLink:
    def __init__(self) -> None:
        self.cut_until, self.carried, self.dropped = 0.0, 0, 0
        self._site = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        while (
            Path(f"/proc/{self._site.pid}/ns/net").readlink()
            == Path("/proc/self/ns/net").readlink()
        ):
            time.sleep(0.01)
        self.at_site = ["nsenter", "--net", "--target", str(self._site.pid)]
        self._ends = [_tunnel("hub"), _tunnel("site")]
        subprocess.run(["ip", "link", "set", "site", "netns", str(self._site.pid)], check=True)
        for where, name, own, peer in (([], "hub", HUB, SITE), (self.at_site, "site", SITE, HUB)):
            steps = f"addr add {own} peer {peer} dev {name}\nlink set {name} up\nlink set lo up\n"
            subprocess.run([*where, "ip", "-batch", "-"], input=steps.encode(), check=True)
        threading.Thread(target=self._carry, daemon=True).start()

    def _carry(self) -> None:
        chance, waiting = random.Random(0), list[tuple[float, int, bytes]]()
        while True:
            wait = max(0, waiting[0][0] - time.monotonic()) if waiting else None
            for end in select.select(self._ends, [], [], wait)[0]:
                packet, now = os.read(end, 65536), time.monotonic()
                if now < self.cut_until or chance.random() < LOSS:
                    self.dropped += 1
                else:
                    self.carried += 1
                    heapq.heappush(waiting, (now + DELAY_SECONDS, sum(self._ends) - end, packet))
            while waiting and waiting[0][0] <= time.monotonic():
                os.write(*heapq.heappop(waiting)[1:])


def _tunnel(name: str) -> int:
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, _TUNSETIFF, struct.pack("16sH", name.encode(), _BARE_IP))
    return end


def main(folder: Path) -> None:
    link, experiment = BadLink(), Experiment("travel", None, {}, rounds=ROUNDS, seed=0)
    experiment.synthesise(folder)
    by_device = experiment.study.partition(experiment.records, None)
    with LocalFleet(folder, "mosquitto", HUB) as fleet:
        for name in list(by_device)[:DEVICES]:
            fleet.add_device(name, "travel", experiment.study.write(by_device[name], folder / name))
            fleet.start_agent(name, [*link.at_site, *NIGHTFLEET])
        fleet.wait_until_connected()
        store, started = fleet.coordinator.store(), time.monotonic()
        jobs.add(store, job := experiment.job.with_(paused=True))

        def cut_in_round_two(night) -> None:
            if night.round == 2 and not link.cut_until:
                link.cut_until = time.monotonic() + PARTITION_SECONDS

        night, behind = wait_for_night(
            fleet.coordinator, store.add_night(job).number, cut_in_round_two
        )
    print(f"{night.state} after {time.monotonic() - started:.0f} s; updates {night.heard_by_round}")
    print(f"absences {night.absences}; not serving it a minute later: {behind}")
    print(f"IP packets: {link.carried:,} carried, {link.dropped:,} dropped")
    sys.exit(night.state != "released")


if __name__ == "__main__":
    if any(name not in ("lo", "sit0", "tunl0") for _, name in socket.if_nameindex()):
        sys.exit("Run it in a network namespace of its own, as its first lines show.")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
