"""What an operator is told before devices start to exchange summaries."""

from collections.abc import Mapping

from nightfleet_core.terms import Holdings

FEW_STATIONS = 20  # docs/results/traffic.md measures what fewer give away

_LEAK = "a summary over few stations gives their counts away"


def exchange_cautions(holdings: Mapping[str, Holdings]) -> list[str]:
    sizes = {name: its.counts.get("stations", 0) for name, its in sorted(holdings.items())}
    owners = {name: size for name, size in sizes.items() if size}
    cautions = []
    if few := [f"{name} ({size})" for name, size in owners.items() if size < FEW_STATIONS]:
        listed = ", ".join(few[:10]) + (f" and {len(few) - 10} more" if few[10:] else "")
        cautions.append(
            f"These devices have fewer than {FEW_STATIONS} stations: {listed}. The coordinator "
            f"sees each device's summary, and {_LEAK}. If that matters, use --method fedavg."
        )
    if len(owners) == 2:
        cautions.append(
            "With two devices, the sum that each receives is the other's own summary, so each "
            "learns as much of the other as the coordinator does."
        )
    if not owners or len(owners) < len(sizes):
        cautions.append(
            "It is not yet known how many stations each device has. The coordinator sees each "
            f"device's summary, and {_LEAK}: take care below {FEW_STATIONS} stations, and with "
            "only two devices."
        )
    return cautions
