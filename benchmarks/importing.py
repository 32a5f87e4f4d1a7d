"""What `agent ingest` and `agent undo` cost as a file of synthetic door records grows tenfold.

.venv/bin/python benchmarks/importing.py
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from nightfleet.local_fleet import NIGHTFLEET, LocalFleet

SIZES = (500_000, 5_000_000)
HOUSEHOLDS = 5_000
EVENTS_A_DAY = 10_000
DOORS = ("north gate", "south gate", "garage", "side door")
START = np.datetime64("2024-01-01T00:00:00")


def write_doors(path: Path, events: int) -> None:
    """In order of time, as a door system writes them. For the store, that is no order at all."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("village_id,household_id,opened_time,opened_location\n")
        for day in range(events // EVENTS_A_DAY):
            times = START + day * 86_400 + np.sort(rng.choice(86_400, EVENTS_A_DAY, replace=False))
            homes = rng.integers(HOUSEHOLDS, size=EVENTS_A_DAY).tolist()
            doors = rng.choice(DOORS, EVENTS_A_DAY).tolist()
            rows = zip(homes, np.datetime_as_string(times).tolist(), doors, strict=True)
            file.writelines(f"east,{home:06},{time},{door}\n" for home, time, door in rows)


def cost_of(home: Path, *arguments: str | Path) -> tuple[float, float]:
    """CPU seconds and peak RSS in MB. GNU time starts the command, so our memory is not in it."""
    command = ["/usr/bin/time", "-f", "%U %S %M", *NIGHTFLEET, "agent", *arguments]
    done = subprocess.run([*command, "--home", home], capture_output=True, check=True)
    user, system, kibibytes = map(float, done.stderr.split()[-3:])
    return user + system, kibibytes * 1024 / 1e6


def main(scratch: Path) -> None:
    with LocalFleet(scratch) as fleet:
        homes = [fleet.add_device(str(size), "travel", []).folder for size in SIZES]
    seconds = []
    for size, home in zip(SIZES, homes, strict=True):
        write_doors(doors := scratch / "doors.csv", size)
        cpu, peak = cost_of(home, "ingest", "travel", doors)
        seconds.append(cpu)
        print(f"{size:,} records: {cpu:.1f} s of CPU, peak RSS {peak:.0f} MB")
        undone, peak = cost_of(home, "undo", "1", "--yes")
        print(f"  undoing them takes {undone / cpu:.2f} of that, peak RSS {peak:.0f} MB")
    print(f"ten times the records take {seconds[1] / seconds[0]:.1f} times the CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
