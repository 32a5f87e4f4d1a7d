"""Draws the experiments into one page."""

from collections.abc import Sequence
from pathlib import Path

from nightfleet.paper.experiments import EXPERIMENTS
from nightfleet.paper.trial_cache import Lab
from nightfleet.paper.trials import MASKS, MIXED, TRUE_GROUPS
from nightfleet_core.reports.elements import Section, Text
from nightfleet_core.reports.html import render
from nightfleet_core.study import Dealing

_KEY = Section(
    "The methods",
    [
        Text(
            f"mscfl departs from the paper: it groups by signatures, finds the number of groups, "
            f"and tests drift against measured noise. {MASKS} is the paper's way: it groups by the "
            f"pruning masks and is told the number, as the baselines are. {TRUE_GROUPS} trains in "
            "the groups that the images were dealt into. All prune whole units only."
        )
    ],
)


def write_report(lab: Lab, experiments: Sequence[str], path: Path, notice: str | None) -> None:
    """Again after each experiment, so that a run which is stopped leaves what it has."""
    scale, sections = lab.scale, [_KEY]
    seeds = "One seed" if scale.seeds == 1 else f"Means of {scale.seeds} seeds"
    subtitle = (
        f"{', '.join(lab.images)}. Unless a section says otherwise: {scale.devices} devices in "
        f"{Dealing().groups} true groups, ratios {', '.join(f'{ratio:g}' for ratio in MIXED)}, "
        f"{scale.rounds} rounds. {seeds}."
    )
    for name in experiments:
        sections.append(EXPERIMENTS[name](lab))
        page = render("The experiments of MSCFL", subtitle, sections, notice)
        path.write_text(page, encoding="utf-8")
