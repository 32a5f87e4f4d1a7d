"""`make bench`, or from this folder's parent: python -m side_by_side [MEASURE ...]"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from real_night import ROOT

from side_by_side import flower
from side_by_side.bench import Bench
from side_by_side.measures import MEASURES
from side_by_side.ours import PLUGINS


def print_table(found: dict[str, dict[str, list[float]]]) -> None:
    print("| measure | of | median | least to most | against the first |\n" + "|---" * 5 + "|")
    for what, contenders in found.items():
        first = statistics.median(next(iter(contenders.values())))
        for name, figures in contenders.items():
            median = statistics.median(figures)
            spread = f"{min(figures):,.5g} to {max(figures):,.5g}"
            print(f"| {what} | {name} | {median:,.5g} | {spread} | {median / first:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure nightfleet beside Flower.")
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)}; else all")
    parser.add_argument("--data", type=Path, help="MiBici's events.csv.gz; else synthetic records")
    parser.add_argument("--photos", type=Path, help="with train and test; else synthetic photos")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--flower", type=Path, default=ROOT / "build/flower", help="its install")
    parser.add_argument("--plain", type=Path, default=ROOT / "build/plain", help="the agents' one")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - MEASURES.keys():
        parser.error(f"there is no measure called {min(unknown)}")
    sys.path.append(str(PLUGINS))
    data, photos = arguments.data, arguments.photos and arguments.photos.absolute()
    print(
        f"Flower {flower.VERSION}. Records: {data or 'synthetic'}. Photos: {photos or 'synthetic'}."
    )
    installs = arguments.flower.absolute(), arguments.plain.absolute()
    found = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), *installs, data, photos)
        try:
            for name in (arguments.measures or list(MEASURES)) * arguments.repeats:
                started = time.monotonic()
                for what, contender, figure in MEASURES[name](bench):
                    print(f"{what}, {contender}: {figure:,.5g}", file=sys.stderr, flush=True)
                    found[what][contender].append(figure)
                print(f"`{name}` took {time.monotonic() - started:.0f} s.", file=sys.stderr)
        finally:  # a late failure must not cost the earlier figures
            print_table(found)


if __name__ == "__main__":
    main()
