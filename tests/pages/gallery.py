"""A page with every kind of part, ordinary and awkward. Run it to look at the result."""

import sys
from pathlib import Path

import numpy as np

from nightfleet_core.reports.elements import (
    Band,
    Bars,
    Dots,
    Headlines,
    Heatmap,
    Lines,
    Marks,
    Section,
    Table,
    Text,
)
from nightfleet_core.reports.html import render

NAN = float("nan")
METHODS = ("FedAvg", "alone", "central", "habit", "tuned habit")


def ordinary(rng):
    villages = [f"village {number}" for number in range(1, 11)]
    slots = ["00–07", "07–09", "09–12", "12–15", "15–18", "18–24"]
    shares = 100 * rng.dirichlet([4] * 6, 10).T
    rounds, steps = np.arange(13), np.arange(144)
    flow = 900 + 700 * np.sin(steps / 11) ** 2
    days = rng.integers(0, 90, 200)
    groups = np.repeat([0, 1, 2, 3], 10)
    return [
        Headlines({"FedAvg": "56.6%", "each community alone": "56.1%", "test days": "48,112"}),
        Text("Accuracy is the share of days with a trip on which the first trip's slot was right."),
        Table(
            ["method", "accuracy", "log loss", "note"],
            [[name, "56.6%", "1.067", "made up"] for name in METHODS[:3]],
        ),
        Marks(
            "By community",
            villages,
            {name: rng.normal(55, 3, 10) for name in METHODS},
            "accuracy (%)",
        ),
        Lines(
            "By round",
            rounds,
            {name: 57 - rng.uniform(1, 3) / (rounds + 1) for name in METHODS[:3]},
            "round",
            "accuracy (%)",
        ),
        Bars(
            "Slots",
            villages,
            dict(zip(slots, shares, strict=True)),
            "community",
            "share (%)",
            stacked=True,
        ),
        Bars(
            "Departures",
            [str(hour) for hour in range(24)],
            {"under 60": rng.uniform(0, 9e3, 24), "over 60": rng.uniform(0, 3e4, 24)},
            "hour",
            "trips",
        ),
        Lines(
            "A day",
            steps,
            {"counted": flow + rng.normal(0, 60, 144), "FedAvg": flow},
            "time",
            "passengers",
            {step: f"{step // 6:02}:00" for step in range(0, 144, 12)},
            Band("90% interval", flow - 150, flow + 150),
        ),
        Dots(
            "One resident",
            {
                "workday": np.c_[days, rng.normal(8, 1, 200)],
                "rest day": np.c_[days[:50], rng.normal(14, 3, 50)],
            },
            "day",
            "hour",
            {0: "1 Sep", 30: "1 Oct", 61: "1 Nov"},
            {hour: f"{hour:02}:00" for hour in range(0, 25, 6)},
        ),
        Heatmap(
            "Likeness",
            (groups[:, None] == groups) * 0.6 + rng.uniform(0, 0.4, (40, 40)),
            "device",
            "device",
            (0, 1),
            "shared units",
            [10, 20, 30],
            [f"gateway-{number}" for number in range(1, 41)],
        ),
        Bars(
            "Error by step",
            ["15", "30", "45", "60"],
            {name: rng.uniform(18, 24, 4) for name in METHODS[:3]},
            "minutes ahead",
            "MAE",
        ),
    ]


def awkward(rng):
    many = [
        f"幸福家园 {number}" if number % 3 else f"Residencial Jardines del Bosque {number}"
        for number in range(100)
    ]
    return [
        Marks(
            "A hundred communities",
            many,
            {name: rng.normal(55, 3, 100) for name in METHODS[:2]},
            "accuracy (%)",
        ),
        Bars(
            "Long names, both signs",
            many[:8],
            {name: rng.normal(0, 2e6, 8) for name in METHODS[:2]},
            "community",
            "bytes",
        ),
        Lines(
            "Gaps",
            range(7),
            {"FedAvg": [1, 2, NAN, 3, NAN, 2, 2.5], "alone": [NAN] * 7},
            "round",
            "loss",
        ),
        Lines("Constant", [3], {"FedAvg": [0.25]}, "round", "loss"),
        Bars("Empty", [], {}, "", ""),
        Dots(
            "<b>Long</b> ticks",
            {"a & b": [(0, 0), (1, 1), (2, 0)]},
            "x",
            "y",
            dict(enumerate(many[:3])),
            dict(enumerate(many[:2])),
        ),
        Heatmap("Large", rng.uniform(size=(800, 800)), "station", "station", (0, 1), "dependence"),
        Bars(
            "Twelve series",
            ["a", "b"],
            {f"series {n}": [n + 1, 12 - n] for n in range(12)},
            "x",
            "y",
        ),
    ]


def gallery():
    rng = np.random.default_rng(0)
    sections = [Section("Ordinary", ordinary(rng)), Section("Awkward", awkward(rng))]
    return render(
        "Every kind of part", "Ten communities, twelve rounds", sections, "Synthetic data"
    )


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(gallery(), encoding="utf-8")
